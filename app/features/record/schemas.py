from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from app.core.knowledge.replies import ExampleOut, ExperienceOut, FactOut
from app.core.record.retrievals import Decision
from app.core.record.verdicts import Source
from app.core.traces.trace import Role
from app.kit.inputs import AnyOutcome, Beginning, Deadline, Name, Outcome
from app.kit.messages import Said
from app.kit.paging import PageRequest


class ConversationFilter(PageRequest):
    q: Name | None = Field(None, description="Words that must all be in it, in any of its turns.")
    app: Name | None = None
    user: Name | None = Field(None, description="As the app sent it.")
    outcome: AnyOutcome | None = None
    since: Beginning | None = Field(None, description="A date alone is its start, in UTC.")
    until: Deadline | None = Field(None, description="A date alone is its end, in UTC.")


class ConversationSummary(BaseModel):
    id: str
    conversation_id: str | None = Field(description="The caller's id, if it gave one.")
    app: str
    outcome: Outcome = Field(description="`failure` if any of its runs failed.")
    question: str | None = Field(description="Its first, shortened. Null once the text is gone.")
    run_count: int
    created_at: datetime
    updated_at: datetime


class MessageOut(BaseModel):
    role: Role
    content: str = Field(description="For a tool, what it returned.")
    tool: str | None = None
    arguments: str | None = None
    error: bool = False


class AttemptOut(BaseModel):
    text: str = Field(description="Its answer or calls. Empty for the one that was delivered.")
    broke: list[str] = Field(description="The ids of the enforced items that it broke.")
    unchecked: str | None = Field(description="Why the evaluator gave no verdict on it.")
    delivered: bool


class CallOut(BaseModel, from_attributes=True):
    id: str
    way_in: str
    app: str
    model: str | None
    protocol: str | None = Field(description="In the gateway: `chat`, `responses` or `messages`.")
    outcome: str = Field(description="As its caller reported it.")
    attempts: list[AttemptOut] | None = Field(
        exclude_if=lambda attempts: not attempts,
        description="The model's replies, if one broke an enforced item or could not be checked.",
    )
    created_at: datetime


class ServedOut(BaseModel):
    id: str
    retrieval_id: str
    score: float
    decision: Decision
    version: int | None = Field(description="The one that it had. Null if it was purged or erased.")
    problem: str | None
    right_action: str | None


class VerdictOut(BaseModel):
    source: Source
    app: str
    outcome: Outcome
    comment: Said | None = None
    adopted: list[str] | None = None
    irrelevant: list[str] = []
    bearing: dict[str, Any] = Field({}, description="Reflection's word on each lesson served.")
    withdrawn: bool = Field(description="Its source took back what it had said.")
    created_at: datetime


class ReflectionSummary(BaseModel, from_attributes=True):
    id: str
    status: str
    reason: Said


class RunSummary(BaseModel):
    id: str
    run_id: str = Field(description="The caller's id, or else ours.")
    conversation_id: str = Field(description="Ours.")
    app: str
    domain: str | None
    outcome: Outcome = Field(description="By its verdicts or, without one, as it was reported.")
    question: str | None = Field(description="Shortened. Null once the text is gone.")
    created_at: datetime


class RunOut(RunSummary):
    answer: str | None
    messages: list[MessageOut] = Field(
        description="Each once: a system prompt stands in the first run that had it."
    )
    calls: list[CallOut]
    served: list[ServedOut]
    facts: list[FactOut] = Field(description="Those that it was served, as they were then.")
    guards: list[FactOut] = Field(
        description="Lessons that it had for its tools' sake, or from an earlier turn."
    )
    examples: list[ExampleOut]
    removed: int = Field(
        description="How many more of those three have since been purged or erased."
    )
    withheld: list[ServedOut] = Field(description="Chosen, but kept out of the prompt.")
    missed: list[str] = Field(description="The ids of the items that it was seen to go against.")
    verdicts: list[VerdictOut] = Field(description="Oldest first.")
    reflections: list[ReflectionSummary]
    learned: list[ExperienceOut] = Field(description="What it taught, or gave evidence for.")


class ConversationOut(ConversationSummary):
    runs: list[RunOut]
