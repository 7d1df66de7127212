from datetime import datetime
from typing import Annotated, ClassVar

from pydantic import BaseModel, BeforeValidator, Field

from app.core.knowledge.schemas import Domain
from app.core.workspaces.models import Role
from app.kit.inputs import Folded, Input, InputWithNumbers, Name, example, split_names
from app.kit.messages import Said


class AppUpdate(InputWithNumbers):
    """A field that is left out stays as it is. A blank limit, domain or provider is removed."""

    model_config = example(domain="shop")
    clearable: ClassVar = frozenset({"daily_token_limit", "domain", "domains", "provider"})

    domains: Annotated[list[Domain], Field(max_length=100), BeforeValidator(split_names)] | None = (
        Field(
            None, description="An app key then reaches only these and, to read, the general layer."
        )
    )
    trusted: bool = Field(
        False, description="Only staff use its app, so their corrections go live."
    )
    remember_users: bool = Field(
        False,
        description="Keep what a user says of themselves, for that user. Each person needs a `user` of their own.",
    )
    gateway: bool = Field(False, description="It may spend the operator's tokens through /v1.")
    daily_token_limit: int | None = Field(
        None, ge=0, le=10**15, description="In the gateway, by UTC day."
    )
    domain: Domain | None = Field(None, description="For gateway calls without `X-Domain`.")
    provider: Name | None = Field(None, description="It gets all of the key's gateway calls.")


class AppCreate(AppUpdate):
    model_config = example(name="support-bot", role="app")

    name: Name
    workspace: Annotated[Name, Folded] | None = None
    role: Annotated[Role, Folded] = "app"


class AppOut(BaseModel, from_attributes=True):
    id: str
    name: str
    role: str
    key_ending: str | None
    domains: list[str] | None
    trusted: bool
    remember_users: bool
    gateway: bool
    daily_token_limit: int | None
    domain: str | None
    provider: str | None
    tokens_today: int = Field(0, description="Through the gateway.")
    gateway_error: Said | None = Field(None, description="Why its last call today got no answer.")
    created_at: datetime
    revoked_at: datetime | None
    last_used_at: datetime | None = Field(
        None, description="Its last gateway call, retrieval or reported run, to the minute."
    )


class AppCreated(AppOut):
    workspace: str
    key: str


class Scene(Input):
    model_config = example(slug="reporting", label="报表生成")

    slug: Name
    label: Name | None = None
