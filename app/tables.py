"""Imports every model, so that the metadata knows all tables."""

from app.access import models as access
from app.console import models as console
from app.db import Base
from app.dify import models as dify
from app.experiences import models as experiences
from app.feedback import models as feedback
from app.insights import models as insights
from app.jobs import models as jobs
from app.providers import usage
from app.refinement import models as refinement
from app.reflection import models as reflection
from app.retrieval import models as retrieval
from app.tracing import models as tracing

MODULES = (
    access,
    console,
    insights,
    refinement,
    dify,
    tracing,
    experiences,
    feedback,
    jobs,
    reflection,
    retrieval,
    usage,
)
metadata = Base.metadata
