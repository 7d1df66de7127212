"""What callers send and are told about trials and replays."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from app.core.record.usage import Usage
from app.kit.inputs import Input, Name, example
from app.kit.messages import Said

Status = Literal["queued", "running", "done", "failed", "cancelled"]
MomentKind = Literal["case", "good_run", "other_case", "example", "question"]
TrialVerdict = Literal["helps", "no_effect", "breaks", "inconclusive"]
Result = Literal["passed", "failed", "unjudged"]


class ModelChoice(Input):
    model_config = example()

    model: Name | None = Field(None, description="Default: the one that each app uses.")
    provider: Name | None = Field(None, description="Default: where the gateway would send it.")


class Attempt(BaseModel):
    """The model's steps. The judgement is null if none of them decided it."""

    step: str
    repeats_mistake: bool | None = None
    acceptable: bool | None = None
    why: Said | None = None


class MomentOut(BaseModel):
    kind: MomentKind
    request: str
    recorded: str | None = Field(None, description="The step that the agent took then.")
    what_went_wrong: str | None = None
    expected: str | None = None
    model: str | None = None
    without_lesson: list[Attempt] = []
    with_lesson: list[Attempt] = []


class Moment(MomentOut):
    # A trace, which ends in the recorded step if there is one. It goes once it has been replayed.
    trace: dict[str, Any] | None
    # Whose knowledge it gets.
    app: str | None = None
    domain: str | None = None
    # When the case was made.
    at: datetime | None = None


class Counts(BaseModel):
    cases: int = 0
    tries: int = Field(0, description="On the cases, with the lesson; and as many without.")
    mistakes_without: int = 0
    mistakes_with: int = 0
    acceptable_with: int = 0
    good_runs: int = Field(0, description="With the other cases and the examples.")
    broken: int = 0
    unjudged: int = 0
    questions: int = 0


class TrialOut(BaseModel):
    id: str
    experience_id: str
    status: Status
    model: str | None = Field(description="Those that its moments were replayed on.")
    done: int = Field(description="Moments replayed so far.")
    total: int
    verdict: TrialVerdict | None
    summary: Said
    outdated: bool = Field(description="The lesson has been edited since.")
    counts: Counts
    moments: list[MomentOut]
    questions: list[str] = Field(
        description="For a lesson with no case, those that it would match."
    )
    usage: Usage
    started_by: str
    created_at: datetime
    finished_at: datetime | None


class ReplayRequest(ModelChoice):
    model_config = example(with_knowledge=True)

    system_prompt: str | None = Field(
        None, max_length=200_000, description="In place of each case's own."
    )
    with_knowledge: bool = Field(True, description="False shows what a model no longer needs.")
    dry_run: bool = Field(False, description="Only say how many cases and tokens it would take.")


class Estimate(BaseModel):
    total: int = Field(description="The number of cases.")
    estimated_tokens: int


class ReplayedCase(BaseModel):
    case_id: str
    request: str
    expected: str | None
    mistake: str | None
    result: Result | None = Field(description="Null until it has had its turn.")
    before: Result | None = Field(description="In the replay that it is compared with.")
    step: str | None = Field(description="What the model said or called this time.")
    why: Said | None
    model: str | None
    served: list[str]
    had_own_example: bool = Field(description="Its prompt held the very answer that it expects.")


class ReplaySummary(Estimate):
    id: str
    status: Status
    summary: Said
    model: str | None
    with_knowledge: bool
    what_if: bool | None = Field(
        description="It had another model, provider or prompt, or no knowledge. Null if not known."
    )
    done: int
    passed: int
    failed: int
    unjudged: int
    started_by: str
    created_at: datetime
    finished_at: datetime | None


class ReplayOut(ReplaySummary):
    usage: Usage
    compared_with: str | None = Field(
        description="The last whole replay before it that was no what-if. Null unless it is done."
    )
    broke: list[str] = Field(description="The ids of the cases that passed then, and fail now.")
    mended: list[str]
    not_needed: list[str] = Field(
        description="Without the knowledge: the live items whose cases all passed."
    )
    cases: list[ReplayedCase]
