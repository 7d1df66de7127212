"""Imports every model, so that the metadata knows all tables."""

from app.core.lessons import models as lessons
from app.core.lessons import voices
from app.core.providers import models as providers
from app.core.providers import owners
from app.core.runs import (
    additions,
    cases,
    full_text,
    gateway_usage,
    retrievals,
    sources,
    tombstones,
    usage,
    verdicts,
)
from app.core.runs import models as runs
from app.core.workspaces import models as workspaces
from app.entry.console import models as console
from app.features.curation import look_alikes
from app.features.insights import models as insights
from app.features.refinement import models as refinement
from app.features.reflection import models as reflection
from app.features.trials import models as trials
from app.kit.database import facts
from app.kit.database.columns import Base
from app.kit.jobs import models as jobs
from app.search import stored_vectors

MODULES = (
    facts,
    jobs,
    workspaces,
    providers,
    owners,
    lessons,
    voices,
    runs,
    retrievals,
    verdicts,
    sources,
    tombstones,
    full_text,
    usage,
    gateway_usage,
    additions,
    stored_vectors,
    reflection,
    refinement,
    look_alikes,
    cases,
    trials,
    insights,
    console,
)
metadata = Base.metadata
