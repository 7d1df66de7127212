from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from app.core.knowledge.replies import ExampleOut, FactOut, LessonFields
from app.core.knowledge.schemas import Domain
from app.core.record.retrievals import Decision
from app.core.traces.conversation import Conversation, PendingCall, ToolNames
from app.features.serving.situations import as_query
from app.kit.inputs import Input, Name, example

Query = Annotated[str, AfterValidator(as_query)]


class RetrieveRequest(Input):
    model_config = example(query="When will I get my refund?", run_id="run-1")

    query: Query | None = Field(
        None, description="The user's latest message. A long one is cut in the middle."
    )
    messages: Conversation = Field(description="The conversation so far. `query` is then optional.")
    tools: ToolNames = Field([], description="The tools on offer, as names or OpenAI definitions.")
    tool_call: PendingCall | None = Field(None, description="The call that is about to be made.")
    scene: Name | None = None
    domain: Domain | None = None
    top_k: int | None = Field(None, ge=1, description="At most the workspace's `top_k`.")
    run_id: Name | None = Field(None, description="Joins this call to later feedback.")
    conversation_id: Name | None = Field(
        None, description="Without `messages`, the turns remembered under this id stand in."
    )
    user: Name | None = Field(
        None, description="The end user, who gets what is for them alone, and can be erased."
    )
    explain: bool = False


class ServedLesson(LessonFields):
    version: int
    score: float


class GuardOut(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: str
    problem: str
    wrong_action: str | None
    right_action: str
    tool: str | None
    parameters: dict[str, Any] | None


class Considered(BaseModel):
    id: str
    kind: str
    problem: str = Field(description="For a fact its text, and for an example its question.")
    domain: str | None
    confidence: float
    score: float
    decision: Decision
    features: dict[str, float]


class RetrieveReply(BaseModel):
    retrieval_id: str
    experiences: list[ServedLesson]
    facts: list[FactOut] = Field(description="With the pinned lessons.")
    guards: list[GuardOut] = Field(description="The lessons on `tools`, whether or not they match.")
    examples: list[ExampleOut]
    prompt: str
    degraded: str | None = Field(None, description="Set when a part was missing, with the remedy.")
    explain: list[Considered] | None = None
