"""One JSON object a line on standard error, from our code and our libraries alike."""

import logging
import sys
import traceback

import structlog
from structlog.typing import EventDict, WrappedLogger

_QUIET = (
    "alembic",
    "apscheduler",
    "httpx",
    "httpx2",
    "httpcore",
    "httpcore2",
    "openai",
    "mcp",
    "uvicorn",
    "python_multipart",
)


def _trace_without_message(_: WrappedLogger, __: str, event: EventDict) -> EventDict:
    """An exception's message may quote a user's text, so only its type and place are logged."""
    info = event.pop("exc_info", None)
    if error := sys.exception() if info is True else info and info[1]:
        event["error"] = type(error).__name__
        event["stack"] = [
            f"{f.filename}:{f.lineno} {f.name}" for f in traceback.extract_tb(error.__traceback__)
        ]
    return event


def configure(level: str) -> None:
    shared: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
        _trace_without_message,
    ]
    render = structlog.processors.JSONRenderer()
    structlog.configure(
        [*shared, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
    handler = logging.StreamHandler()
    last: list[structlog.typing.Processor] = [
        structlog.stdlib.ProcessorFormatter.remove_processors_meta,
        render,
    ]
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processors=last, foreign_pre_chain=shared)
    )
    logging.basicConfig(handlers=[handler], level=level.upper(), force=True)
    # At lower levels these write out addresses and bodies.
    for name in _QUIET:
        logging.getLogger(name).setLevel(logging.WARNING)
