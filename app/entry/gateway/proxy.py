"""Turns a caller's request into one for a provider: checks its key, its limit and what it names."""

import json
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any

import structlog
from fastapi import Request, Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute

from app.adapters.llm.provider import Provider
from app.adapters.llm.upstream import Outgoing, UpstreamFailed
from app.core.workspaces import keys
from app.core.workspaces.actor import Actor, GatewayAccess
from app.entry.gateway import clients, ownership
from app.entry.gateway.auth import Caller
from app.entry.gateway.calls import read_call
from app.entry.gateway.gateway import Gateway
from app.entry.gateway.holding import HeldRelay
from app.entry.gateway.ownership import Owner
from app.entry.gateway.pools import MISSED, TimeBudget
from app.entry.gateway.protocols.base import MAX_ID_CHARS, Fields, Protocol, as_id
from app.entry.gateway.protocols.messages import Messages
from app.entry.gateway.protocols.responses import StoredObjects, conversation_in
from app.entry.gateway.relay import ProxyCall, Relay
from app.features.api.dependencies import part
from app.features.api.rate_limit import RateLimit
from app.features.api.routing import header_text, refuse_nul
from app.kit.clock import now
from app.kit.errors import Forbidden, Invalid, Problem, TooManyRequests
from app.kit.inputs import refuse_crowded
from app.kit.text import fold, storable
from app.kit.web import bodies

log = structlog.get_logger()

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
class Authorized:
    """A request whose key may use the gateway."""

    request: Request
    gateway: Gateway
    actor: Actor
    access: GatewayAccess
    budget: TimeBudget

    def outgoing(self, path: str, body: bytes = b"") -> Outgoing:
        request = self.request
        query = request.query_params.multi_items()
        return Outgoing(request.method, path, request.headers, query, body)

    def require_tokens_left(self) -> None:
        limit = self.access.daily_token_limit
        if limit is not None and self.gateway.meter.spent_today(self.actor) >= limit:
            midnight = now().replace(hour=0, minute=0, second=0) + timedelta(days=1)
            raise TooManyRequests(
                f"This key has spent its {limit:,} tokens for today.",
                "Wait for midnight UTC, or have its `daily_token_limit` raised.",
                retry_after=int((midnight - now()).total_seconds()) + 1,
            )

    @property
    def domain(self) -> str | None:
        domain = fold(_header(self.request, "X-Domain") or "") or self.access.domain
        self.actor.require_domain(domain)
        return domain

    async def read_body(self, protocol: Protocol) -> tuple[bytes, Fields]:
        body = await bodies.read_bytes(self.request, MAX_BODY_BYTES)
        return body, await self.gateway.compute(len(body), partial(_fields_in, body, protocol))

    async def owners_of(self, named: dict[str, bool]) -> dict[str, Owner]:
        """Refuses a request that names what is another's."""
        budget = None if self.gateway.auth.is_database_away else self.budget
        return await self.gateway.ownership.check(self.actor, named, budget) if named else {}

    def as_owner(self, provider: Provider) -> Owner:
        return Owner(
            self.actor.workspace_id, self.actor.domain_to_write(self.domain), provider.name
        )


async def authorize(request: Request) -> Authorized:
    gateway, headers = part(request, Gateway), request.headers
    budget = TimeBudget(gateway.settings.gateway_retrieval_seconds)
    # Anthropic's clients send the key in a header of their own, and Azure's in another.
    key = headers.get("x-api-key") or headers.get("api-key")
    if "authorization" in headers or not key:
        key = keys.bearer_key(headers.get("authorization"))
    actor = await gateway.auth.actor(key, header_text(request, "x-workspace"), budget)
    part(request, RateLimit).count(actor, gateway.settings.requests_per_minute)
    refuse_nul(request)
    if actor.gateway is None:
        raise Forbidden(
            "This key may not use the gateway.",
            "Ask the operator for one with `gateway: true`.",
            field="Authorization",
        )
    return Authorized(request, gateway, actor, actor.gateway, budget)


