"""What callers are told of lessons, facts and examples."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    Field,
    model_validator,
)

from app.core.knowledge import steps
from app.core.knowledge.checks import Check
from app.core.knowledge.gate import REASONS
from app.core.knowledge.models import Item, LinkKind, TriggerKind
from app.core.knowledge.prompt import as_fact
from app.core.knowledge.schemas import Status
from app.kit.messages import Said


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


class FactOut(BaseModel, from_attributes=True):
    """A fact, or a pinned lesson."""

    id: str
    text: str
    domain: str | None
    version: int
    # For the console.
    kind: str = Field("fact", exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _from_either(cls, item: Any) -> Any:
        if not isinstance(item, Item):
            return item
        same = {name: getattr(item, name) for name in ("id", "domain", "version", "kind")}
        return same | {"text": item.text or as_fact(item)}


class ExampleOut(BaseModel, from_attributes=True):
    id: str
    question: str
    answer: str
    domain: str | None
    version: int


class Reason(BaseModel):
    code: str
    detail: str
    other_id: str | None = None
    passage: str | None = Field(
        None,
        exclude_if=lambda passage: not passage,
        description="The app's words that it contradicts.",
    )

    @model_validator(mode="before")
    @classmethod
    def _in_words(cls, stored: Any) -> Any:
        return stored | {"detail": REASONS[stored["code"]]} if isinstance(stored, dict) else stored


class TriggerOut(BaseModel):
    id: str
    text: str
    kind: TriggerKind
    generated: bool = Field(False, description="A model wrote it.")


class Link(BaseModel):
    id: str
    kind: LinkKind
    learned: bool


def _is_none(value: object) -> bool:
    return value is None


def _is_for_one_step(step: Any) -> bool:
    return step is True or steps.is_bound(step)


class ExperienceOut(LessonFields):
    verdict: str
    links: list[Link]
    merged_into: str | None
    kind: str
    text: str | None = Field(None, exclude_if=_is_none)
    question: str | None = Field(None, exclude_if=_is_none)
    answer: str | None = Field(None, exclude_if=_is_none)
    pinned: bool
    enforced: bool
    check: Check | None
    only_for: str | None
    for_user: Annotated[bool, BeforeValidator(bool)] = Field(description="It is for one user.")
    confidential: bool = Field(description="Until it is approved, only a reviewer can read it.")
    step: Annotated[bool, BeforeValidator(_is_for_one_step)] = Field(
        False,
        exclude_if=lambda step: not step,
        description="It is for one step of its app's workflow.",
    )
    said_by: int = Field(
        description="For a claim or a repeated fact: how many people have said it."
    )
    draft: str | None
    app_id: str | None
    retrieved: int
    succeeded: int
    failed: int
    evidence: int
    reviewed: bool
    believed: bool = Field(description="A reviewer or a trusted key's user said it.")
    said_at: datetime = Field(description="Of two that contradict, the later one is served.")
    reasons: list[Reason] = Field(validation_alias="review_reasons")
    proposed_scene: str | None
    triggers: list[TriggerOut]
    guards: list[str] = Field(validation_alias="guarded_tools")
    expires_at: datetime | None
    run_id: str | None = Field(validation_alias=AliasChoices("run_label", "run_id"))
    reflection_id: str | None
    fault_step: int | None
    version: int
    created_at: datetime
    updated_at: datetime


class ExperienceWritten(ExperienceOut):
    change_id: str | None = Field(
        None, exclude_if=_is_none, description="For POST /changes/{id}/undo, if anything changed."
    )
    ignored_fields: list[str] = Field(
        [],
        exclude_if=lambda names: not names,
        description="Fields that had no effect: unknown ones, and those that a duplicate left as they were.",
    )
    masked_fields: list[str] = Field(
        [],
        exclude_if=lambda names: not names,
        description="Fields in which a secret or personal data became a placeholder.",
    )


class ConflictOut(BaseModel):
    lesson: ExperienceOut
    other: ExperienceOut


def _as_told(fields: dict[str, Any]) -> dict[str, Any]:
    """The store keeps no user's id, so a reply only says that it is set."""
    told = dict(fields)
    if "for_user" in told:
        told["for_user"] = bool(told["for_user"])
    if reasons := told.get("review_reasons"):
        told["review_reasons"] = [Reason.model_validate(x).model_dump() for x in reasons]
    return told


VersionFields = Annotated[dict[str, Any], AfterValidator(_as_told)]


class EventOut(BaseModel, from_attributes=True):
    experience_id: str = Field(validation_alias=AliasChoices("item_id", "experience_id"))
    version: int
    change_id: str | None = None
    action: str
    actor: str
    reason: Said | None
    before: VersionFields | None
    after: VersionFields
    created_at: datetime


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
