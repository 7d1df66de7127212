from datetime import date, datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field

from app.features.feedback.effect import Overall
from app.kit.inputs import Folded, Input, Name
from app.kit.messages import Said


def _share(part: float, whole: float) -> float | None:
    return round(part / whole, 4) if whole else None


class InsightsRequest(Input):
    days: int = Field(30, ge=1, le=366)
    period: Annotated[Literal["day", "week", "month"], Folded] = "week"
    app: Name | None = None


class Outcomes(BaseModel):
    runs: int = 0
    succeeded: int = 0
    failed: int = 0
    disliked: int = 0
    asked_again: int = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def success_rate(self) -> float | None:
        """Among the runs with an outcome."""
        return _share(self.succeeded, self.succeeded + self.failed)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def dislike_rate(self) -> float | None:
        return _share(self.disliked, self.runs)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def follow_up_rate(self) -> float | None:
        return _share(self.asked_again, self.runs)


class Cost(BaseModel):
    calls: int = 0
    tokens: int = 0
    seconds: float = 0


class InputTokens(BaseModel):
    """What the agents sent to their model through the gateway."""

    tokens: int = 0
    cached: int = Field(0, description="As the provider reported them.")
    added: int = Field(0, description="Our facts, lessons and examples. An estimate.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cached_share(self) -> float | None:
        return _share(self.cached, self.tokens)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def added_share(self) -> float | None:
        return _share(self.added, self.tokens)


class Figures(BaseModel):
    with_lessons: Outcomes = Field(default_factory=Outcomes)
    without_lessons: Outcomes = Field(default_factory=Outcomes)
    handed_in: int = Field(0, description="Runs sent for reflection.")
    reflected: int = 0
    repeat_mistakes: int = Field(0, description="Runs that taught what the store already knew.")
    retrieval: Cost = Field(default_factory=Cost, description="The user waits for these seconds.")
    reflection: Cost = Field(default_factory=Cost, description="In the background: nobody waits.")
    refinement: Cost = Field(default_factory=Cost, description="The user waits for these seconds.")
    suggestion: Cost = Field(default_factory=Cost)
    hints: Cost = Field(default_factory=Cost, description="Example questions that a model wrote.")
    selection: Cost = Field(default_factory=Cost, description="The selector's calls.")
    reading: Cost = Field(default_factory=Cost, description="The reader's calls.")
    comparison: Cost = Field(default_factory=Cost, description="Facts checked for conflicts.")
    trial: Cost = Field(default_factory=Cost, description="Trials and replays.")
    past_reading: Cost = Field(default_factory=Cost, description="The reader, on imports.")
    input: InputTokens = Field(default_factory=InputTokens)
    unrecorded: int = Field(0, description="Gateway calls that were answered and not stored.")
    answers_refined: int = 0
    answers_improved: int = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def reflected_share(self) -> float | None:
        return _share(
            self.reflected, max(self.handed_in, self.with_lessons.runs + self.without_lessons.runs)
        )

    @computed_field  # type: ignore[prop-decorator]
    @property
    def tokens(self) -> int:
        parts = (
            self.reflection,
            self.refinement,
            self.suggestion,
            self.hints,
            self.selection,
            self.trial,
            self.reading,
            self.past_reading,
            self.comparison,
        )
        return sum(part.tokens for part in parts)


class PeriodFigures(Figures):
    app: str | None
    start: date


class Unanswered(BaseModel):
    question: str = Field(description="The most typical of its wordings.")
    count: int = Field(description="The people who asked it and got no help.")
    human_reply: str | None = Field(
        None, exclude_if=lambda x: not x, description="A human agent's, in an imported log."
    )


class NextStep(BaseModel):
    action: Literal["pin", "enforce"] = Field(description="Set `pinned`, or `enforced`.")
    experience_id: str
    tokens: int = Field(description="About: for each call, or for each answer on its subject.")


class Mistake(BaseModel):
    model_config = ConfigDict(json_schema_serialization_defaults_required=True)

    title: str = Field(description="What went wrong or, for a fact, what is right.")
    people: int = Field(description="How many different people met it.")
    runs: int
    status: Literal["open", "unproven", "fixed", "came_back"] = Field(
        description="`unproven` has a fix that is on. `fixed` was seen followed, or passed its test."
    )
    why: Literal["not_served", "not_followed"] | None = Field(
        None, description="For one that came back: what became of the fix in its latest run."
    )
    next_step: NextStep | None = None
    fixed_at: datetime | None = None
    followed: int = Field(0, description="Live runs on its subject that followed the fix since.")
    missed: int = 0
    test: Literal["passed", "failed"] | None = Field(
        None, description="Since `fixed_at`, on the live model and prompt. Null is not known."
    )
    replay_id: str | None = Field(None, description="The replay that says so.")
    last_seen_at: datetime
    experiences: list[str] = Field(description="What was learned from it, live or waiting.")
    conversations: list[str] = Field(description="The ids of the latest twenty.")


class Measured(BaseModel):
    """From the holdout, over each lesson's whole experiment. Unlike the rates, this shows cause."""

    overall: Overall
    helps: int = 0
    harms: int = 0
    undecided: int = 0
    extra_successes: float = Field(
        0,
        description="Lift times conversations shown: overall if that has a verdict, or else lesson by lesson.",
    )


class Insights(BaseModel):
    headline: Said = Field(description="Whether the lessons help, or what is missing to tell.")
    summary: str
    learning_stopped: Said | None = Field(
        description="Why reflections wait or keep failing, if they do."
    )
    mistakes: list[Mistake] = Field(description="The ten that most people met.")
    total: Figures
    measured: Measured
    by_period: list[PeriodFigures]
    by_app_and_period: list[PeriodFigures]
    questions_without_a_lesson: list[Unanswered]
