"""The numbers that a workspace can change."""

from typing import Annotated

from pydantic import ConfigDict, Field

from app.inputs import Input, Share

Fraction = Annotated[float, Field(ge=0, le=1), Share]
Days = Annotated[float, Field(ge=1, le=36_500)]


class Rules(Input):
    model_config = ConfigDict(
        extra="forbid", frozen=True, json_schema_extra={"examples": [{"shadow_mode": False}]}
    )

    shadow_mode: bool = False
    top_k: int = Field(3, ge=1, le=10)
    relevance_floor: Fraction = 0.4
    domain_confidence: Fraction = 0.7
    max_triggers: int = Field(16, ge=0, le=50)

    reflect_above_steps: int = Field(8, ge=0, le=10_000)
    reflect_sample_rate: Fraction = 0.1
    max_lessons_per_run: int = Field(3, ge=1, le=10)
    trace_token_budget: int = Field(4000, ge=500, le=50_000)
    daily_token_budget: int = Field(1_000_000, ge=0, le=10**12)

    default_confidence: Fraction = 0.6
    review_above: Fraction = 0.8
    archive_below: Fraction = 0.3
    success_step: Fraction = 0.02
    failure_step: Fraction = 0.05
    domain_half_life_days: Days = 90
    general_half_life_days: Days = 365

    trace_retention_days: Days = 14
    log_retention_days: Days = 90
