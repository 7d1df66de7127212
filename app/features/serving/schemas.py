from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from app.core.lessons.schemas import Domain, LessonFields
from app.core.runs.models import Decision
from app.kit.inputs import Input, Name, example
from app.kit.text import shorten

MAX_QUERY_CHARS = 2000


def as_query(text: str) -> str:
    return shorten(text.strip(), MAX_QUERY_CHARS)


Query = Annotated[str, AfterValidator(as_query)]


class RetrieveRequest(Input):
    model_config = example(query="When will I get my refund?", run_id="run-1")

    query: Query = Field(description="What the user asked. A long one is cut in the middle.")
    scene: Name | None = None
    domain: Domain | None = None
    top_k: int | None = Field(None, ge=1, description="At most the workspace's `top_k`.")
    run_id: Name | None = Field(None, description="Joins this call to later feedback.")
    conversation_id: Name | None = Field(
        None, description="Lets a repeated question count as a weak dislike."
    )
    explain: bool = False


class ServedLesson(LessonFields):
    score: float


class Considered(BaseModel):
    id: str
    problem: str
    domain: str | None
    confidence: float
    score: float
    decision: Decision
    features: dict[str, float]


class RetrieveReply(BaseModel):
    retrieval_id: str
    experiences: list[ServedLesson]
    prompt: str
    degraded: str | None = Field(None, description="Set when a part was missing, with the remedy.")
    explain: list[Considered] | None = None
