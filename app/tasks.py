"""Every kind of background job, and how often the schedule starts it."""

from datetime import timedelta

from app.dify import sync
from app.experiences import decay, hygiene
from app.insights import suggesting
from app.jobs import expiry
from app.jobs.worker import Task
from app.reflection import intake
from app.reflection import job as reflection
from app.runtime import Runtime
from app.tracing import service as tracing


def tasks_for(rt: Runtime) -> dict[str, Task]:
    tasks = {
        "assemble": Task(tracing.assemble),
        "reconsider": Task(intake.reconsider),
        "dify_sync": Task(sync.scheduled, every=timedelta(minutes=5)),
        "decay": Task(decay.scheduled, every=timedelta(days=1)),
        "hygiene": Task(hygiene.scheduled, every=timedelta(hours=6)),
        "suggest": Task(suggesting.scheduled, every=timedelta(days=1)),
        "expire": Task(expiry.expire, every=timedelta(hours=1)),
    }
    # Without an LLM these jobs stay in the queue, for a start that has one.
    if rt.llm("reflector"):
        tasks["reflect"] = Task(reflection.run, give_up=reflection.give_up)
    return tasks
