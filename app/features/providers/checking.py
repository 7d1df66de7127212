"""Tries a provider with calls like the real ones, and says in plain words what is wrong."""

import json

from fastapi.concurrency import run_in_threadpool

from app.adapters import complaints
from app.adapters.llm.client import Llm
from app.adapters.llm.errors import LlmError
from app.adapters.llm.provider import Provider
from app.adapters.llm.upstream import Outgoing, Upstream, UpstreamFailed, refusal_of_key
from app.core.providers.llms import Llms
from app.features.providers import service
from app.features.providers.schemas import Check
from app.kit.database.engine import Database
from app.kit.inputs import fields_of
from app.kit.messages import say, sentences
from app.kit.text import as_text

SECONDS = 60
_GREETING = [{"role": "user", "content": "Say OK."}]
# A provider may speak only one of these.
_ASKED: dict[str, dict[str, object]] = {
    "chat/completions": {"messages": _GREETING},
    "responses": {"input": _GREETING, "store": False},
    "messages": {"messages": _GREETING, "max_tokens": 16},
}
NO_LIST = say("It gave no list of its models.")
_CHECK_ADDRESS = say("Check the address, which usually ends in /v1.")


def try_as_store_model(llm: Llm) -> float:
    """The seconds that a call with the store's own options took. Raises LlmError."""
    asked = "Reply with a JSON object.", 'Reply {"ok": true}.'
    return llm.complete(*asked, temperature=0, as_json=True, seconds=SECONDS).seconds


async def check_stored(db: Database, llms: Llms, id: str, model: str | None) -> Check:
    """By default with its `store_model`, or else its first."""
    provider, known = await run_in_threadpool(service.get, db, llms.providers, id)
    model = model or known.store_model or next(iter(known.models), None)
    own = llms.at(provider, model) if model and model == known.store_model else None
    return await check(provider, model, own)


async def check(provider: Provider, model: str | None, as_store_model: Llm | None = None) -> Check:
    """Without a model it only lists the provider's, which costs no tokens."""
    upstream = Upstream(SECONDS)
    try:
        status, body = await _send(upstream, provider, Outgoing("GET", "models"), may_refuse=True)
        if status in (401, 404):
            # Anthropic wants its own headers and address, even for this.
            status, body = await _send(upstream, provider, _as_anthropic("GET", "models"))
        data = fields_of(body).get("data")
        listed = [as_text(fields_of(x).get("id")) for x in data] if isinstance(data, list) else []
        if model and as_store_model:
            await run_in_threadpool(try_as_store_model, as_store_model)
            found = Check(ok=True, message=say("The model {name} answered.", name=model))
        elif model:
            found = await _ask(upstream, provider, model, listed)
        elif isinstance(data, list):
            message = say("It lists {count} models. None was tried.", count=len(listed))
            found = Check(ok=True, message=message)
        else:
            found = _failed(NO_LIST, _CHECK_ADDRESS, say("Or name a model to try."))
        return found.model_copy(update={"models": listed})
    except (UpstreamFailed, LlmError) as failure:
        return _failed(failure.args[0])
    finally:
        await upstream.close()


def _failed(*parts: str | None) -> Check:
    return Check(ok=False, message=sentences(*parts))


def _as_anthropic(method: str, path: str, body: bytes = b"") -> Outgoing:
    return Outgoing(method, path, {"anthropic-version": "2023-06-01"}, body=body)


async def _send(
    upstream: Upstream, provider: Provider, call: Outgoing, *, may_refuse: bool = False
) -> tuple[int, str]:
    async with upstream.open(provider, call) as reply:
        body = await reply.read()
    refusal = refusal_of_key(provider, reply.status, body)
    if refusal and not (may_refuse and reply.status == 401):
        raise refusal
    return reply.status, provider.without_key(body).decode(errors="replace")


async def _ask(upstream: Upstream, provider: Provider, model: str, listed: list[str]) -> Check:
    answers = []
    for path, fields in _ASKED.items():
        asked = json.dumps({"model": model} | fields).encode()
        call = Outgoing("POST", path, body=asked)
        if path == "messages":
            call = _as_anthropic("POST", path, asked)
        answers.append(await _send(upstream, provider, call))
        if answers[-1][0] not in (404, 405):
            del answers[:-1]
            break
    status, body = answers[0]
    if status == 200 and fields_of(body).keys() & {"choices", "output", "content"}:
        return Check(ok=True, message=say("The model {name} answered.", name=model))
    advice = None
    if complaints.is_out_of_credit(status, body):
        advice = say("Its account is out of credit or quota. Check the account's balance.")
    elif listed and model not in listed:
        advice = say("It does not list the model {name}. Check the spelling.", name=model)
    elif status < 400 or status in (404, 405):
        advice = _CHECK_ADDRESS
    said = say("It said: {words}", words=complaints.words_in(body)) if fields_of(body) else None
    return _failed(say("It gave no answer, but the status {status}.", status=status), advice, said)
