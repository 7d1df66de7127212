"""What the operator configures, from HINDSIGHT_* variables or a .env file."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from app.kit.messages import say

DEFAULT_EMBEDDING_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DEFAULT_REPLY_TOKENS = 4096


def web_address(value: str) -> str:
    if not value.startswith(("http://", "https://")):
        raise ValueError(say("must start with http:// or https://"))
    return value.rstrip("/")


def _listed(value: object) -> object:
    """Names between commas, or as a JSON list."""
    return re.findall(r"""[^\s,，"'\[\]]+""", value) if isinstance(value, str) else value


WebAddress = Annotated[str, AfterValidator(web_address)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="HINDSIGHT_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        str_strip_whitespace=True,
    )

    data_dir: Path = Path("data")
    database_url: str | None = None
    database_timeout_seconds: float = Field(15, gt=0)
    qdrant_url: WebAddress | None = None
    qdrant_api_key: str | None = None
    admin_key: str | None = None
    public_url: WebAddress | None = None

    llm_base_url: WebAddress | None = None
    llm_api_key: str | None = None
    llm_model: str | None = None
    drafter_model: str | None = None
    evaluator_model: str | None = None
    reflector_model: str | None = None
    selector_model: str | None = None
    reader_model: str | None = None
    llm_context_tokens: int | None = Field(None, ge=2048)
    llm_reply_tokens: int = Field(DEFAULT_REPLY_TOKENS, ge=16)
    llm_timeout_seconds: float = Field(180, gt=0)

    gateway_base_url: WebAddress | None = None
    gateway_api_key: str | None = None
    # Empty allows all.
    gateway_models: Annotated[list[str], NoDecode, BeforeValidator(_listed)] = []
    gateway_timeout_seconds: float = Field(600, gt=0)
    gateway_retrieval_seconds: float = Field(2, gt=0)
    # The sites whose pages may call the service from a browser.
    allowed_origins: Annotated[list[str], NoDecode, BeforeValidator(_listed)] = []

    embedding_model: str = DEFAULT_EMBEDDING_MODEL
    embedding_base_url: WebAddress | None = None
    embedding_api_key: str | None = None
    hub_url: WebAddress = Field("https://huggingface.co", validation_alias="HF_ENDPOINT")

    rerank_base_url: WebAddress | None = None
    rerank_api_key: str | None = None
    rerank_model: str | None = None

    # Apprise addresses, with spaces between them.
    notify_url: str | None = None
    notify_language: Literal["en", "zh"] = "en"

    # The hosts that a workspace's admin may connect as Dify. Empty allows all.
    dify_hosts: Annotated[list[str], NoDecode, BeforeValidator(_listed)] = []

    requests_per_minute: int = Field(30_000, ge=1)
    workers: int = Field(3, ge=1, le=64)
    job_lease_seconds: float = Field(30, ge=1)
    retry_seconds: float = Field(5, gt=0)
    reconcile_seconds: float = Field(3600, gt=0)
    span_settle_seconds: float = Field(2, ge=0)
    span_patience_seconds: float = Field(120, ge=0)
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @field_validator("log_level", mode="before")
    @classmethod
    def _any_case(cls, value: str) -> str:
        return value.lower()

    @field_validator("database_url")
    @classmethod
    def _with_driver(cls, value: str | None) -> str | None:
        if value is None:
            return None
        scheme, _, rest = value.partition("://")
        if scheme.startswith("postgres"):
            return f"postgresql+psycopg://{rest}"
        if scheme != "sqlite":
            raise ValueError("must start with postgresql:// or sqlite:///")
        return value

    @property
    def effective_database_url(self) -> str:
        return self.database_url or f"sqlite:///{self.data_dir / 'hindsight.db'}"
