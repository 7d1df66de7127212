"""Finds every text that the console may have to word: in its templates, and in the source."""

import ast
from pathlib import Path

from babel.messages.extract import extract_from_dir

import app
from app.adapters.llm.errors import LlmError, LlmRefused, LlmUnavailable
from app.core.knowledge.gate import REASONS
from app.entry.console import labels
from app.features.record import rows
from app.features.transfer.records import COLUMNS
from app.kit.errors import Problem

SOURCE = Path(app.__file__).parent
# What these say reaches programs and terminals only.
NOT_SHOWN = (
    *(
        f"entry/{name}"
        for name in ("agent_tools", "commands", "gateway", "monitoring", "otlp", "wiring")
    ),
    *(f"entry/dify/{name}" for name in ("conditions", "endpoints", "knowledge")),
    "features/transfer/backup",
    "features/refinement/calibration",
    "kit/database",
    "kit/web/problems",
)
# Their texts are messages: the helpers of `kit.messages`, and the errors that a person gets to see.
SPEAKERS = {
    *("say", "sentences", "Problem", "UnreadableReply", "DifyError"),
    *(
        kind.__name__
        for family in (Problem, LlmError, LlmUnavailable, LlmRefused)
        for kind in family.__subclasses__()
    ),
}
# Codes that are passed to `say` as they are.
CODES = [
    *labels.ROLES,
    *labels.LINKS,
    *labels.ACTIONS,
    *("merge", "success", "failure", "unknown"),
    *COLUMNS,
    *(name for header in rows.HEADERS for name in header),
]


def _arguments(leaving_out=()):
    for path in SOURCE.rglob("*.py"):
        if not path.relative_to(SOURCE).as_posix().startswith((*NOT_SHOWN, *leaving_out)):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.Call) and getattr(node.func, "id", "") in SPEAKERS:
                    for argument in node.args:
                        is_choice = isinstance(argument, ast.IfExp)
                        yield from (argument.body, argument.orelse) if is_choice else [argument]


def _texts_in(value):
    if isinstance(value, str):
        return [value]
    return [x for item in getattr(value, "values", lambda: value)() for x in _texts_in(item)]


def formatted_in_place():
    """Messages that were filled in as f-strings, and so have no code."""
    return [ast.unparse(node) for node in _arguments() if isinstance(node, ast.JoinedStr)]


def of_the_service(leaving_out=()):
    """The messages in the source, but for the files whose paths begin with one of `leaving_out`."""
    return {x.value for x in _arguments(leaving_out) if isinstance(x, ast.Constant) and x.value}


def all_codes():
    templates = extract_from_dir(SOURCE / "entry/console/templates", [("**.html", "jinja2")])
    names = [x for name, x in vars(labels).items() if name.isupper() and isinstance(x, dict)]
    return {
        *(message for _, _, message, *_ in templates),
        *of_the_service(),
        *_texts_in([*names, REASONS, list(labels.ADVANCED_RULES), CODES]),
    }
