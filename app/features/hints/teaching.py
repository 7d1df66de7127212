"""The job that turns the selector's verdict on one retrieval into hints."""

from sqlalchemy.orm import Session

from app.core.lessons import changes, repository, triggers
from app.core.lessons.models import Item, TriggerKind
from app.core.runs.retrievals import Judgement, Retrieval, ToJudge
from app.core.workspaces.actor import Actor, background_actor
from app.features.hints import checks
from app.features.serving.selector import CERTAIN
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.messages import say

ACTOR = "selector"


def teach(db: Database, job: Job) -> None:
    with db.write(job.workspace_id) as session:
        queue.finish(session, job)
        actor = background_actor(session, job.workspace_id, ACTOR)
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
    if not (question := checks.usable(judgement["question"], said)):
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
