from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from app.core.runs.usage import Usage
from app.features.trials.schemas import ModelChoice, Status
from app.kit.inputs import example
from app.kit.messages import Said

Result = Literal["passed", "failed", "unjudged"]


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
    before: Result | None = Field(description="In the replay before.")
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
        description="The last whole replay with the same `with_knowledge`."
    )
    broke: list[str] = Field(description="The ids of the cases that passed then, and fail now.")
    mended: list[str]
    not_needed: list[str] = Field(
        description="Without the knowledge: the live items whose cases all passed."
    )
    cases: list[ReplayedCase]
