"""The numbers that a workspace can change."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from app.kit.inputs import Folded, Input, InputWithNumbers, Name, Share, Structured

Fraction = Annotated[float, Field(ge=0, le=1), Share]
Days = Annotated[float, Field(ge=1, le=36_500)]


class Dimension(Input):
    """Something more that the evaluator checks."""

    name: Name
    description: str = Field("", max_length=500)


class Rules(InputWithNumbers):
    model_config = ConfigDict(
        extra="forbid", frozen=True, json_schema_extra={"examples": [{"shadow_mode": False}]}
    )

    clearable = frozenset({"daily_refine_budget"})

    shadow_mode: bool = False
    top_k: int = Field(3, ge=1, le=10)
    fact_token_budget: int = Field(2000, ge=0, le=30_000)
    max_examples: int = Field(5, ge=0, le=20)
    relevance_floor: Fraction = 0.4
    domain_confidence: Fraction = 0.7
    max_triggers: int = Field(16, ge=0, le=50)
    inject_at: Annotated[Literal["system", "last_message"], Folded] = "system"
    write_hints: bool = True
    selector: Annotated[Literal["off", "inline"], Folded] = "off"
    # Dify gives a knowledge query 5 seconds, and our app files give a retrieval 3.
    selector_seconds: float = Field(1.5, gt=0, le=60)

    reader_sample_rate: Fraction = 1
    reflect_above_steps: int = Field(8, ge=0, le=10_000)
    reflect_sample_rate: Fraction = 0.1
    max_lessons_per_run: int = Field(3, ge=1, le=10)
    trace_token_budget: int = Field(16_000, ge=500, le=50_000)
    daily_token_budget: int = Field(1_000_000, ge=0, le=10**12)

    review_all: bool = False
    trial_first: bool = False
    default_confidence: Fraction = 0.6
    review_above: Fraction = 0.8
    archive_below: Fraction = 0.3
    success_step: Fraction = 0.02
    failure_step: Fraction = 0.05
    domain_half_life_days: Days = 90
    general_half_life_days: Days = 365

    holdout_rate: Annotated[float, Field(ge=0, le=0.9), Share] = 0
    promote_at_domains: int = Field(3, ge=2, le=12)

    daily_refine_budget: int | None = Field(None, ge=0, le=10**12)
    pass_mark: int = Field(75, ge=0, le=100)
    max_revisions: int = Field(2, ge=0, le=5)
    evaluator_temperature: float = Field(0.1, ge=0, le=2)
    call_timeout_seconds: float = Field(30, gt=0, le=3600)
    request_timeout_seconds: float = Field(100, gt=0, le=3600)
    dimensions: Annotated[list[Dimension], Structured] = Field(default_factory=list, max_length=20)

    keep_text: Annotated[Literal["all", "reflected"], Folded] = "all"
    trace_retention_days: Days = 14
    case_retention_days: Days = 90
    log_retention_days: Days = 90

    @property
    def run_retention_days(self) -> float:
        """Text needs its run, so a longer time that was set for text holds for runs too."""
        is_set = "trace_retention_days" in self.model_fields_set
        return max(self.log_retention_days, self.trace_retention_days if is_set else 0)
