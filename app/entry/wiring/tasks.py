"""Every kind of background job, the parts that it gets, and how often the schedule starts it."""

from datetime import timedelta
from functools import partial

from app.adapters.notifier import Notifier
from app.entry.dify import sync
from app.entry.otlp import service as otlp
from app.entry.wiring.runtime import Runtime
from app.features.curation import decay, hygiene, lapsing
from app.features.curation.comparing import Comparer
from app.features.feedback.reader import Reader
from app.features.hearing import listening, past
from app.features.hints import teaching
from app.features.hints.writing import HintWriter
from app.features.insights import suggesting
from app.features.insights.digest import Teller
from app.features.reflection import intake
from app.features.reflection.job import Reflector
from app.features.retention import expiry
from app.features.trials import service as trials
from app.features.trials.job import TrialRunner
from app.features.trials.replay_job import ReplayRunner
from app.kit.jobs.models import Job
from app.kit.jobs.worker import Task, Work

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)


def tasks_for(rt: Runtime) -> dict[str, Task]:
    patience = rt.settings.llm_timeout_seconds
    runner = TrialRunner(rt.db, rt.retriever, rt.llms, patience)
    replayer = ReplayRunner(rt.db, rt.retriever, rt.llms, patience, rt.settings.retry_seconds)

    # Each job asks for its model anew, since the operator may change that at any time.
    def reader() -> Reader | None:
        llm = rt.llms.get("reader")
        return Reader(rt.db, llm, patience) if llm else None

    def reflector() -> Reflector:
        return Reflector(rt.db, rt.searcher, rt.llms["reflector"], patience, reader())

    def learn_from_past(job: Job) -> None:
        past.learn(rt.db, Reader(rt.db, rt.llms["reader"], patience), job)

    def compare(job: Job) -> None:
        Comparer(rt.db, rt.searcher, rt.llms.get("reflector"), patience).run(job)

    def write_hints(job: Job) -> None:
        HintWriter(rt.db, rt.llms.get("reflector"), patience).run(job)

    def on_whole_record(work: Work) -> Work:
        """For a job that looks for gateway runs, which may have been answered a moment ago."""

        def run(job: Job) -> None:
            rt.pending_calls.record(job.workspace_id)
            work(job)

        return run

    tasks = {
        "read": Task(lambda job: listening.listen(rt.db, reader(), job)),
        "reflect": Task(
            lambda job: reflector().run(job),
            give_up=lambda job: reflector().give_up(job),
            is_possible=lambda: bool(rt.llms),
        ),
        past.KIND: Task(learn_from_past, is_possible=lambda: bool(rt.llms)),
        "compare": Task(compare, every=HOUR),
        "trial": Task(runner.run, give_up=runner.give_up),
        "replay": Task(replayer.run, give_up=replayer.give_up),
        "first_trial": Task(partial(trials.start_first, rt.db)),
        "hints": Task(write_hints, every=HOUR),
        "teach": Task(partial(teaching.teach, rt.db, rt.retriever.selector, patience)),
        "lapse": Task(partial(lapsing.scheduled, rt.db), every=5 * MINUTE, goes_by_date=True),
        "assemble": Task(on_whole_record(partial(otlp.assemble, rt.db, rt.settings))),
        "close_run": Task(on_whole_record(partial(intake.close_abandoned, rt.db))),
        "reconsider": Task(partial(intake.reconsider, rt.db)),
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
    return tasks
