"""One item takes another's place."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons import gate, history, links
from app.core.lessons.models import Lesson
from app.core.workspaces.actor import Actor
from app.kit.messages import say


def retire(session: Session, actor: Actor, older: Lesson, newer: Lesson) -> None:
    why = say("{link} {lesson}", link=say("superseded_by"), lesson=newer.id)
    with history.change(session, actor, older, "linked", why):
        links.join(newer, older, "supersedes")
        # Rejected, so that reflection does not bring it back.
        gate.settle(older, "rejected")


def reaches_as_far(newer: Lesson, older: Lesson) -> bool:
    """Whether the newer is served wherever the older is, so that nobody is left with neither."""
    if newer.for_user not in (None, older.for_user):
        return False
    return newer.only_for in (None, older.only_for) and newer.domain == older.domain


def _same_question(session: Session, example: Lesson) -> list[Lesson]:
    """The served examples that have its question, and that it can stand in for."""
    if example.kind != "example" or example.status != "active":
        return []
    same = sa.select(Lesson).filter_by(
        workspace_id=example.workspace_id, question_key=history.question_key(example)
    )
    others = session.scalars(same.where(Lesson.id != example.id))
    return [x for x in others if x.status == "active" and reaches_as_far(example, x)]


def retire_older_answers(
    session: Session, actor: Actor, example: Lesson, *, is_newest: bool = True
) -> list[Lesson]:
    """One that has just come into service is the newest answer, whenever it was written."""
    retired = [x for x in _same_question(session, example) if is_newest or x.id < example.id]
    for older in retired:
        retire(session, actor, older, example)
    return retired


def unreviewed(session: Session, newer: Lesson) -> list[Lesson]:
    """Those that it has replaced, of which no reviewer has taken note yet."""
    ids = (x["other_id"] for x in newer.review_reasons if x["code"] == "replaced")
    found = (session.get(Lesson, id) for id in ids)
    return [x for x in found if x and links.between(newer, x) == "supersedes"]


def put_back(session: Session, actor: Actor, refused: Lesson, replaced: list[Lesson]) -> None:
    for older in replaced:
        if older.status == "rejected":
            why = say("Its replacement was refused")
            with history.change(session, actor, older, "restored", why):
                links.part(refused, older)
                gate.settle(older, "active")
