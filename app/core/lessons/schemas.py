from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
)

from app.core.lessons.models import LinkKind, TriggerKind
from app.core.lessons.triggers import as_trigger
from app.core.workspaces.rules import Fraction
from app.kit.inputs import Deadline, Folded, Input, Name, OneALine, Structured, example, split_names
from app.kit.messages import Said, say
from app.kit.paging import PageRequest
from app.kit.redaction import redact, redact_data, without_secrets
from app.kit.text import as_text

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
Expiry = Annotated[
    Deadline, Field(description="It is not served after this. A date alone is its end, in UTC.")
]


def _parameters(value: dict[str, Any]) -> Any:
    if len(as_text(value)) > MAX_FIELD_CHARS:
        raise ValueError(say("must be at most {limit} characters as JSON", limit=MAX_FIELD_CHARS))
    return redact_data(value)


Parameters = Annotated[dict[str, Any], Structured, AfterValidator(_parameters)]


class LessonContent(Input):
    """What anyone may write, a model too."""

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


class TriggerCreate(Input):
    model_config = example(text="Any news on my money?")

    text: Trigger
    kind: Annotated[TriggerKind, Folded] = "written"


def _as_trigger(value: Any) -> Any:
    return value if isinstance(value, dict) else {"text": value}


Example = Annotated[
    TriggerCreate, BeforeValidator(_as_trigger, json_schema_input_type=str | TriggerCreate)
]


class ExperienceCreate(LessonContent):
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


class Edits(Input):
    """A field that is left out stays as it is. A blank one is cleared, if it is optional."""

    model_config = ConfigDict(extra="forbid")
    clearable: ClassVar = frozenset(
        {"wrong_action", "source_query", "domain", "tool", "parameters", "guards", "expires_at"}
    )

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


class ReviewDecision(Edits):
    model_config = example(decision="approve", note="Matches our refund policy")

    decision: Annotated[Literal["approve", "reject"], Folded]
    edits: Annotated[Edits, Structured] | None = Field(
        None, description="Or give them beside `decision`."
    )

    def changes(self) -> dict[str, Any]:
        return (self.edits.changes() if self.edits else {}) | super().changes()


class RestoreRequest(Input):
    model_config = example(version=1)

    version: Version
    note: Note | None = None
    wording_only: bool = Field(False, description="Leave its status and confidence as they are.")


class ExperienceFilter(PageRequest):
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


class LessonFields(BaseModel, from_attributes=True):
    id: str
    scene: str
    problem: str
    wrong_action: str | None
    right_action: str
    source_query: str | None
    domain: str | None
    tool: str | None
    parameters: dict[str, Any] | None
    confidence: float
    hit_count: int
    status: Status
    app: str


class Reason(BaseModel):
    code: str
    detail: str
    other_id: str | None = None


class TriggerOut(BaseModel):
    id: str
    text: str
    kind: TriggerKind
    generated: bool = Field(False, description="A model wrote it.")


class Link(BaseModel):
    id: str
    kind: LinkKind
    learned: bool


class LinkCreate(Input):
    model_config = example(kind="goes_with", other_id="the id of another experience")

    kind: Annotated[
        Literal["goes_with", "supersedes", "conflicts", "distinct", "merge"], Folded
    ] = Field(
        description="`supersedes` rejects the other, `merge` takes it in, and `distinct` undoes a link."
    )
    other_id: Name


class ExperienceOut(LessonFields):
    verdict: str
    links: list[Link]
    merged_into: str | None
    kind: str
    draft: str | None
    app_id: str | None
    retrieved: int
    succeeded: int
    failed: int
    evidence: int
    reviewed: bool
    reasons: list[Reason] = Field(validation_alias="review_reasons")
    proposed_scene: str | None
    triggers: list[TriggerOut]
    guards: list[str] = Field(validation_alias="guarded_tools")
    expires_at: datetime | None
    run_id: str | None
    reflection_id: str | None
    fault_step: int | None
    version: int
    created_at: datetime
    updated_at: datetime


class ExperienceWritten(ExperienceOut):
    ignored_fields: list[str] = Field(
        [],
        exclude_if=lambda names: not names,
        description="Fields that had no effect: unknown ones, and those that a duplicate left as they were.",
    )


class ConflictOut(BaseModel):
    lesson: ExperienceOut
    other: ExperienceOut


class EventOut(BaseModel, from_attributes=True):
    experience_id: str = Field(validation_alias=AliasChoices("lesson_id", "experience_id"))
    version: int
    action: str
    actor: str
    reason: Said | None
    before: dict[str, Any] | None
    after: dict[str, Any]
    created_at: datetime


class DecayRequest(Input):
    model_config = example(dry_run=True, as_of="2030-01-01")

    dry_run: bool = False
    as_of: datetime | None = Field(None, description="Dry runs only. UTC unless it names a zone.")


class DecayChange(BaseModel):
    id: str
    before: float
    after: float
    archived: bool


class DecayReport(BaseModel):
    dry_run: bool
    decayed: int = 0
    archived: int = 0
    changes: list[DecayChange] = Field([], description="The first 1,000.")