def _fields_in(body: bytes, protocol: Protocol) -> Fields:
    """What we can't read is the model's to refuse, unless it could hide another's id from us."""
    refuse_crowded(body)
    try:
        request = json.loads(body or b"{}")
    except (ValueError, RecursionError):
        if protocol.has_stored_objects:
            cause = "It is not JSON that can be read here."
            raise Invalid(cause, "Check its quotes and its depth.", field="body") from None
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
    """A call that names a model. If its protocol finds a conversation in it, it gets knowledge."""
    authorized = await authorize(request)
    gateway, actor, access = authorized.gateway, authorized.actor, authorized.access
    if is_counted:
        authorized.require_tokens_left()
    body, fields = await authorized.read_body(protocol)
    if fields.get("background") is True and access.daily_token_limit is not None:
        cause = "The tokens of a background call can't be counted, and this key has a limit."
        raise Forbidden(cause, "Leave it out.", field="background")
    provider = gateway.providers.choose(access.provider, fields.get("model"))
    run_id, conversation_id = _header(request, "X-Run-Id"), _header(request, "X-Conversation-Id")
    domain, named = authorized.domain, ownership.named_in(fields)
    owners, call, redacting = await authorized.owners_of(named), None, None
    if not _is_switched_off(request) and (parsed := protocol.parse(fields)):
        parsed = replace(parsed, beta=request.headers.get("anthropic-beta", ""))
        client = clients.identify(request.headers, fields, parsed, _header(request, "X-User-Id"))
        user = client.user and storable(client.user)
        conversation_id = conversation_id or parsed.conversation or client.conversation
        caller = Caller(actor, user, run_id, conversation_id, domain, client)
        read = partial(
            read_call, caller, protocol, parsed, as_id(fields.get("model")), provider.name
        )
        try:
            call = await gateway.compute(len(body), read)
        except Exception:
            # The model may well be able to read it.
            log.exception("gateway_step_failed", step="read")
            MISSED.labels("read").inc()
    given = call and await gateway.link(call, authorized.budget)
    # Before the search for knowledge, which may use up the time.
    enforced = await gateway.enforced(call, authorized.budget) if call and is_counted else None
    if call and given:
        is_recorded = is_counted and not call.is_background
        redacting = gateway.recorder.redact_early(call) if is_recorded else None
        await gateway.inject(call, given, authorized.budget)
    proxied = ProxyCall(
        actor,
        protocol,
        provider,
        authorized.outgoing(path, body),
        fields,
        authorized.budget,
        is_counted,
        call,
        redacting,
        authorized.as_owner(provider) if protocol.has_stored_objects and is_counted else None,
        named,
        # One that was made straight at the provider belongs to the first who adds to it.
        claimed=[id for id in [conversation_in(fields)] if id and id not in owners],
        fault=protocol.fault_in(fields),
    )
    if call and enforced and enforced.items:
        return HeldRelay(gateway, proxied, call, enforced)
    return Relay(gateway, proxied)


async def to_stored(request: Request, path: str, id: str | None = None) -> Relay:
    """A call about something that a provider keeps. It names no model, and costs no tokens."""
    authorized, protocol = await authorize(request), StoredObjects()
    parts, providers = path.split("/"), authorized.gateway.providers
    if {".", "..", ""} & set(parts):
        raise Invalid("It is no id.", "Use the one that the provider gave.", field="url")
    body, fields = await authorized.read_body(protocol)
    in_path = [id, *parts[3:]] if id else []
    named = ownership.named_in(fields) | dict.fromkeys(in_path, True)
    parent = (await authorized.owners_of(named)).get(id or "")
    known = providers.open_to(authorized.access.provider)
    default = next((x for x in known if x == providers.default), known[0])
    provider = next((x for x in known if parent and x.name == parent.provider), default)
    # What is listed or added under an object belongs to that object's owner.
    owner = parent if id else authorized.as_owner(provider)
    outgoing = authorized.outgoing(path, body)
    proxied = ProxyCall(
        authorized.actor,
        protocol,
        provider,
        outgoing,
        fields,
        authorized.budget,
        owner=owner,
        named=named,
    )
    return Relay(authorized.gateway, proxied)
