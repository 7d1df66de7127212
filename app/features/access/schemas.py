from datetime import datetime
from typing import Annotated

from pydantic import BaseModel

from app.core.workspaces.models import Role
from app.kit.inputs import Folded, Input, Name, example


class AppCreate(Input):
    model_config = example(name="support-bot", role="app")

    name: Name
    workspace: Annotated[Name, Folded] | None = None
    role: Annotated[Role, Folded] = "app"


class AppOut(BaseModel, from_attributes=True):
    id: str
    name: str
    role: str
    created_at: datetime
    revoked_at: datetime | None


class AppCreated(AppOut):
    workspace: str
    key: str


class Scene(Input):
    model_config = example(slug="reporting", label="报表生成")

    slug: Name
    label: Name | None = None
