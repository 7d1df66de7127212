"""The job that has a model write example questions for lessons that people wrote."""

import json
from dataclasses import dataclass

import sqlalchemy as sa
import structlog
from sqlalchemy.orm import Session

from app.adapters.llm.client import Llm
from app.adapters.llm.errors import LlmRefused, LlmUnavailable
from app.adapters.llm.replies import UnreadableReply, object_with
from app.core.lessons import changes, triggers
from app.core.lessons.models import Lesson, TriggerKind
from app.core.runs import usage
from app.core.workspaces.actor import Actor, background_actor
from app.features.hints import checks
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.messages import say
from app.kit.prompting import Prompts
from app.kit.text import is_chinese

log = structlog.get_logger()
_prompts = Prompts(__file__)

ACTOR = "hints"
LESSONS_A_TURN = 5
MAX_OF_EACH = 4
MAX_ATTEMPTS = 2
YIELD_SECONDS = 5
_KINDS: dict[str, TriggerKind] = {
    "chinese": "written",
    "english": "written",
    "near_misses": "counter",
}

Hints = list[tuple[str, TriggerKind]]


def _next_lesson(session: Session, actor: Actor) -> Lesson | None:
    if not (actor.rules.write_hints and actor.rules.max_triggers):
        return None
    waiting = sa.select(Lesson).where(
        Lesson.workspace_id == actor.workspace_id,
        Lesson.needs_hints == sa.true(),
        Lesson.status.in_(("active", "pending")),
    )
    # Newest first, so that a lesson just typed does not wait behind an import.
    return session.scalar(waiting.order_by(Lesson.id.desc()).limit(1))


@dataclass(frozen=True)
class HintWriter:
    db: Database
    llm: Llm | None
    timeout_seconds: float

    def run(self, job: Job) -> None:
        """One job works through all of a workspace's lessons, a few at a time."""
        if self.llm is None:
            return None
        for _ in range(LESSONS_A_TURN):
            # Under the lock, so that a lesson written just now finds this job or queues another.
            with self.db.write(job.workspace_id) as session:
                actor = background_actor(session, job.workspace_id, ACTOR)
                if (lesson := _next_lesson(session, actor)) is None:
                    return queue.finish(session, job)
                if usage.is_spare_budget_spent(session, actor):
                    raise queue.Postpone(usage.BUDGET_RECHECK_SECONDS)
                if queue.is_due(session, job.workspace_id, "reflect"):
                    raise queue.Postpone(YIELD_SECONDS)
            self._keep(actor, lesson, self._ask(self.llm, actor, lesson))
        raise queue.Postpone(0.01)

    def _ask(self, llm: Llm, actor: Actor, lesson: Lesson) -> Hints:
        """Empty if the model can't do it: one lesson must not hold up the others."""
        system = _prompts.render("write.md", chinese=is_chinese(lesson.problem))
        fields = {"when": lesson.problem, "mistake": lesson.wrong_action, "do": lesson.right_action}
        user = json.dumps({name: text for name, text in fields.items() if text}, ensure_ascii=False)
        for attempt in range(MAX_ATTEMPTS):
            try:
                reply = llm.complete(
                    system,
                    user,
                    temperature=0.5 + 0.3 * attempt,
                    as_json=True,
                    seconds=self.timeout_seconds,
                )
                usage.meter(self.db, actor, "hints", lesson.id, reply)
                return _read(reply.text, user)
            except (UnreadableReply, LlmRefused) as error:
                log.warning("hints_not_written", lesson=lesson.id, cause=type(error).__name__)
            except LlmUnavailable as error:
                raise queue.Postpone(error.retry_after) from None
        return []

    def _keep(self, actor: Actor, seen: Lesson, hints: Hints) -> None:
        with self.db.write(actor.workspace_id) as session:
            lesson = session.get_one(Lesson, seen.id)
            if lesson.problem != seen.problem:
                return  # It was edited or erased while the model was writing.
            lesson.needs_hints = False
            with changes.routine(session, actor, lesson, "trigger", say("Written by the model")):
                for text, kind in hints:
                    triggers.add(lesson, text, kind, cap=actor.rules.max_triggers, generated=True)


def _read(reply: str, quoted: str) -> Hints:
    found = object_with("english", reply, quoted=quoted)
    lists = {name: found.get(name) or [] for name in _KINDS}
    if not all(isinstance(texts, list) for texts in lists.values()):
        raise UnreadableReply("The model's hints are not lists.")
    return [
        (hint, _KINDS[name])
        for name, texts in lists.items()
        for text in texts[:MAX_OF_EACH]
        if isinstance(text, str) and (hint := checks.usable(text))
    ]
