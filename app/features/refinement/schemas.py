from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from app.core.knowledge.schemas import Domain
from app.core.record.usage import Usage
from app.core.traces.conversation import Conversation, PendingCall
from app.kit.errors import Invalid
from app.kit.inputs import Folded, Input, Name, example, structured
from app.kit.messages import Said, say
from app.kit.text import as_text

MAX_TEXT_CHARS = 50_000
MAX_CONTEXT_CHARS = 100_000

Mode = Literal["full", "light", "off"]
Kind = Literal["answer", "plan", "tool_result"]


def _passages(value: Any) -> list[str]:
    """Text, a list of texts, or the result of Dify's knowledge node."""
    items = structured(value)
    passages = [
        as_text(item.get("content", item) if isinstance(item, dict) else item)
        for item in (items if isinstance(items, list) else [value])
    ]
    if sum(map(len, passages)) > MAX_CONTEXT_CHARS:
        raise ValueError(say("must be at most {limit} characters", limit=MAX_CONTEXT_CHARS))
    return list(filter(None, passages))


LongText = Annotated[str, Field(max_length=MAX_TEXT_CHARS), BeforeValidator(as_text)]
Context = Annotated[list[str], BeforeValidator(_passages, json_schema_input_type=str | list[str])]


class RefineRequest(Input):
    model_config = example(
        query="We are on the old 2.8. How do I export a report?",
        draft="Open Reports and press Export.",
        context="The Export button came with 3.0. In 2.8, use File > Save as CSV.",
        mode="full",
    )

    query: LongText
    draft: LongText | None = Field(None, description="Without it, we write the draft.")
    context: Context = Field(default_factory=list, description="What a revision may rely on.")
    messages: Conversation = Field(description="The conversation that led to `query`.")
    conversation_id: Name | None = Field(
        None, description="Without `messages`, the turns remembered under this id stand in."
    )
    user: Name | None = Field(None, description="The end user, so that they can be erased.")
    mode: Annotated[Mode | Literal["auto"], Folded] = "auto"
    domain: Domain | None = None
    run_id: Name | None = None


class EvaluateRequest(Input):
    model_config = example(
        query="Cancel my last order", answer="Cancel all open orders", kind="plan"
    )

    query: LongText | None = Field(None, description="Needed with `answer`.")
    answer: LongText | None = Field(None, description="The answer, the plan or the tool's result.")
    kind: Annotated[Kind, Folded] = "answer"
    context: Context = Field(default_factory=list)
    tool_call: PendingCall | None = Field(
        None, description="A call that is about to be made. It is checked by the enforced lessons."
    )
    user: Name | None = Field(None, description="With `tool_call`: whose lessons hold.")
    domain: Domain | None = None

    @model_validator(mode="after")
    def _has_something_to_inspect(self) -> Self:
        for name in ("query", "answer") if self.answer or not self.tool_call else ():
            if getattr(self, name) is None:
                raise Invalid("It is missing or empty.", "Give it a value.", field=name)
        return self


class Assessment(BaseModel):
    passed: bool
    score: int
    issues: list[str]
    suggestion: str


class Evaluation(Assessment):
    broke: list[str] = Field(
        [], exclude_if=lambda ids: not ids, description="The enforced lessons that the call breaks."
    )
    usage: Usage


class Rejection(BaseModel):
    issue: str
    reason: str


class Round(BaseModel):
    """The draft or one revision. The verdict's fields are null if it was not evaluated."""

    answer: str
    passed: bool | None = None
    score: int | None = None
    issues: list[str] = []
    suggestion: str = ""
    unsupported: list[str] = Field([], description="Figures that it added and no source has.")
    rejected: list[Rejection] = []
    usage: Usage


class RefineReply(BaseModel):
    answer: str
    passed: bool | None
    score: int | None
    revisions: int
    rounds: list[Round]
    degraded: bool
    reason: Said | None = Field(description="What failed, if it is degraded.")
    mode: Mode
    usage: Usage
    retrieval_id: str | None = None
    correction_id: str | None = None
