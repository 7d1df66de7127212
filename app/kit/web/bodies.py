"""Reads a request's body, as JSON or as a form, into plain data."""

import json
import re
import sys
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import IO, Any
from urllib.parse import unquote_to_bytes

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from app.kit.errors import Invalid, TooLarge
from app.kit.inputs import MAX_DEPTH, clean, refuse_crowded
from app.kit.messages import say
from app.kit.priority import yielding

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# URL-encoding triples the size of a 5 MB trace in Chinese.
MAX_TRACE_BYTES = 16 * 2**20
MAX_FIELDS_BYTES = 2**20
MAX_FILE_BYTES = 1024 * 2**20
MAX_FORM_FIELDS = 1000
# Below this, parsing is quicker than handing the work to a thread.
_INLINE_BYTES = 20_000
# For a variable that has no value, such as one of a skipped node, Dify sends its selector.
# Only what can be nothing else counts: `env.prod` or `response.text` may be somebody's name for a thing.
_UNSET_VARIABLE = re.compile(
    r"\d{13,}\.[a-z_]\w*|llm\.text|sys\.(?:query|files|conversation_id|user_id|dialogue_count"
    r"|app_id|workflow_id|workflow_run_id|timestamp)",
    re.A,
)
# It ends before an escape, so that none is split.
_QUOTED_PIECE = re.compile(rb"(?s).{1,20000}[^%]*")
_UNSET_TRACE = re.compile(r"\w+\.json", re.A)


def _too_large(limit: int) -> TooLarge:
    return TooLarge(
        say("The body is over {limit} MB.", limit=limit // 2**20)
        if limit >= 2**20
        else say("The body is over {limit} kB.", limit=limit // 1024),
        "Send less at a time.",
        field="body",
    )


async def chunks(request: Request, limit: int) -> AsyncIterator[bytes]:
    """The body, unpacked if it is compressed, and refused as soon as it passes the limit."""
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise _too_large(limit)
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "deflate", "zstd"):
        raise Invalid(
            "This compression is not supported.", "Use gzip or zstd.", field="Content-Encoding"
        )
    unpacker = _unpacker_for(encoding)
    size = received = 0
    try:
        async for chunk in request.stream():
            received += len(chunk)
            for piece in _unpacked(unpacker, chunk) if unpacker else [chunk]:
                size += len(piece)
                if max(size, received) > limit:
                    raise _too_large(limit)
                yield piece
        if unpacker and received and not unpacker.eof:
            raise EOFError
    except (zlib.error, zstd.ZstdError, EOFError):
        raise Invalid(
            "The compressed body is not whole.", "Compress it again.", field="body"
        ) from None


def _unpacker_for(encoding: str) -> Any:
    if encoding == "zstd":
        return zstd.ZstdDecompressor()
    return None if encoding == "identity" else zlib.decompressobj(zlib.MAX_WBITS | 32)


def _unpacked(unpacker: Any, chunk: bytes) -> Iterator[bytes]:
    """A megabyte at a time, since a few bytes may unpack to gigabytes."""
    while True:
        piece = b"" if unpacker.eof else unpacker.decompress(chunk, 2**20)
        yield piece
        if not piece:
            return
        # zlib hands back what it has not read, and zstd keeps it.
        chunk = getattr(unpacker, "unconsumed_tail", b"")


async def read_bytes(request: Request, limit: int) -> bytes:
    return b"".join([chunk async for chunk in chunks(request, limit)])


async def read_data(request: Request, limit: int, *, may_be_dify: bool = True) -> Any:
    content_type = request.headers.get("content-type", "").lower()
    try:
        if is_multipart(request):
            fields = await _multipart_fields(request, limit)
            return await run_in_threadpool(_from_form, fields, may_be_dify)
        raw = await read_bytes(request, limit)
        if len(raw) < _INLINE_BYTES:
            return _parse(raw, content_type, may_be_dify)
        return await run_in_threadpool(_parse, raw, content_type, may_be_dify)
    except UnicodeDecodeError:
        raise Invalid("The body is not UTF-8.", "Save or send it as UTF-8.", field="body") from None
    except json.JSONDecodeError as error:
        raise Invalid(
            say(
                "The body is not valid JSON: {fault} at line {line}, column {column}.",
                fault=error.msg,
                line=error.lineno,
                column=error.colno,
            ),
            "Escape quotes and backslashes in the values, or send a form, which needs no escaping.",
            field="body",
        ) from None
    except RecursionError:
        raise Invalid(
            say("The body is nested more than {depth} levels deep.", depth=MAX_DEPTH),
            "Flatten it.",
            field="body",
        ) from None
    except ValueError as error:
        raise Invalid(
            say("The body can't be read: {fault}.", fault=str(error)),
            "Send JSON or a form.",
            field="body",
        ) from None


def _parse(raw: bytes, content_type: str, may_be_dify: bool) -> Any:
    if not raw.strip():
        return {}
    # curl calls every body a form unless it is told otherwise.
    if "x-www-form-urlencoded" in content_type and not re.match(rb"(\xef\xbb\xbf)?\s*[{\[]", raw):
        if raw.count(b"&") >= MAX_FORM_FIELDS:
            raise ValueError(say("it has over {count} fields", count=MAX_FORM_FIELDS))
        pairs = (field.partition(b"=") for field in raw.split(b"&") if field)
        return _from_form([(_unquote(name), _unquote(x)) for name, _, x in pairs], may_be_dify)
    refuse_crowded(raw)
    return clean(json.loads(raw, strict=False))


def _unquote(raw: bytes) -> str:
    """A piece at a time, since urllib takes fifty bytes for each escape."""
    pieces = yielding(_QUOTED_PIECE.finditer(raw.replace(b"+", b" ")))
    return b"".join(unquote_to_bytes(piece[0]) for piece in pieces).decode()


def is_multipart(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


@asynccontextmanager
async def multipart(request: Request, limit: int) -> AsyncIterator[FormData]:
    stream: Any = chunks(request, limit)
    parser = MultiPartParser(
        request.headers, stream, max_fields=MAX_FORM_FIELDS, max_part_size=MAX_TRACE_BYTES
    )
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError):
        raise Invalid(
            "The multipart form is damaged or too large.", "Send it again.", field="body"
        ) from None
    try:
        yield form
    finally:
        await form.close()


def uploaded_file(form: FormData) -> IO[bytes]:
    for value in form.values():
        if isinstance(value, UploadFile):
            return value.file
    raise Invalid("The form holds no file.", "Attach one.", field="file")


async def _multipart_fields(request: Request, limit: int) -> list[tuple[str, str]]:
    async with multipart(request, limit) as form:
        return [
            (
                name,
                (await value.read()).decode("utf-8-sig")
                if isinstance(value, UploadFile)
                else value,
            )
            for name, value in form.multi_items()
        ]


def _is_unset_variable(name: str, value: str) -> bool:
    # What the user typed is never taken for a selector.
    if name in ("query", "input"):
        return False
    is_trace = name in ("steps", "messages") and _UNSET_TRACE.fullmatch(value)
    return bool(is_trace or _UNSET_VARIABLE.fullmatch(value))


def _from_form(fields: list[tuple[str, str]], may_be_dify: bool) -> Any:
    values: dict[str, list[str]] = {}
    for name, value in fields:
        if not (may_be_dify and _is_unset_variable(name, value)):
            values.setdefault(name.strip(), []).append(value)
    return clean({name: given[0] if len(given) == 1 else given for name, given in values.items()})
