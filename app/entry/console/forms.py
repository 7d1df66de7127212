"""A form carries the values that its author saw, so that a save knows what the person changed."""

import json
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import IO, Annotated, Any

from fastapi import Depends, Request

from app.kit.errors import Conflict, Invalid, Problem
from app.kit.inputs import fields_of
from app.kit.web import bodies

# By field: its text or, for a box, whether it is ticked.
Values = Mapping[str, str | bool]


class Overtaken(Conflict):
    def __init__(self, fields: list[str]) -> None:
        super().__init__(
            "Someone else has changed the same thing since you opened this page.",
            "Nothing was saved. Look at theirs, and save again only to replace it.",
        )
        self.fields = fields


@dataclass(frozen=True)
class Envelope:
    """The hidden fields that the `form` macro adds to every form."""

    csrf: str
    shown_workspace: str
    # The page that it stood on, and which of that page's forms it is.
    shown_on: str
    form_name: str
    once: str


@dataclass(frozen=True)
class Submission:
    envelope: Envelope
    seen: dict[str, Any]
    typed: dict[str, Any]

    @property
    def changed(self) -> dict[str, Any]:
        return {name: x for name, x in self.typed.items() if x != self.seen.get(name, "")}

    @property
    def file(self) -> IO[bytes]:
        file: IO[bytes] = self.typed.get("file", "")
        if not hasattr(file, "read"):
            raise Invalid("The form holds no file.", "Attach one.", field="file")
        return file

    def changes_to(self, stored: Values) -> dict[str, Any]:
        """What to save. It is refused if someone else has changed one of the same fields."""
        ours = {name: x for name, x in self.changed.items() if stored.get(name, x) != x}
        if both := [name for name in ours if self.seen.get(name, stored[name]) != stored[name]]:
            raise Overtaken(both)
        return ours


@dataclass
class Failure:
    problem: Problem
    form: Submission
    # False if its form is no longer on the page, as when its item has left the queue.
    is_shown: bool = False


@dataclass(frozen=True)
class FormView:
    """What one form shows: what is stored and, after a failure, the person's changes over it."""

    values: dict[str, Any]
    seen: dict[str, Any]
    has_failed: bool = False
    at_fault: str | None = None
    # What someone else has saved in a field that the person changed too.
    theirs: dict[str, Any] = field(default_factory=dict)

    @property
    def seen_as_text(self) -> str:
        return json.dumps(self.seen, ensure_ascii=False)


def view(name: str, stored: Values, failure: Failure | None) -> FormView:
    if failure is None or failure.form.envelope.form_name != name:
        return FormView(dict(stored), dict(stored))
    failure.is_shown, form, problem = True, failure.form, failure.problem
    told = problem.fields if isinstance(problem, Overtaken) else []
    # Until the person is told of a colleague's change, it must still stand in their way.
    unaware = {x: form.seen[x] for x in form.changed.keys() & form.seen.keys() if x not in told}
    return FormView(
        values={**stored, **form.changed},
        seen={**stored, **unaware},
        has_failed=True,
        at_fault=(problem.field or "").partition(".")[0],
        theirs={name: stored[name] for name in told if name in stored},
    )


def as_shown(value: object) -> str:
    """Browsers send every line break as CRLF, which would make an untouched field look edited."""
    return "" if value is None else str(value).replace("\r\n", "\n").replace("\r", "\n")


async def read(request: Request, stack: AsyncExitStack) -> Submission:
    fields: dict[str, Any]
    if bodies.is_multipart(request):
        form = await stack.enter_async_context(bodies.multipart(request, bodies.MAX_FILE_BYTES))
        fields = {**form, "file": bodies.uploaded_file(form)}
    else:
        data = await bodies.read_data(request, bodies.MAX_FIELDS_BYTES, may_be_dify=False)
        fields = {x: as_shown(v) if isinstance(v, str) else v for x, v in fields_of(data).items()}
    envelope = Envelope(*(str(fields.pop(name, "")) for name in Envelope.__annotations__))
    seen = fields_of(fields.pop("seen", None))
    # A browser does not send a box that is not ticked.
    boxes = {name: name in fields for name, value in seen.items() if isinstance(value, bool)}
    return Submission(envelope, seen, fields | boxes)


async def _submission(request: Request) -> Submission:
    form: Submission = request.state.form
    return form


Form = Annotated[Submission, Depends(_submission)]
