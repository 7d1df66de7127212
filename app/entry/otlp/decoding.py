"""Reads an OTLP export into spans, with what their events carry."""

import base64
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span as OtlpSpan
from opentelemetry.proto.trace.v1.trace_pb2 import SpanFlags, Status

from app.core.traces import formats
from app.kit.errors import Invalid, TooLarge
from app.kit.inputs import clean, fields_of, first_of, structured
from app.kit.text import as_text, storable

Attributes = dict[str, Any]

_MESSAGE = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_CHOICE = "gen_ai.choice"
# These events hold what would otherwise be the span's own attributes.
_DETAILS = (
    "gen_ai.client.inference.operation.details",
    "gen_ai.content.prompt",
    "gen_ai.content.completion",
)
MAX_SPANS = 5000
_ID_FIELDS = {"traceId", "spanId", "parentSpanId", "trace_id", "span_id", "parent_span_id"}
_HEX_ID = re.compile(r"(?:[0-9a-fA-F]{16}){0,2}")
_BASE64_ID = re.compile(r"[\w+/-]{11}=|[\w+/-]{22}==", re.A)
_WHY_REJECTED = "A trace id must have 16 bytes and a span id 8, and values must not nest too deep."


def _as_message(role: str, fields: Attributes) -> Attributes:
    """Some libraries write the whole message as one attribute."""
    fields = fields_of(fields.get("gen_ai.event.content")) or fields
    content = structured(first_of(fields, "content", "message"))
    if isinstance(content, dict) and content.keys() & {"content", "tool_calls"}:
        return {"role": role} | content
    return fields | {"role": role, "content": content, "message": None}


def as_attributes(events: Sequence[tuple[str, Attributes]], *, of_tool: bool) -> Attributes:
    found: Attributes = {}
    given, returned = [], []
    for name, fields in events:
        if name in _DETAILS:
            found |= fields
        elif name == _CHOICE:
            returned.append(_as_message("assistant", fields))
        elif role := _MESSAGE.fullmatch(name):
            given.append(_as_message(role[1], fields))
    if of_tool:
        return _of_tool(found, given, returned)
    listed = {"gen_ai.input.messages": given, "gen_ai.output.messages": returned}
    return found | {name: messages for name, messages in listed.items() if messages}


def _of_tool(found: Attributes, given: list[Attributes], returned: list[Attributes]) -> Attributes:
    if given:
        found["gen_ai.tool.call.arguments"] = given[0].get("content")
    # Newer spans word the result as a message.
    worded = structured(found.pop("gen_ai.output.messages", None))
    results = [{"role": "tool", "content": x.get("content")} for x in returned] or worded
    with suppress(Invalid):
        if steps := formats.read_steps(results):
            found["gen_ai.tool.call.result"] = steps[0].text
    return found


@dataclass(frozen=True)
class Span:
    trace_id: str
    span_id: str
    # None for the trace's root.
    parent_id: str | None
    name: str
    start_nanos: int
    # Empty unless its status is an error.
    error: str
    attributes: dict[str, Any]
    # Its parent is in another service, and will not be sent here.
    has_remote_parent: bool = False


def decode(body: bytes, *, is_json: bool) -> tuple[list[Span], int]:
    """The spans, and how many more could not be read."""
    request = ExportTraceServiceRequest()
    try:
        if is_json:
            data = json.loads(body.decode("utf-8-sig") or "{}", object_hook=_with_ids_as_base64)
            json_format.ParseDict(data, request, ignore_unknown_fields=True)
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
    except (DecodeError, json_format.ParseError, ValueError, TypeError, RecursionError):
        raise Invalid(
            "The body is not an OTLP trace export.",
            "Send it as application/x-protobuf or application/json.",
            field="body",
        ) from None
    readable = []
    for span in spans:
        with suppress(ValueError):
            readable.append(_plain(span))
    return readable, len(spans) - len(readable)


def acknowledgement(rejected: int, warning: str | None, *, is_json: bool) -> bytes:
    """OTLP's reply. Its partial success reports the spans that were not taken, or a warning."""
    reply = ExportTraceServiceResponse()
    if rejected or warning:
        reply.partial_success.rejected_spans = rejected
        reply.partial_success.error_message = " ".join(
            filter(None, [_WHY_REJECTED if rejected else "", warning])
        )
    return json_format.MessageToJson(reply).encode() if is_json else reply.SerializeToString()


def _with_ids_as_base64(fields: dict[str, Any]) -> dict[str, Any]:
    """OTLP's JSON writes ids in hex, where protobuf's parser expects base64."""
    for name in fields.keys() & _ID_FIELDS:
        text = as_text(fields[name])
        if _HEX_ID.fullmatch(text):
            fields[name] = base64.b64encode(bytes.fromhex(text)).decode()
        elif not _BASE64_ID.fullmatch(text):
            # One byte is no id, so that only this span is rejected.
            fields[name] = "AQ=="
    return fields


def _hex(raw: bytes, size: int) -> str:
    if len(raw) != size:
        raise ValueError("an id has the wrong length")
    return raw.hex()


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
    own = clean(_attributes(span.attributes))
    logged = [(event.name, clean(_attributes(event.attributes))) for event in span.events]
    of_tool = own.get("gen_ai.operation.name") == "execute_tool"
    raised = [fields.get("exception.message") for _, fields in logged]
    error = span.status.message or next(filter(None, raised), "failed")
    return Span(
        trace_id=_hex(span.trace_id, 16),
        span_id=_hex(span.span_id, 8),
        parent_id=_hex(span.parent_span_id, 8) if span.parent_span_id.strip(b"\0") else None,
        has_remote_parent=bool(span.flags & SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK),
        name=storable(span.name),
        start_nanos=span.start_time_unix_nano,
        error=storable(str(error)) if span.status.code == Status.STATUS_CODE_ERROR else "",
        attributes=as_attributes(logged, of_tool=of_tool) | own,
    )
