"""Decodes an OTLP export, protobuf or JSON, into plain spans."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span as OtlpSpan
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from app.kit.errors import Invalid, TooLarge
from app.kit.inputs import clean
from app.kit.text import storable

MAX_SPANS = 5000
_OUTCOMES = {Status.STATUS_CODE_OK: "success", Status.STATUS_CODE_ERROR: "failure"}


@dataclass(frozen=True)
class Span:
    trace_id: str
    span_id: str
    is_root: bool
    name: str
    start_nanos: int
    outcome: str
    error: str
    attributes: dict[str, Any]


def decode(body: bytes, *, is_json: bool) -> list[Span]:
    request = ExportTraceServiceRequest()
    try:
        if is_json:
            json_format.Parse(body.decode("utf-8-sig") or "{}", request, ignore_unknown_fields=True)
        else:
            request.ParseFromString(body)
        spans = [
            span
            for resource in request.resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]
        if len(spans) > MAX_SPANS:
            raise TooLarge(
                f"It holds over {MAX_SPANS} spans.", "Export smaller batches.", field="body"
            )
        return list(map(_plain, spans))
    except (DecodeError, json_format.ParseError, ValueError, TypeError):
        raise Invalid(
            "The body is not an OTLP trace export.",
            "Send it as application/x-protobuf or application/json.",
            field="body",
        ) from None


def _hex(raw: bytes, size: int) -> str:
    if len(raw) == size:
        return raw.hex()
    # OTLP's JSON writes ids in hex, which protobuf's parser has just read as base64.
    if len(raw) == size * 3 // 2:
        return bytes.fromhex(base64.b64encode(raw).decode()).hex()
    raise ValueError("an id has the wrong length")


def _value(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case "array_value":
            return [_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case None | "bytes_value":
            return None
        case scalar:
            return getattr(value, scalar)


def _attributes(pairs: Iterable[KeyValue]) -> Any:
    return {pair.key: _value(pair.value) for pair in pairs}


def _plain(span: OtlpSpan) -> Span:
    raised = [_attributes(event.attributes).get("exception.message") for event in span.events]
    return Span(
        trace_id=_hex(span.trace_id, 16),
        span_id=_hex(span.span_id, 8),
        is_root=not span.parent_span_id.strip(b"\0"),
        name=storable(span.name),
        start_nanos=span.start_time_unix_nano,
        outcome=_OUTCOMES.get(span.status.code, "unknown"),
        error=storable(str(span.status.message or next(filter(None, raised), ""))),
        attributes=clean(_attributes(span.attributes)),
    )
