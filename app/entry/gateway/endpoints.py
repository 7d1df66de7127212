"""An OpenAI-compatible endpoint in front of the agent's model."""

import json
import time
from collections.abc import Callable, Coroutine
from datetime import timedelta
from functools import partial
from http import HTTPStatus
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from sqlalchemy.exc import SQLAlchemyError

from app.adapters.llm.upstream import UpstreamFailed
from app.core.lessons.injection import with_block
from app.core.traces.trace import without_attachments
from app.core.workspaces.actor import Actor, GatewayAccess
from app.entry.gateway import learning
from app.entry.gateway.learning import LiveCall
from app.entry.gateway.linking import Origin
from app.entry.gateway.relay import Asked, Gateway, Relay, error_body
from app.features.api.admission import MODEL
from app.features.api.dependencies import SettingsDep
from app.features.api.routing import ApiRoute, Caller, Limits, raw_body
from app.kit.clock import now
from app.kit.errors import Forbidden, Invalid, NotFound, Problem, TooManyRequests, Unavailable
from app.kit.inputs import refuse_crowded
from app.kit.settings import Settings
from app.kit.text import as_text, estimate_tokens, fold, storable
from app.kit.web import bodies

# A conversation may hold several pictures.
MAX_BODY_BYTES = 50 * 2**20
MAX_ID_CHARS = 200
_EXAMPLE = {"model": "your-model", "messages": [{"role": "user", "content": "Where is my refund?"}]}


class GatewayRoute(ApiRoute):
    """Its errors have OpenAI's form, so that a model's client can show them."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def with_openai_errors(request: Request) -> Response:
            try:
                return await handle(request)
            except UpstreamFailed as failure:
                return JSONResponse(error_body(str(failure), "upstream_failed"), failure.status)
            except SQLAlchemyError:
                problem: Problem = Unavailable(
                    "The key can't be checked.", "Try again shortly.", retry_after=2
                )
            except Problem as error:
                problem = error
            code = HTTPStatus(problem.status).name.lower()
            return JSONResponse(error_body(str(problem), code), problem.status, problem.headers)

        return with_openai_errors


router = APIRouter(route_class=GatewayRoute, tags=["Gateway"])


def _admitted(request: Request, actor: Actor) -> tuple[Gateway, GatewayAccess]:
    if (gateway := request.app.state.parts.get(Gateway)) is None:
        raise NotFound("The gateway is off.", "Set HINDSIGHT_GATEWAY_BASE_URL, then restart.")
    if actor.gateway is None:
        raise Forbidden(
            "This key may not use the gateway.",
            "Ask the operator for one with `gateway: true`.",
            field="Authorization",
        )
    return gateway, actor.gateway


async def _require_tokens_left(gateway: Gateway, actor: Actor, limit: int | None) -> None:
    if (
        limit is not None
        and await run_in_threadpool(gateway.learner.spent_today, actor.app_id or "") >= limit
    ):
        midnight = now().replace(hour=0, minute=0, second=0) + timedelta(days=1)
        raise TooManyRequests(
            f"This key has spent its {limit:,} tokens for today.",
            "Wait for midnight UTC, or have its `daily_token_limit` raised.",
            retry_after=int((midnight - now()).total_seconds()) + 1,
        )


def _parsed(body: bytes, settings: Settings) -> tuple[dict[str, Any], int]:
    """The request and its estimated tokens. What we can't read is the model's to refuse."""
    refuse_crowded(body)
    try:
        request = json.loads(body)
    except (ValueError, RecursionError):
        request = None
    request = request if isinstance(request, dict) else {}
    if settings.gateway_models and request.get("model") not in settings.gateway_models:
        raise Forbidden(
            "The operator has not allowed this model.",
            f"Use one of {', '.join(settings.gateway_models)}.",
            field="model",
        )
    text = as_text([request.get("messages"), request.get("tools")])
    return request, estimate_tokens(storable(without_attachments(text)))


def _header(request: Request, name: str) -> str | None:
    # Headers arrive as Latin-1, and a domain may have a Chinese name.
    value = request.headers.get(name, "").encode("latin-1").decode(errors="replace").strip()
    if len(value) > MAX_ID_CHARS:
        raise Invalid(f"It is over {MAX_ID_CHARS} characters.", "Shorten it.", field=name)
    return storable(value) or None


async def _prepare(
    gateway: Gateway, workspace_id: int, read: Callable[[], LiveCall | None], seconds: float
) -> LiveCall | None:
    """The call with its place and its lessons, as far as they are found in time."""
    deadline, learner = time.monotonic() + seconds, gateway.learner
    if call := await gateway.reading.within(seconds, workspace_id, read):
        place = await gateway.reading.within(
            deadline - time.monotonic(), workspace_id, partial(learner.place, call)
        )
        call.place = place or call.place
        call.lessons = await gateway.searching.within(
            deadline - time.monotonic(), workspace_id, partial(learner.lessons, call)
        )
    return call


@router.post("/v1/chat/completions", openapi_extra=raw_body("application/json", _EXAMPLE))
@Limits(MODEL)
async def chat_completions(request: Request, settings: SettingsDep, actor: Caller) -> Response:
    """Pass a call to the model, with the lessons that apply, and learn from the run.

    The headers `X-Run-Id`, `X-Conversation-Id` and `X-Domain` are optional. The reply has
    the first two.
    """
    gateway, access = _admitted(request, actor)
    await _require_tokens_left(gateway, actor, access.daily_token_limit)
    body = await bodies.read_bytes(request, MAX_BODY_BYTES)
    asked, prompt_tokens = await run_in_threadpool(_parsed, body, settings)
    user = storable(as_text(asked.get("user") or asked.get("safety_identifier"))) or None
    domain = fold(_header(request, "X-Domain") or "") or access.domain
    actor.require_domain(domain)
    ids = _header(request, "X-Run-Id"), _header(request, "X-Conversation-Id")
    read = partial(learning.read_call, Origin(actor, user, *ids, domain), asked)
    call = await _prepare(gateway, actor.workspace_id, read, settings.gateway_retrieval_seconds)
    with_lessons = None
    if call and call.lessons and call.lessons.block:
        messages = with_block(asked["messages"], call.lessons.block, actor.rules.inject_at)
        with_lessons = json.dumps(asked | {"messages": messages}).encode()
        prompt_tokens += estimate_tokens(call.lessons.block)
    return Relay(gateway, Asked(actor, request.headers, body, prompt_tokens, call, with_lessons))


@router.get("/v1/models")
async def list_models(request: Request, settings: SettingsDep, actor: Caller) -> Response:
    """The models that the operator allows or, without such a list, all of the upstream's."""
    gateway, _ = _admitted(request, actor)
    if settings.gateway_models:
        fields = {"object": "model", "created": 0, "owned_by": "operator"}
        data = [{"id": name} | fields for name in settings.gateway_models]
        return JSONResponse({"object": "list", "data": data})
    async with gateway.upstream.open("GET", "models", request.headers) as reply:
        body = gateway.upstream.without_key(await reply.aread(), reply)
        return Response(body, reply.status_code, gateway.upstream.headers_for_caller(reply))
