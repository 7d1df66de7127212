"""Every kind of background job, the parts that it gets, and how often the schedule starts it."""

from dataclasses import replace
from datetime import timedelta
from functools import partial

from app.adapters.llm.errors import LlmUnavailable
from app.adapters.notifier import Notifier
from app.entry.dify import sync
from app.entry.otlp import service as otlp
from app.entry.wiring.runtime import Runtime
from app.features.evaluation import trials
from app.features.evaluation.replay_job import ReplayRunner
from app.features.insights import suggesting
from app.features.insights.digest import Teller
from app.features.knowledge import decay, hygiene
from app.features.knowledge.comparing import Comparer
from app.features.learning import hints, intake, listening, past, reactions
from app.features.learning.hints import HintWriter
from app.features.learning.instructions import InstructionChecker
from app.features.learning.reflector import Reflector
from app.features.record import expiry
from app.features.watching.watcher import Watcher
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.jobs.worker import Task, Work

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)


def tasks_for(rt: Runtime) -> dict[str, Task]:
    replayer = ReplayRunner(rt.db, rt.retriever, rt.llms, rt.settings.retry_seconds)
    reflector = Reflector(rt.db, rt.searcher, rt.llms)
    watcher = Watcher(rt.db, rt.searcher, rt.llms)

    def has_model() -> bool:
        return bool(rt.llms)

    def on_whole_record(work: Work) -> Work:
        """For a job that looks for gateway runs, which may have been answered a moment ago."""

        def run(job: Job) -> None:
            rt.pending_calls.record(job.workspace_id)
            work(job)

        return run

    tasks = {
        "read": Task(partial(listening.listen, rt.db, rt.llms)),
        "read_opening": Task(partial(listening.listen, rt.db, rt.llms)),
        "watch": Task(watcher.watch),
        "watch_answer": Task(watcher.watch_answer),
        "reflect": Task(reflector.run, give_up=reflector.give_up, is_possible=has_model),
        past.KIND: Task(partial(past.learn, rt.db, rt.llms), is_possible=has_model),
        "compare": Task(Comparer(rt.db, rt.searcher, rt.llms).run, every=HOUR),
        "instructions": Task(on_whole_record(InstructionChecker(rt.db, rt.llms).run), every=MINUTE),
        "replay": Task(replayer.run, give_up=replayer.give_up),
        "first_trial": Task(partial(trials.start_first, rt.db)),
        "hints": Task(HintWriter(rt.db, rt.llms).run, every=HOUR),
        "teach": Task(partial(hints.teach, rt.db)),
        "lapse": Task(
            lambda job: decay.hold_expired(rt.db, job.workspace_id),
            every=5 * MINUTE,
            goes_by_date=True,
        ),
        "assemble": Task(on_whole_record(partial(otlp.assemble, rt.db, rt.settings))),
        "close_run": Task(on_whole_record(partial(intake.close_abandoned, rt.db))),
        "reconsider": Task(partial(reactions.reconsider, rt.db)),
        "dify_sync": Task(on_whole_record(partial(sync.scheduled, rt.db)), every=5 * MINUTE),
        "decay": Task(partial(decay.scheduled, rt.db), every=DAY, goes_by_date=True),
        "hygiene": Task(partial(hygiene.scheduled, rt.db, rt.searcher), every=6 * HOUR),
        "suggest": Task(partial(suggesting.scheduled, rt.db, rt.searcher, rt.llms), every=DAY),
        "expire": Task(partial(expiry.expire, rt.db), every=HOUR, goes_by_date=True),
    }
    if url := rt.settings.notify_url:
        teller = Teller(
            rt.db,
            rt.searcher,
            rt.llms,
            Notifier(url),
            rt.settings.notify_language,
            rt.settings.public_url,
        )
        tasks["notify"] = Task(teller.run, every=15 * MINUTE)
    return {
        kind: replace(task, run=_waiting_for_the_model(task.run)) for kind, task in tasks.items()
    }


def _waiting_for_the_model(work: Work) -> Work:
    """A job whose model is away, or whose budget is spent, is tried again later."""

    def run(job: Job) -> None:
        try:
            work(job)
        except LlmUnavailable as error:
            raise queue.Postpone(error.retry_after) from None

    return run
