from datetime import datetime
from typing import Annotated

import httpx2
from pydantic import AfterValidator, BaseModel, Field, StringConstraints

from app.core.knowledge.schemas import Domain
from app.kit.inputs import Input, Name, example
from app.kit.messages import Said, say


def _api_address(text: str) -> str:
    try:
        url = httpx2.URL(text.strip().rstrip("/"))
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if (
        url.scheme not in ("http", "https")
        or not url.host
        or url.query
        or url.fragment
        or url.userinfo
    ):
        raise ValueError(say("give the API address that Dify shows, such as http://api:5001/v1"))
    return str(url).removesuffix("/v1") + "/v1"


class ConnectionCreate(Input):
    model_config = example(
        name="support-bot", base_url="http://127.0.0.1:5001/v1", api_key="app-..."
    )

    name: Name = "dify"
    base_url: Annotated[str, Field(max_length=500), AfterValidator(_api_address)]
    api_key: Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[!-~]{1,200}$")]
    dataset_id: (
        Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[A-Za-z0-9-]{1,64}$")]
        | None
    ) = Field(
        None, description="Makes it a knowledge base for /refine; `api_key` is then a dataset key."
    )
    domain: Domain | None = None


class SyncReport(BaseModel):
    applied: int = 0
    revoked: int = 0
    unmatched: int = Field(
        0, description="Ratings whose run is unknown and whose message is hidden."
    )
    error: Said | None = None


class ConnectionOut(BaseModel, from_attributes=True):
    id: str
    name: str
    base_url: str
    dataset_id: str | None
    domain: str | None
    synced_at: datetime | None
    last_sync: SyncReport | None
