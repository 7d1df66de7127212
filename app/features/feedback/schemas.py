from typing import Self

from pydantic import BaseModel, Field, model_validator

from app.core.knowledge.schemas import Trigger
from app.kit.inputs import AnyOutcome, Input, Name, Names, Outcome, example


class FeedbackRequest(Input):
    model_config = example(run_id="run-1", outcome="success")

    retrieval_id: Name | None = None
    run_id: Name | None = None
    outcome: AnyOutcome = Field("unknown", description="Also `like`, `dislike`, `成功`, `失败`.")
    adopted: Names | None = Field(
        None, description="Default: all served but the irrelevant. Naming them teaches triggers."
    )
    irrelevant: Names = Field(default_factory=list)
    comment: Trigger | None = None

    @model_validator(mode="after")
    def _names_its_run(self) -> Self:
        if not (self.retrieval_id or self.run_id):
            raise ValueError("give `retrieval_id` or `run_id`")
        return self


class LessonChange(BaseModel):
    id: str
    confidence_before: float
    confidence: float
    hit_count: int
    status: str


class FeedbackReply(BaseModel):
    run_id: str
    outcome: Outcome
    changes: list[LessonChange]
