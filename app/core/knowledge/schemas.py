"""What callers send about lessons, facts and examples."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    StringConstraints,
    model_validator,
)

from app.core.knowledge import kinds
from app.core.knowledge.audience import end_user
from app.core.knowledge.checks import Check
from app.core.knowledge.models import TriggerKind
from app.core.knowledge.triggers import as_trigger
from app.core.workspaces.rules import Fraction
from app.kit.errors import Invalid
from app.kit.inputs import (
    Deadline,
    Folded,
    Input,
    Name,
    OneALine,
    Structured,
    example,
    is_blank,
    split_names,
)
from app.kit.messages import say
from app.kit.paging import PageRequest
from app.kit.redaction import PLACEHOLDER, redact, redact_data, without_secrets
from app.kit.text import as_text, fold, one_line

MAX_FIELD_CHARS = 2000
_ABOUT_THE_EDIT = {"note", "version", "keep_measurement"}

Status = Literal["active", "pending", "archived", "rejected"]
Domain = Annotated[Name, Folded]
# `admission.draft` removes the contact details too, unless a reviewer wrote it.
Text = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_FIELD_CHARS),
    AfterValidator(without_secrets),
]
Version = Annotated[int, Field(ge=1, le=2**31 - 1)]
Note = Annotated[Text, AfterValidator(redact)]
Trigger = Annotated[str, AfterValidator(redact), AfterValidator(as_trigger)]

Guards = Annotated[
    list[Name],
    Field(
        max_length=50, description="Tools before whose call it matters. By default, those it names."
    ),
    BeforeValidator(split_names),
]
LessonCheck = Annotated[
    Check, Structured, Field(description="It finds a lesson's mistake in a tool call.")
]
Expiry = Annotated[
    Deadline, Field(description="It is not served after this. A date alone is its end, in UTC.")
]
# Replies say `false` where there is none, and a caller may send a reply back.
EndUser = Annotated[
    Name | None,
    BeforeValidator(lambda value: None if value is False else value),
    AfterValidator(end_user),
    Field(description="The one `user` of its app who is served it. Only a digest is kept."),
]


def _parameters(value: dict[str, Any]) -> Any:
    if len(as_text(value)) > MAX_FIELD_CHARS:
        raise ValueError(say("must be at most {limit} characters as JSON", limit=MAX_FIELD_CHARS))
    return redact_data(value)


Parameters = Annotated[dict[str, Any], Structured, AfterValidator(_parameters)]


Kind = Literal["lesson", "fact", "example"]
# The kinds that callers write in fields of their own.
FIELDS_OF = {body.kind: body.stands_for for body in (kinds.Fact, kinds.Example)}


class WrittenInput(Input):
    """A request that remembers its text as it came, so that its writer can be told of any masking."""

    _sent: dict[str, Any] = PrivateAttr(default_factory=dict)

    @model_validator(mode="wrap")
    @classmethod
    def _remember(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        request = validate(data)
        request._sent = data if isinstance(data, dict) else request._sent
        return request

    def masked_in(self, stored: object) -> list[str]:
        """The fields in which what was stored has a placeholder that the request lacked."""

        def placeholders(value: object) -> int:
            return len(PLACEHOLDER.findall(as_text(value)))

        return sorted(
            name
            for name, sent in self._sent.items()
            if name in type(self).model_fields
            and placeholders(getattr(stored, name, None)) > placeholders(sent)
        )


def in_common_fields(data: Any) -> Any:
    """A fact or an example, with its fields in a lesson's. Without `kind`, its fields tell."""
    if not isinstance(data, dict):
        return data
    given = {name: value for name, value in data.items() if not is_blank(value)}
    implied = "fact" if "text" in given else "example" if "answer" in given else "lesson"
    kind = fold(as_text(given.get("kind", "lesson" if "right_action" in given else implied)))
    for name, columns in FIELDS_OF.get(kind, {}).items():
        if (value := given.get(name, given.get(columns[0]))) is None:
            raise Invalid("It is missing or empty.", "Give it a value.", field=name)
        value = one_line(value) if kind == "fact" and isinstance(value, str) else value
        data = data | dict.fromkeys((name, *columns), value)
    return data | {"kind": kind} if kind in FIELDS_OF else data


class ItemContent(WrittenInput):
    """What anyone may write, a model too."""

    kind: Annotated[Kind, Folded] = "lesson"
    text: Text | None = Field(None, description="A fact's one line.")
    question: Text | None = Field(None, description="An example's.")
    answer: Text | None = Field(None, description="An example's.")
    scene: Name = "other"
    problem: Text
    wrong_action: Text | None = None
    right_action: Text
    source_query: Trigger | None = None
    domain: Domain | None = None
    tool: Name | None = None
    parameters: Parameters | None = None
    confidence: Fraction | None = Field(
        None, description="0.6 unless the workspace says otherwise."
    )
    run_id: Name | None = None

    @model_validator(mode="before")
    @classmethod
    def _of_any_kind(cls, data: Any) -> Any:
        return in_common_fields(data)


class TriggerCreate(Input):
    model_config = example(text="Any news on my money?")

    text: Trigger
    kind: Annotated[TriggerKind, Folded] = "written"


def _as_trigger(value: Any) -> Any:
    return value if isinstance(value, dict) else {"text": value}


