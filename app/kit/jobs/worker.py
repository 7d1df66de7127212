"""Threads that take jobs from the queue and run them."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

import structlog
from sqlalchemy.exc import OperationalError

from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.settings import Settings

log = structlog.get_logger()

POLL_SECONDS = 0.5
MAX_WAIT_SECONDS = 300
MAX_CRASHES = 10
SHUTDOWN_GRACE_SECONDS = 5

Work = Callable[[Job], None]


@dataclass(frozen=True)
class Task:
    run: Work
    # Tells the job's owner that it crashed too often and won't be tried again.
    give_up: Work | None = None
    # Set for a task that the schedule starts in every workspace.
    every: timedelta | None = None
    # It removes or withdraws what is old, so it waits while the clock is in doubt.
    goes_by_date: bool = False
    # While it is not, its jobs stay in the queue.
    is_possible: Callable[[], bool] = lambda: True


class Worker:
    def __init__(self, db: Database, settings: Settings, tasks: Mapping[str, Task]) -> None:
        self._db = db
        self._settings = settings
        self._tasks = tasks
        self._stopping = threading.Event()
        self._watching = threading.Lock()
        self._running: dict[str, Job] = {}
        self._last_turn: dict[int, float] = {}
        loops = [self._work] * settings.workers + [self._renew_leases]
        self._threads = [threading.Thread(target=loop, daemon=True) for loop in loops]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Give running jobs a moment, then hand them back to the queue."""
        self._stopping.set()
        queue.work_arrived.set()
        deadline = time.monotonic() + SHUTDOWN_GRACE_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        for job in list(self._running.values()):
            with suppress(OperationalError):
                queue.release(self._db, job, seconds=0, crashes=job.crashes)

    def _lease_end(self) -> datetime:
        return now() + timedelta(seconds=self._settings.job_lease_seconds)

    def _work(self) -> None:
        while not self._stopping.is_set():
            try:
                if job := self._next_job():
                    self._run(job)
            except Exception:
                log.exception("queue_unreachable")
                self._stopping.wait(self._settings.retry_seconds)

    def _next_job(self) -> Job | None:
        """One idle thread watches the queue, and the others wait to take its place."""
        with self._watching:
            while not self._stopping.is_set():
                if job := self._claim():
                    return job
                if queue.work_arrived.wait(POLL_SECONDS) and not self._stopping.is_set():
                    queue.work_arrived.clear()
        return None

    def _claim(self) -> Job | None:
        kinds = [kind for kind, task in self._tasks.items() if task.is_possible()]
        # Workspaces take turns, so that one's backlog doesn't starve another's.
        waiting = queue.workspaces_with_work(self._db, kinds)
        for workspace_id in sorted(waiting, key=lambda id: self._last_turn.get(id, 0)):
            if job := queue.claim(self._db, workspace_id, kinds, self._lease_end()):
                self._last_turn[workspace_id] = time.monotonic()
                return job
        return None

    def _run(self, job: Job) -> None:
        task, db = self._tasks[job.kind], self._db
        backoff = min(self._settings.retry_seconds * 2 ** min(job.postponed, 16), MAX_WAIT_SECONDS)
        lease = str(job.lease)
        self._running[lease] = job
        try:
            if job.crashes < MAX_CRASHES:
                task.run(job)
            elif task.give_up:
                task.give_up(job)
            with db.write(None) as session:
                queue.finish(session, job)
        except queue.LeaseLost:
            pass
        except queue.Postpone as postpone:
            # Only crashes in a row count, or a job of many turns would add up unrelated ones.
            queue.release(db, job, seconds=postpone.seconds or backoff, crashes=0)
        except queue.NextTurn:
            queue.release(db, job, seconds=0, crashes=0, has_advanced=True)
            queue.work_arrived.set()
        except CancelledError:
            pass  # Shutdown cut its LLM call off, and has handed the job back.
        except Exception as error:
            log.exception("job_crashed", kind=job.kind, job=job.id)
            is_at_fault = not isinstance(error, OperationalError)
            queue.release(db, job, seconds=backoff, crashes=job.crashes + is_at_fault)
        finally:
            del self._running[lease]

    def _renew_leases(self) -> None:
        while not self._stopping.wait(self._settings.job_lease_seconds / 3):
            if leases := list(self._running):
                with suppress(OperationalError):
                    queue.renew(self._db, leases, self._lease_end())
