"""The hints that a model gives a lesson: questions that it writes, and the selector's verdicts."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import sqlalchemy as sa
import structlog
from pydantic import BaseModel
from sqlalchemy.orm import Session

from app.adapters.llm.errors import LlmRefused, UnreadableReply
from app.core.knowledge import changes, gate, repository, triggers
from app.core.knowledge.models import Item, TriggerKind
from app.core.providers.asking import Llm, Prompt
from app.core.providers.budget import Purpose
from app.core.providers.llms import Llms
from app.core.record.retrievals import Judgement, Retrieval, ToJudge
from app.core.workspaces.actor import Actor, background_actor
from app.features.serving.selector import CERTAIN
from app.kit import personal
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.messages import say
from app.kit.prompting import Prompts
from app.kit.redaction import redact
from app.kit.text import fold, is_chinese, simplified
from app.kit.words import names_and_values, says_something

log = structlog.get_logger()

_prompts = Prompts(__file__)

LESSONS_A_TURN = 5
MAX_OF_EACH = 4
YIELD_SECONDS = 5

Hints = list[tuple[str, TriggerKind]]


def usable(text: str, conversation: Iterable[str] = ()) -> str | None:
    """The hint, unless it says nothing, gives orders, or keeps a name or number from the conversation."""
    hint, said = triggers.as_trigger(redact(text)), "\n".join(conversation)
    is_personal = _repeats_a_name(hint, said) or _repeats_a_name(said, hint)
    return hint if says_something(hint) and not (is_personal or gate.gives_orders(hint)) else None


def _repeats_a_name(text: str, other: str) -> bool:
    folded = simplified(fold(text))
    names = {*names_and_values(other), *personal.values_in([other]), *re.findall(r"\d{2,}", other)}
    return any(fold(name) in folded for name in names)


class _Written(BaseModel):
    english: list[object] | None
    chinese: list[object] | None = None
    near_misses: list[object] | None = None

    def hints(self) -> Hints:
        lists: list[tuple[list[object] | None, TriggerKind]] = [
            (self.chinese, "written"),
            (self.english, "written"),
            (self.near_misses, "counter"),
        ]
        return [
            (hint, kind)
            for texts, kind in lists
            for text in (texts or [])[:MAX_OF_EACH]
            if isinstance(text, str) and (hint := usable(text))
        ]


def _next_lesson(session: Session, actor: Actor) -> Item | None:
    if not (actor.rules.write_hints and actor.rules.max_triggers):
        return None
    waiting = sa.select(Item).where(
        Item.workspace_id == actor.workspace_id,
        Item.needs_hints == sa.true(),
        ~Item.confidential,
        Item.status.in_(("active", "pending")),
    )
    # Newest first, so that a lesson just typed does not wait behind an import.
    return session.scalar(waiting.order_by(Item.id.desc()).limit(1))


@dataclass(frozen=True)
class HintWriter:
    db: Database
    llms: Llms

    def run(self, job: Job) -> None:
        """One job works through all of a workspace's lessons, a few at a time."""
        if not self.llms:
            return None
        for _ in range(LESSONS_A_TURN):
            # Under the lock, so that a lesson written just now finds this job or queues another.
            with self.db.write(job.workspace_id) as session:
                actor = background_actor(session, job.workspace_id, "hints")
                if (lesson := _next_lesson(session, actor)) is None:
                    return queue.finish(session, job)
                if queue.is_due(session, job.workspace_id, "reflect"):
                    raise queue.Postpone(YIELD_SECONDS)
            self._keep(actor, lesson, self._ask(actor, lesson))
        raise queue.Postpone(0.01)

    def _ask(self, actor: Actor, lesson: Item) -> Hints:
        """Empty if the model can't do it: one lesson must not hold up the others."""
        system = _prompts.render("write.md", chinese=is_chinese(lesson.problem))
        fields = {"when": lesson.problem, "mistake": lesson.wrong_action, "do": lesson.right_action}
        given = {name: text for name, text in fields.items() if text}
        prompt = Prompt(system, given, temperature=0.5, tries=2)
        try:
            return Llm(self.llms, actor, lesson.id).ask(Purpose.HINTS, prompt, _Written).hints()
        except (UnreadableReply, LlmRefused) as error:
            log.warning("hints_not_written", lesson=lesson.id, cause=type(error).__name__)
            return []

    def _keep(self, actor: Actor, seen: Item, hints: Hints) -> None:
        with self.db.write(actor.workspace_id) as session:
            lesson = session.get_one(Item, seen.id)
            if lesson.problem != seen.problem:
                return  # It was edited or erased while the model was writing.
            lesson.needs_hints = False
            with changes.routine(session, actor, lesson, "trigger", say("Written by the model")):
                for text, kind in hints:
                    triggers.add(lesson, text, kind, cap=actor.rules.max_triggers, generated=True)


def teach(db: Database, job: Job) -> None:
    with db.write(job.workspace_id) as session:
        queue.finish(session, job)
        actor = background_actor(session, job.workspace_id, "selector")
        # The run, or an earlier turn, may have been erased since.
        if (retrieval := session.get(Retrieval, job.subject)) and (case := retrieval.to_judge):
            retrieval.to_judge = None
            if case["judgement"]:
                _add_hints(session, actor, retrieval.run_id, case, case["judgement"])


def _active(session: Session, actor: Actor, case: ToJudge) -> list[Item]:
    """The lessons in question that are still served, the best first."""
    query = repository.in_workspace(actor).filter_by(status="active")
    lessons = session.scalars(query.where(Item.id.in_(case["scores"])))
    return sorted(lessons, key=lambda lesson: -case["scores"][lesson.id])


def _add_hints(
    session: Session, actor: Actor, run_id: str, case: ToJudge, judgement: Judgement
) -> None:
    said = [text for message in case["conversation"] for text in message.values()]
    if not (question := usable(judgement["question"], said)):
        return
    for lesson in _active(session, actor, case):
        score, applies = case["scores"][lesson.id], lesson.id in judgement["apply"]
        # Where the scorer was right anyway, a hint would only take another's place.
        if score < CERTAIN if applies else score >= actor.rules.relevance_floor:
            kind: TriggerKind = "learned" if applies else "counter"
            with changes.routine(
                session, actor, lesson, "trigger", say("The selector"), run_id=run_id
            ):
                cap = actor.rules.max_triggers
                triggers.add(lesson, question, kind, cap=cap, run_id=run_id, generated=True)
