"""Imports every model, so that the metadata knows all tables."""

from app.core.knowledge import models as lessons
from app.core.knowledge import voices
from app.core.providers import models
from app.core.providers import models as providers
from app.core.record import (
    additions,
    cases,
    full_text,
    gateway_usage,
    observations,
    retrievals,
    sources,
    tombstones,
    usage,
    verdicts,
)
from app.core.record import models as runs
from app.core.workspaces import models as workspaces
from app.entry.console import sign_ins as console
from app.features.evaluation import models as replays
from app.features.insights import models as insights
from app.features.knowledge import look_alikes
from app.features.learning import models as reflection
from app.features.refinement import models as refinement
from app.kit.database import properties
from app.kit.database.columns import Base
from app.kit.jobs import models as jobs
from app.search import stored_vectors

MODULES = (
    properties,
    jobs,
    workspaces,
    providers,
    models,
    lessons,
    voices,
    runs,
    retrievals,
    verdicts,
    observations,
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
    replays,
    insights,
    console,
)
metadata = Base.metadata
