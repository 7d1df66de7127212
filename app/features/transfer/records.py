"""The lines of a full export, and the columns of a spreadsheet."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    Field,
    PrivateAttr,
    TypeAdapter,
    field_validator,
    model_validator,
)

from app.core.knowledge import gate, history
from app.core.knowledge.checks import Check
from app.core.knowledge.models import TriggerKind
from app.core.knowledge.replies import Link
from app.core.knowledge.schemas import (
    Domain,
    ExperienceCreate,
    Guards,
    Parameters,
    Status,
    Trigger,
    in_common_fields,
)
from app.core.traces import formats
from app.core.workspaces.rules import Fraction, Rules
from app.features.feedback.statistics import Finding
from app.kit.errors import Invalid
from app.kit.inputs import Name
from app.kit.redaction import redact, redact_data, without_secrets
from app.kit.tabular import Each
from app.kit.text import fold

FORMAT = 1

# Each field, with its headers in Chinese. An export has the first.
COLUMNS = {
    "problem": "问题",
    "wrong_action": "错误做法",
    "right_action": "正确做法",
    "scene": "场景",
    "domain": "领域",
    "source_query": "用户原话",
    "tool": "工具",
    "parameters": "参数",
    "confidence": "置信度",
    "status": "状态",
    "triggers": "示例问题",
    "counter_examples": "反例",
    "guards": "相关工具",
    "expires_at": "到期时间",
    "kind": "知识类型",
    "text": "事实",
    "question": "提问",
    "answer": "回答 答案",
    "pinned": "置顶",
    "only_for": "仅限应用",
    "check": "检查规则",
    "enforced": "强制执行",
    # An import with `update` finds a row's item by these.
    "id": "编号",
    "version": "版本",
}
# Those of a file of examples, of lessons and of facts. Then those of Chinese examples and of exports.
HEADERS = (
    *(["question", "answer"], ["problem", "right_action"], ["text"]),
    *(["problem", "answer"], ["messages"], ["rules", "scenes"]),
)
KIND_LABELS = {"lesson": "经验", "fact": "事实", "example": "示例"}
STATUS_LABELS = {"active": "生效", "pending": "待审核", "archived": "已归档", "rejected": "已拒绝"}

Count = Annotated[int, Field(ge=0, lt=2**31 - 1)]
Moment = Annotated[
    datetime, Field(gt=datetime(2000, 1, 1, tzinfo=UTC), lt=datetime(3000, 1, 1, tzinfo=UTC))
]
Wording = Annotated[str, Field(min_length=1, max_length=100_000), AfterValidator(without_secrets)]
Rate = Annotated[str, Field(pattern=r"^0\.\d*[1-9]\d*$|^[1-9](\.\d+)?e-\d\d$")]
ItemId = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
UserDigest = ItemId
StepRecord = Annotated[dict[Literal["own", "others"], list[int]], Field(min_length=2)]


def _is_unset(value: object) -> bool:
    """Fields that format 1 gained later are written only where they are in use."""
    return value is None or value is False


def _checked_date(text: str) -> str:
    if datetime.fromisoformat(text).tzinfo is None:
        raise ValueError("must name its time zone")
    return text


def _redacted_change(before: dict[str, Any]) -> dict[str, Any]:
    """The user's digest would be taken for an id, and an undo needs it."""
    redacted: dict[str, Any] = redact_data(before)
    if before.get("for_user"):
        redacted["for_user"] = TypeAdapter(UserDigest).validate_python(before["for_user"])
    if check := before.get("check"):
        redacted["check"] = Check.model_validate(check).model_dump()
    if reasons := before.get("review_reasons"):
        redacted["review_reasons"] = [ReasonRecord.model_validate(x).model_dump() for x in reasons]
    return redacted


def _exchange_in(messages: Any) -> dict[str, str]:
    """Dify writes an annotation as a chat."""
    said = [x for x in formats.read_messages(messages) if x.role != "system"]
    if [x.role for x in said] != ["user", "assistant"]:
        raise Invalid(
            "It is not one question with its answer.",
            "Import it as past conversations instead.",
            field="messages",
        )
    return {"question": said[0].text, "answer": said[1].text}


