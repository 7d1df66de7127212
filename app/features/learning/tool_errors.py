"""Notices a tool error that comes in one conversation after another, though each run gets past it."""

import re
from collections import defaultdict
from collections.abc import Collection

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.record.models import Run
from app.core.traces.trace import Step, Trace, error_position
from app.features.learning.models import ToolError
from app.kit.inputs import fields_of
from app.kit.text import digest, estimate_tokens

CONVERSATIONS = 3
MAX_A_RUN = 10
MESSAGE_CHARS = 200
# A line that is shorter, such as "Exit code 1", is read together with the next.
TELLING_TOKENS = 5
SHORTEST_VALUE = 3
_WORD = re.compile(r"[a-z\d_@./-]+")


def signature(step: Step) -> str:
    """The same for errors that differ only in ids, figures and the arguments that they quote."""
    at = error_position(step.text)
    is_traceback = step.text[at : at + 20].lstrip().startswith("Traceback")
    text = step.text.rstrip().rpartition("\n")[2] if is_traceback else step.text[at:]
    text = text[: 10 * MESSAGE_CHARS].casefold()
    values = (x for x in fields_of(step.arguments or "").values() if isinstance(x, str))
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= SHORTEST_VALUE:
            text = text.replace(value.casefold(), "#")
    message = ""
    for line in text.splitlines():
        message += _WORD.sub(lambda x: "#" if re.search(r"[\d/]", x[0]) else x[0], line.strip())
        if estimate_tokens(message) >= TELLING_TOKENS:
            break
    return digest(step.tool, message[:MESSAGE_CHARS])


def _errors_in(trace: Trace) -> dict[str, Step]:
    failed = [step for step in trace.own_steps if step.tool and step.error][:MAX_A_RUN]
    return {signature(step): step for step in reversed(failed)}


def note(session: Session, run: Run, trace: Trace, *, may_reflect: bool) -> bool:
    """Count the run's errors. True if it is to be reflected on for one. Hold the workspace's lock.

    An error has a few rows at most, and a run without errors costs no query.
    """
    if not (errors := _errors_in(trace)):
        return False
    seen = sa.select(ToolError.signature, ToolError.is_reflected_on, Run.conversation_id).join(Run)
    seen = seen.where(
        ToolError.workspace_id == run.workspace_id,
        ToolError.signature.in_(errors),
        Run.app == run.app,
    )
    conversations, done = defaultdict[str, set[str]](set), set[str]()
    for id, is_reflected_on, conversation_id in session.execute(seen):
        conversations[id].add(conversation_id)
        done.update([id] if is_reflected_on else ())
    new = [x for x in errors if x not in done and run.conversation_id not in conversations[x]]
    due = {x for x in new if len(conversations[x]) + 1 >= CONVERSATIONS}
    session.add_all(
        ToolError(workspace_id=run.workspace_id, signature=x, run=run, is_reflected_on=x in due)
        for x in new
        if may_reflect or x not in due
    )
    return may_reflect and bool(due)


def recurring_steps(session: Session, run: Run, trace: Trace | None) -> Collection[int]:
    """The numbers of the steps whose errors brought the run to reflection."""
    if not (errors := _errors_in(trace) if trace else {}):
        return ()
    due = sa.select(ToolError.signature).filter_by(run_id=run.id, is_reflected_on=True)
    return sorted(errors[id].number for id in session.scalars(due) if id in errors)
