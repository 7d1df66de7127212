from typing import Annotated, ClassVar
from urllib.parse import urlsplit

import httpx2
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, StringConstraints

from app.kit.inputs import Input, Name, example, split_names
from app.kit.messages import Said, say
from app.kit.settings import web_address


def _provider_address(value: str) -> str:
    """People paste the address of a route, too."""
    base, mark, query = web_address(value.strip()).partition("?")
    for route in ("/chat/completions", "/responses", "/messages"):
        base = base.removesuffix(route)
    if "@" in urlsplit(base).netloc:
        raise ValueError(say("must hold no password: give that as the key"))
    try:
        is_whole = bool(httpx2.URL(value.strip()).host and urlsplit(base).port != 0)
    except (httpx2.InvalidURL, ValueError):
        is_whole = False
    if not is_whole:
        raise ValueError(say("must be a whole address, such as https://api.example.com/v1"))
    return base + mark + query


def _header_value(value: str) -> str:
    key = value.strip().removeprefix("Bearer ")
    if not (key.isascii() and key.isprintable()):
        raise ValueError(say("must be the key alone, in Latin letters, digits and signs"))
    return key


Address = Annotated[str, StringConstraints(max_length=2000), AfterValidator(_provider_address)]
Key = Annotated[str, StringConstraints(max_length=4000), AfterValidator(_header_value)]
Models = Annotated[list[Name], Field(max_length=500), BeforeValidator(split_names)]


class _Options(Input):
    api_key: Key | None = Field(None, description="It is never shown again.")
    models: Models | None = Field(None, description="Calls for these go here. Empty takes any.")
    store_model: Name | None = Field(
        None, description="The model with which the store itself hears and learns."
    )


class ProviderCreate(_Options):
    model_config = example(name="local", base_url="http://127.0.0.1:11434/v1", models=["qwen3"])

    name: Name
    base_url: Address


class ProviderUpdate(_Options):
    """A field that is left out stays as it is. A new `base_url` needs the `api_key` again."""

    model_config = example(models=["qwen3", "llama3.3"])
    clearable: ClassVar = frozenset({"api_key", "models", "store_model"})

    name: Name | None = None
    base_url: Address | None = None


class ProviderOut(BaseModel):
    id: str
    name: str
    base_url: str
    has_key: bool
    models: list[str]
    store_model: str | None
    default: bool = Field(description="It gets the calls whose model no provider lists.")
    from_settings: bool = Field(
        description="The GATEWAY_ settings give it, so it can't be changed."
    )


class CheckRequest(Input):
    model_config = example(model="qwen3")

    model: Name | None = Field(None, description="Default: its `store_model`, or its first.")


class Check(BaseModel):
    ok: bool
    message: Said
    models: list[str] = Field([], description="Those that the provider says it has.")