def plain_values(values: dict[str, Any]) -> dict[str, Any]:
    """Text that was pasted from a web page has spaces that don't break."""
    if nested := [name for name, x in values.items() if isinstance(x, Each)]:
        raise Invalid("It holds a list of values.", "Choose another column.", field=nested[0])
    content = {name: x for name, x in values.items() if name not in ("id", "version", "messages")}
    if values.get("messages") and not content.keys() & {"answer", "right_action", "text"}:
        content |= _exchange_in(values["messages"])
    return content | {k: x.replace("\xa0", " ") for k, x in content.items() if isinstance(x, str)}


class PlainRow(ExperienceCreate):
    """A lesson as a person writes it."""

    @model_validator(mode="before")
    @classmethod
    def _of_any_kind(cls, data: Any) -> Any:
        kinds = {label: name for name, label in KIND_LABELS.items()}
        flags = {"是": True, "否": False}
        for name, words in (("kind", kinds), ("pinned", flags), ("enforced", flags)):
            if (word := fold(str(data.get(name)))) in words:
                data = data | {name: words[word]}
        # Under a header of examples, a row with no answer is to be told of that column.
        is_example = "answer" in data and not data.keys() & {"kind", "text", "right_action"}
        return in_common_fields(data | {"kind": "example"} if is_example else data)

    @field_validator("status", mode="before")
    @classmethod
    def _in_english(cls, value: Any) -> Any:
        return next(
            (name for name, label in STATUS_LABELS.items() if label == fold(str(value))), value
        )

    @field_validator("confidence", mode="before")
    @classmethod
    def _with_a_point(cls, value: Any) -> Any:
        # Between 0 and 1, a comma can only be a decimal one.
        return fold(value).replace(",", ".") if isinstance(value, str) else value


class WorkspaceRecord(BaseModel):
    type: Literal["workspace"] = "workspace"
    format: int = Field(FORMAT, le=FORMAT)
    rules: Rules
    scenes: dict[Name, Name]

    @field_validator("rules", mode="before")
    @classmethod
    def _as_migrated(cls, rules: Any) -> Any:
        """An older export may have the selector's `teach` mode, which is now `off`."""
        if not isinstance(rules, dict):
            return rules
        return {
            name: value
            for name, value in rules.items()
            if name != "selector_sample_rate" and (name, value) != ("selector", "teach")
        }


class TriggerRecord(BaseModel):
    id: Name
    text: Trigger
    kind: TriggerKind
    run_id: Name | None
    generated: bool = Field(False, exclude_if=_is_unset)


# Format 1 has had more reasons than there are now.
_JOINED = {
    **dict.fromkeys(["unquoted", "unchecked", "unsourced_figure", "not_passed"], "unsupported"),
    **dict.fromkeys(["changing", "from_context", "follow_up"], "one_occasion"),
    **dict.fromkeys(["recurred", "unmerged"], "look_alike"),
    **dict.fromkeys(["draft", "review_all", "high_confidence"], "held"),
}


def _known_reason(code: str) -> str:
    if (code := _JOINED.get(code, code)) not in gate.REASONS:
        raise ValueError("must be one of the reasons for review")
    return code


class ReasonRecord(BaseModel):
    code: Annotated[str, AfterValidator(_known_reason)]
    other_id: ItemId | None = None
    passage: Annotated[Wording, AfterValidator(redact)] | None = Field(None, exclude_if=_is_unset)


def _each_once(reasons: list[ReasonRecord]) -> list[ReasonRecord]:
    """Two older reasons may have been joined."""
    return list({(x.code, x.other_id): x for x in reasons}.values())


class LinkRecord(Link):
    judged: Name | Literal[""] | None = Field(None, exclude_if=_is_unset)


class Version(BaseModel, extra="allow"):
    """One exported version of a lesson. A restore copies from it, so it is checked like a lesson."""

    problem: Wording
    wrong_action: Wording | None
    right_action: Wording
    tool: Name | None
    scene: Name
    domain: Domain | None
    source_query: Wording | None
    parameters: Parameters | None
    confidence: Fraction
    status: Status | Literal["deleted"]
    review_reasons: list[ReasonRecord] | None = Field(None, exclude_if=_is_unset)
    guards: Guards | None = Field(None, exclude_if=_is_unset)
    check: Check | None = Field(None, exclude_if=_is_unset)
    expires_at: Annotated[str, AfterValidator(_checked_date)] | None = Field(
        None, exclude_if=_is_unset
    )


