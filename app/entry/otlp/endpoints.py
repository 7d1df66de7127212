from typing import Any

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from app.entry.otlp import decoding, service
from app.features.api.dependencies import DatabaseDep, SettingsDep
from app.features.api.routing import Caller, api_router, raw_body
from app.kit.inputs import refuse_crowded
from app.kit.web import bodies

router = api_router("Tracing")

_SPAN = {
    "traceId": "5b8efff798038103d269b633813fc60c",
    "spanId": "eee19b7ec3c1b174",
    "name": "agent",
    "attributes": [{"key": "input.value", "value": {"stringValue": "Where is my refund?"}}],
}
_EXAMPLE = {"resourceSpans": [{"scopeSpans": [{"spans": [_SPAN]}]}]}


@router.post("/v1/traces", openapi_extra=raw_body("application/json", _EXAMPLE))
async def receive_traces(
    db: DatabaseDep, settings: SettingsDep, actor: Caller, request: Request
) -> Response:
    """OTLP over HTTP, as protobuf or JSON, with or without gzip."""
    is_json = "json" in request.headers.get("content-type", "").lower()
    body = await bodies.read_bytes(request, bodies.MAX_TRACE_BYTES)
    refuse_crowded(body)
    received, rejected = await run_in_threadpool(decoding.decode, body, is_json=is_json)
    warning = await run_in_threadpool(service.receive, db, settings, actor, received)
    return Response(
        decoding.acknowledgement(rejected, warning, is_json=is_json),
        media_type="application/json" if is_json else "application/x-protobuf",
    )


@router.get("/v1/projects")
async def list_projects(_: Caller) -> dict[str, Any]:
    """An empty page in Phoenix's form. Dify asks for it when its tracing provider is saved."""
    return {"data": [], "next_cursor": None}
