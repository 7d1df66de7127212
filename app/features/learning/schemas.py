from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BaseModel, Field, model_validator

from app.core.knowledge.replies import ExperienceOut
from app.core.knowledge.schemas import Domain
from app.core.record.usage import Usage
from app.core.traces.conversation import Conversation
from app.kit.inputs import AnyOutcome, Folded, Input, Name, example
from app.kit.messages import Said
from app.kit.paging import PageRequest

Status = Literal["queued", "running", "skipped", "done", "failed"]


Wait = Literal["llm", "budget"]


class ReflectRequest(Input):
    model_config = example(
        input="Convert last March's yen invoices to dollars",
        steps=[
            {
                "tool": "get_exchange_rate",
                "input": {"from": "JPY", "to": "USD"},
                "output": "0.0064 (today's rate; pass `date` for a past one)",
            }
        ],
        output="The invoices come to 6,400 dollars.",
        user_feedback="Wrong: you used today's rate, not the rate on the invoice date.",
        outcome="failure",
        run_id="run-1",
    )

    input: Any = Field(None, description="What the user asked.")
    steps: Any = Field(
        None,
        description="Tool calls, a log, a whole saved run, or a Dify agent's `json` or `agent_thoughts`.",
        validation_alias=AliasChoices("steps", "agent_thoughts", "log"),
    )
    output: Any = None
    evaluation: Any = None
    messages: Conversation = Field(
        description="OpenAI, Anthropic, Gemini or LangChain messages, instead of the four above."
    )
    tools: Any = Field(None, description="The tools on offer, as names or definitions.")
    outcome: AnyOutcome = "unknown"
    user_feedback: Any = None
    run_id: Name | None = None
    conversation_id: Name | None = None
    message_id: Name | None = Field(
        None, description="Dify's, which joins a later rating to this run."
    )
    user: Name | None = Field(None, description="The end user, so that they can be erased.")
    domain: Domain | None = None
    force: bool = Field(False, description="Reflect even if the rules would skip this run.")
    wait: bool = Field(False, description="Answer when the reflection has finished.")

    @model_validator(mode="after")
    def _has_a_run(self) -> Self:
        if not (self.input or self.steps or self.output or self.messages.root):
            raise ValueError("give the run as `input`, `steps` and `output`, or as `messages`")
        return self


class Finding(BaseModel):
    result: Literal["created", "merged", "dropped"]
    id: str | None = None
    reason: Said | None = None
    lesson: dict[str, Any] = Field(description="What the model wrote.")
    checked: bool = Field(
        False,
        exclude_if=lambda checked: not checked,
        description="The merge rests on equal wording, the second look or a reviewer.",
    )
    repeats: list[str] = Field(
        default_factory=list,
        exclude_if=lambda ids: not ids,
        description="Items that the second look says it repeats, though it was not merged.",
    )


class Quotation(BaseModel):
    step: int = Field(description="0 is the description of a tool on offer.")
    text: str


class Diagnosis(BaseModel):
    cause: str | None
    step: int | None = Field(description="The step that decided the outcome.")
    fault: str | None = Field(description="`agent`, `user`, `outage` or `none`.")
    quotations: dict[str, Quotation] = Field(description="By the id of the lesson that it proves.")


class ReflectionOut(BaseModel):
    id: str
    status: Status
    reason: Said
    waiting_for: Wait | None = Field(
        None, description="Set while it is queued and no LLM is configured, or the budget is spent."
    )
    run_id: str | None
    app: str
    outcome: str
    experiences: list[ExperienceOut]
    findings: list[Finding]
    diagnosis: Diagnosis | None = Field(
        None, description="For reviewers and the run's own key. It expires with the trace."
    )
    usage: Usage
    created_at: datetime
    finished_at: datetime | None


class ReflectionFilter(PageRequest):
    status: Annotated[Status, Folded] | None = None
    run_id: Name | None = None