class EventRecord(BaseModel, from_attributes=True):
    version: Count
    action: Name
    actor: Name
    reason: Annotated[str, AfterValidator(redact)] | None
    run_id: Name | None
    before: Annotated[dict[str, Any], AfterValidator(_redacted_change)] | None
    after: Version
    created_at: Moment

    @property
    def is_rewording(self) -> bool:
        is_edit = self.action in ("edited", "approved", "restored", "linked")
        return is_edit and bool((self.before or {}).keys() & {*history.WORDING, "parameters"})


class ItemRecord(BaseModel, from_attributes=True):
    type: Literal["experience"] = "experience"
    id: ItemId
    kind: Literal["lesson", "correction", "fact", "example"]
    status: Status
    scene: Name
    proposed_scene: Name | None
    domain: Domain | None
    problem: Wording
    wrong_action: Wording | None
    right_action: Wording
    source_query: Wording | None
    draft: Wording | None
    tool: Name | None
    parameters: Parameters | None
    triggers: list[TriggerRecord] = Field(max_length=200)
    guards: Guards | None = Field(None, exclude_if=_is_unset)
    check: Check | None = Field(None, exclude_if=_is_unset)
    expires_at: Moment | None = Field(None, exclude_if=_is_unset)
    pinned: bool = Field(False, exclude_if=_is_unset)
    enforced: bool = Field(False, exclude_if=_is_unset)
    only_for: Name | None = Field(None, exclude_if=_is_unset)
    for_user: UserDigest | None = Field(None, exclude_if=_is_unset)
    confidential: bool = Field(False, exclude_if=_is_unset)
    step: StepRecord | None = Field(None, exclude_if=_is_unset)
    said_by: Count = Field(0, exclude_if=lambda count: not count)
    confidence: Fraction
    anchor_confidence: Fraction
    anchored_at: Moment
    hit_count: Count
    succeeded: Count
    failed: Count
    evidence: Count
    retrieved: Count
    experiment: Count
    tallies: dict[Rate, tuple[Count, Count, Count, Count]]
    has_tallies: bool
    verdict: Finding
    uneven_reported: bool
    links: list[LinkRecord]
    companions: dict[ItemId, Count]
    merged_into: ItemId | None
    reviewed: bool
    believed: bool | None = None
    said_at: Moment | None = None
    in_review: bool
    review_reasons: Annotated[list[ReasonRecord], AfterValidator(_each_once)]
    app: Name
    app_id: Name | None
    run_id: Name | None = Field(validation_alias=AliasChoices("run_label", "run_id"))
    reflection_id: Name | None
    fault_step: Count | None
    version: Count
    created_at: Moment
    updated_at: Moment
    history: list[EventRecord] = []
    # Runs in the current experiment: shown, withheld.
    exposures: tuple[Count, Count] | None = None
    exposures_by_rate: dict[Rate, tuple[Count, Count]] | None = Field(None, exclude_if=_is_unset)
    _was_ranked: bool = PrivateAttr(True)

    @model_validator(mode="after")
    def _with_rank(self) -> Self:
        """Format 1 gained these later. A fact or an example is only ever on by a person's word."""
        if self.said_at is None:
            edits = (x.created_at for x in self.history if x.is_rewording)
            self.said_at, self._was_ranked = max(edits, default=self.created_at), False
        if self.believed is None:
            is_said = self.kind in ("fact", "example") or bool(self.reflection_id and self.only_for)
            self.believed = self.reviewed or (is_said and self.status == "active")
        return self

    @property
    def is_undecided(self) -> bool:
        """Whether it may contradict another, and its store picked a side only when serving."""
        return not self._was_ranked and (bool(self.links) or self.kind == "example")

    @property
    def entered(self) -> dict[str, tuple[int, int]]:
        """By holdout rate. Where an export has only a total for several, the outcomes alone count."""
        if self.exposures_by_rate or not self.exposures:
            return self.exposures_by_rate or {}
        if len(self.tallies) == 1:
            return dict.fromkeys(self.tallies, self.exposures)
        return {rate: (tally[0], tally[2]) for rate, tally in self.tallies.items()}