Example = Annotated[
    TriggerCreate, BeforeValidator(_as_trigger, json_schema_input_type=str | TriggerCreate)
]


class ExperienceCreate(ItemContent):
    model_config = ConfigDict(extra="allow") | example(
        scene="tool_call",
        problem="The user asks when a refund will arrive",
        wrong_action="Explain how to return an item",
        right_action="Call get_refund_status(order_id) and give the expected date",
        triggers=["Where is my money? I sent the jacket back last week"],
    )

    status: Annotated[Status, Folded] = Field(
        "active", description="`pending` keeps it as a draft. `active` does not skip review."
    )
    triggers: Annotated[list[Example], OneALine] = Field(
        default_factory=list, max_length=150, description="Questions that should find it."
    )
    counter_examples: Annotated[list[Trigger], OneALine] = Field(
        default_factory=list, max_length=50, description="Questions that should not."
    )
    guards: Guards | None = None
    expires_at: Expiry | None = None
    check: LessonCheck | None = None
    pinned: bool = Field(False, description="It is then in every prompt. For reviewers.")
    enforced: bool = Field(False, description="A reply that breaks it is held back. For reviewers.")
    only_for: Name | None = Field(None, description="The one app that is served it.")
    for_user: EndUser = None

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> Any:
        described = handler(schema)
        # A fact or an example has other fields in their place.
        handler.resolve_ref_schema(described).pop("required", None)
        return described


class Edits(WrittenInput):
    """A field that is left out stays as it is. A blank one is cleared, if it is optional."""

    model_config = ConfigDict(extra="forbid")
    clearable: ClassVar = frozenset(
        {
            "wrong_action",
            "source_query",
            "domain",
            "tool",
            "parameters",
            "guards",
            "check",
            "expires_at",
            "only_for",
            "for_user",
        }
    )

    text: Text | None = None
    question: Text | None = None
    answer: Text | None = None
    pinned: bool | None = None
    enforced: bool | None = None
    check: LessonCheck | None = None
    only_for: Name | None = Field(None, description="A blank shares it with all apps.")
    for_user: EndUser = None
    scene: Name | None = None
    problem: Text | None = None
    wrong_action: Text | None = None
    right_action: Text | None = None
    source_query: Trigger | None = None
    domain: Domain | None = None
    tool: Name | None = None
    parameters: Parameters | None = None
    confidence: Fraction | None = None
    guards: Guards | None = None
    expires_at: Expiry | None = None
    note: Note | None = Field(None, description="Why, for the history.")
    version: Version | None = Field(
        None,
        description="The one that you saw. If a person has changed the lesson since, it gets 409.",
    )
    keep_measurement: bool = Field(
        False, description="The advice is only reworded, so its measured effect stands."
    )

    def changes(self) -> dict[str, Any]:
        return self.model_dump(
            exclude_unset=True, include=set(Edits.model_fields) - _ABOUT_THE_EDIT
        )


class ExperienceUpdate(Edits):
    model_config = example(confidence=0.75, note="Confirmed by the support team")

    status: Annotated[Status, Folded] | None = None
    kind: Annotated[Literal["example"], Folded] | None = Field(
        None, description="Makes an example of a correction."
    )


class ReviewDecision(Edits):
    model_config = example(decision="approve", note="Matches our refund policy")

    decision: Annotated[Literal["approve", "reject"], Folded]
    keep_both: bool = Field(
        False, description="With `approve`: it does not contradict those that it is queued against."
    )
    edits: Annotated[Edits, Structured] | None = Field(
        None, description="Or give them beside `decision`."
    )

    @property
    def status(self) -> Status:
        return "active" if self.decision == "approve" else "rejected"

    def changes(self) -> dict[str, Any]:
        return (self.edits.changes() if self.edits else {}) | super().changes()


class RestoreRequest(Input):
    model_config = example(version=1)

    version: Version
    note: Note | None = None
    wording_only: bool = Field(
        False, description="Only its texts, tool and parameters. The rest stays as it is."
    )


class ExperienceFilter(PageRequest):
    kind: Annotated[Kind | Literal["correction"], Folded] = "lesson"
    status: Annotated[Status, Folded] | None = None
    scene: Name | None = None
    domain: Domain | None = None
    layer: Annotated[Literal["general", "domain"], Folded] | None = None
    app: Name | None = None
    q: Name | None = Field(None, description="Words that the lesson must contain.")


class HistoryRequest(Input):
    feedback: bool = Field(True, description="False leaves out the versions that feedback made.")
    cursor: int | None = Field(None, ge=1, le=2**31 - 1)
    limit: int = Field(50, ge=1, le=500)


class LinkCreate(Input):
    model_config = example(kind="goes_with", other_id="the id of another experience")

    kind: Annotated[
        Literal["goes_with", "supersedes", "conflicts", "distinct", "merge"], Folded
    ] = Field(
        description="`supersedes` replaces the other, `merge` takes it in, and `distinct` says that both hold."
    )
    other_id: Name


class DecayRequest(Input):
    model_config = example(dry_run=True, as_of="2030-01-01")

    dry_run: bool = False
    as_of: datetime | None = Field(None, description="Dry runs only. UTC unless it names a zone.")
