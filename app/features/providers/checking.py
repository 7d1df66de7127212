"""Tries a provider with calls like the real ones, and says in plain words what is wrong."""

from contextlib import suppress

from app.adapters.llm.client import Client
from app.adapters.llm.errors import LlmError
from app.adapters.llm.protocols import Request
from app.adapters.llm.provider import Provider
from app.core.providers.asking import Prompt
from app.core.providers.llms import Llms
from app.features.providers import service
from app.features.providers.schemas import Check
from app.kit.database.engine import Database
from app.kit.messages import say, sentences

SECONDS = 60
NO_LIST = sentences(
    "It gave no list of its models.",
    "Check the address, which usually ends in /v1.",
    "Or name a model to try.",
)


def try_model(client: Client, *, as_store_model: bool) -> float:
    """The seconds that a short call took. Raises LlmError."""
    request = Request([{"role": "user", "content": "Say OK."}])
    if as_store_model:
        request = Prompt("Reply with a JSON object.", 'Reply {"ok": true}.').request(as_json=True)
    return client.send(request, SECONDS).seconds


def check_stored(db: Database, llms: Llms, id: str, model: str | None) -> Check:
    """By default with its `store_model`, or else its first."""
    provider, known = service.get(db, llms.providers, id)
    model = model or known.store_model or next(iter(known.models), None)
    return check(llms, provider, model, as_store_model=model == known.store_model)


def check(llms: Llms, provider: Provider, model: str | None, *, as_store_model: bool) -> Check:
    """Without a model it only lists the provider's, which costs no tokens."""
    listed = None
    try:
        if model:
            with suppress(LlmError):
                listed = llms.listed_by(provider)
            try_model(llms.at(provider, model), as_store_model=as_store_model)
            message = say("The model {name} answered.", name=model)
        elif (listed := llms.listed_by(provider)) is not None:
            message = say("It lists {count} models. None was tried.", count=len(listed))
        else:
            return Check(ok=False, message=NO_LIST)
    except LlmError as error:
        return Check(ok=False, message=error.args[0], models=listed or [])
    return Check(ok=True, message=message, models=listed or [])
