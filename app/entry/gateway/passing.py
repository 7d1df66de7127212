"""Turns a caller's request into a passage: checks its key and limit, and finds its provider."""

import json
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, TypeVar

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from sqlalchemy.orm import Session

from app.adapters.llm.upstream import Outgoing, UpstreamFailed
from app.core.workspaces import keys
from app.core.workspaces.actor import Actor, GatewayAccess
from app.entry.gateway import stored_history
from app.entry.gateway.gateway import Gateway
from app.entry.gateway.origin import Origin
from app.entry.gateway.protocols.base import MAX_ID_CHARS, Fields, Protocol, as_id
from app.entry.gateway.protocols.messages import Messages
from app.entry.gateway.relay import Passage, Relay
from app.entry.gateway.side_work import Patience
from app.features.api.dependencies import part
from app.features.api.rate_limit import RateLimit
from app.features.api.routing import header_text, refuse_nul
from app.kit.clock import now
from app.kit.errors import Forbidden, Invalid, NotFound, Problem, TooManyRequests
from app.kit.inputs import refuse_crowded
from app.kit.text import fold, storable
from app.kit.web import bodies

T = TypeVar("T")
# A conversation may hold several pictures.
MAX_BODY_BYTES = 50 * 2**20


class GatewayRoute(APIRoute):
    """Its errors have the caller's form, so that a model's client can show them."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def with_the_callers_errors(request: Request) -> Response:
            try:
                return await handle(request)
            except (Problem, UpstreamFailed) as error:
                protocol = Messages() if is_anthropic(request) else Protocol()
                body = protocol.error(error.status, str(error))
                return JSONResponse(body, error.status, error.headers)

        return with_the_callers_errors


def is_anthropic(request: Request) -> bool:
    return "anthropic-version" in request.headers or "/v1/messages" in request.scope["path"]


@dataclass(frozen=True)
class Visit:
    """A request whose key may use the gateway."""

    request: Request
    gateway: Gateway
    actor: Actor
    access: GatewayAccess
    patience: Patience

    def outgoing(self, path: str, body: bytes = b"") -> Outgoing:
        request = self.request
        query = request.query_params.multi_items()
        return Outgoing(request.method, path, request.headers, query, body)


async def admit(request: Request) -> Visit:
    gateway, headers = part(request, Gateway), request.headers
    patience = Patience(gateway.settings.gateway_retrieval_seconds)
    # Anthropic's clients send the key in a header of their own, and Azure's in another.
    key = headers.get("x-api-key") or headers.get("api-key")
    if "authorization" in headers or not key:
        key = keys.bearer_key(headers.get("authorization"))
    actor = await gateway.doorkeeper.actor(key, header_text(request, "x-workspace"), patience)
    part(request, RateLimit).count(actor, gateway.settings.requests_per_minute)
    refuse_nul(request)
    if actor.gateway is None:
        raise Forbidden(
            "This key may not use the gateway.",
            "Ask the operator for one with `gateway: true`.",
            field="Authorization",
        )
    return Visit(request, gateway, actor, actor.gateway, patience)


def _require_tokens_left(visit: Visit) -> None:
    limit = visit.access.daily_token_limit
    if limit is not None and visit.gateway.spending.today(visit.actor) >= limit:
        midnight = now().replace(hour=0, minute=0, second=0) + timedelta(days=1)
        raise TooManyRequests(
            f"This key has spent its {limit:,} tokens for today.",
            "Wait for midnight UTC, or have its `daily_token_limit` raised.",
            retry_after=int((midnight - now()).total_seconds()) + 1,
        )


def _parsed(body: bytes) -> Fields:
    """What we can't read is the model's to refuse."""
    refuse_crowded(body)
    try:
        request = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return request if isinstance(request, dict) else {}


def _header(request: Request, name: str) -> str | None:
    if len(value := header_text(request, name).strip()) > MAX_ID_CHARS:
        raise Invalid(f"It is over {MAX_ID_CHARS} characters.", "Shorten it.", field=name)
    return value or None


def _is_switched_off(request: Request) -> bool:
    if (value := fold(_header(request, "X-Hindsight") or "on")) not in ("on", "off"):
        raise Invalid("It is neither `on` nor `off`.", "Send one of those.", field="X-Hindsight")
    return value == "off"


async def to_model(
    request: Request, protocol: Protocol, path: str, *, is_counted: bool = True
) -> Relay:
    """A call that names a model. If its protocol finds a conversation in it, it gets lessons."""
    visit = await admit(request)
    gateway, actor, access = visit.gateway, visit.actor, visit.access
    if is_counted:
        _require_tokens_left(visit)
    body = await bodies.read_bytes(request, MAX_BODY_BYTES)
    fields = await gateway.parse(body, _parsed)
    if fields.get("background") is True and access.daily_token_limit is not None:
        cause = "The tokens of a background call can't be counted, and this key has a limit."
        raise Forbidden(cause, "Leave it out.", field="background")
    provider = gateway.providers.choose(access.provider, fields.get("model"))
    passage = Passage(
        actor, protocol, provider, visit.outgoing(path, body), visit.patience, is_counted, fields
    )
    domain = fold(_header(request, "X-Domain") or "") or access.domain
    actor.require_domain(domain)
    run_id, conversation_id = _header(request, "X-Run-Id"), _header(request, "X-Conversation-Id")
    if asked := protocol.read(fields):
        await _require_own(visit, asked.earlier_reply or asked.conversation)
    if _is_switched_off(request) or asked is None:
        return Relay(gateway, passage)
    user = asked.user and storable(asked.user)
    origin = Origin(actor, user, run_id, conversation_id or asked.conversation, domain)
    call = await gateway.prepare(
        origin, asked, as_id(fields.get("model")), provider.name, visit.patience
    )
    with_lessons = None
    if call and call.lessons and call.lessons.block:
        fields = protocol.with_block(fields, call.lessons.block, actor.rules.inject_at)
        with_lessons = await gateway.parse(body, lambda _: json.dumps(fields).encode())
    return Relay(gateway, replace(passage, call=call, body_with_lessons=with_lessons))


async def to_stored(request: Request, path: str, id: str | None = None) -> Relay:
    """A call about something that a provider keeps. It names no model, and costs no tokens."""
    visit = await admit(request)
    if {".", ".."} & set(path.split("/")):
        raise Invalid("It is no id.", "Use the one that the provider gave.", field="url")
    await _require_own(visit, id)
    outgoing = visit.outgoing(path, await bodies.read_bytes(request, MAX_BODY_BYTES))
    known = visit.gateway.providers.open_to(visit.access.provider)
    model = await _look_up(visit, stored_history.model_of, id) if len(known) > 1 else None
    default = next((x for x in known if x == visit.gateway.providers.default), known[0])
    provider = next((x for x in known if model in x.models), default)
    passage = Passage(visit.actor, Protocol(), provider, outgoing, visit.patience, is_counted=False)
    return Relay(visit.gateway, passage)


async def _require_own(visit: Visit, id: str | None) -> None:
    """All workspaces share the operator's account, in which the provider keeps their histories."""
    if await _look_up(visit, stored_history.is_anothers, id):
        raise NotFound("This workspace has nothing with that id.", "Check the id and the key.")


async def _look_up(
    visit: Visit, ask: Callable[[Session, Actor, str], T], id: str | None
) -> T | None:
    gateway, actor = visit.gateway, visit.actor
    if not id or gateway.doorkeeper.is_database_away:
        return None

    def work() -> T:
        with gateway.learner.db.read() as session:
            return ask(session, actor, id)

    return await gateway.reading.within(visit.patience, actor.workspace_id, work)
