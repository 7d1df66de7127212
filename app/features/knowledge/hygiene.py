"""Merges equal lessons, finds look-alikes, and proposes lessons for the general layer."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from app.core.knowledge import admission, changes, gate, history, links, similarity
from app.core.knowledge.models import Item
from app.core.knowledge.schemas import ItemContent
from app.core.knowledge.similarity import Nearness
from app.core.workspaces.actor import Actor, background_actor
from app.features.knowledge import linking, look_alikes, merging, neighbours
from app.kit.database import properties
from app.kit.database.engine import Database
from app.kit.jobs.models import Job
from app.kit.messages import say
from app.kit.priority import yielding
from app.search.scope import ALL_STATUSES, Scope
from app.search.searcher import Searcher

ACTOR = "hygiene"
LESSONS_A_PASS = 1000
LEADERS_COMPARED = 5


class HygieneReport(BaseModel):
    checked: int = 0
    merged: int = 0
    conflicts: int = Field(0, description="All that wait: see GET /conflicts.")
    proposed: int = 0
    look_alike_groups: int = Field(0, description="All that wait: see GET /look-alikes.")


def scheduled(db: Database, searcher: Searcher, job: Job) -> None:
    run(db, searcher, job.workspace_id)


def run(db: Database, searcher: Searcher, workspace_id: int) -> HygieneReport:
    """Looks at the lessons that changed since the last pass, oldest change first."""
    cursor, report = f"hygiene_cursor:{workspace_id}", HygieneReport()
    with db.read() as session:
        mark = properties.get(session, cursor)
        since = datetime.fromisoformat(mark) if mark else datetime.fromtimestamp(0, UTC)
        changed = sa.select(Item).filter_by(
            workspace_id=workspace_id, kind="lesson", status="active"
        )
        lessons = session.scalars(
            changed.where(Item.updated_at > since).order_by(Item.updated_at).limit(LESSONS_A_PASS)
        ).all()
    for seen in yielding(lessons):
        with db.read() as session:
            actor = background_actor(session, workspace_id, ACTOR)
            # Among hundreds of copies, a lesson's neighbours may all be outside the first group.
            leaders = list(look_alikes.sizes(session, actor))[:LEADERS_COMPARED]
        scope = Scope(statuses=ALL_STATUSES)
        surveyed = neighbours.survey(
            searcher, actor, seen, scope, compare_advice=True, also=leaders
        )
        with db.write(workspace_id) as session:
            lesson = session.get_one(Item, seen.id)
            if lesson.status == "active" and lesson.fingerprint == seen.fingerprint:
                near = [
                    pair
                    for pair in neighbours.current(session, actor, "lesson", surveyed)
                    if pair[0] is not lesson
                ]
                _tidy(session, actor, lesson, near, report)
            properties.put(session, cursor, seen.updated_at.isoformat())
        report.checked += 1
    with db.read() as session:
        actor = background_actor(session, workspace_id, ACTOR)
        report.look_alike_groups = len(look_alikes.sizes(session, actor))
    report.conflicts = len(linking.conflicts(db, actor))
    return report


def _tidy(
    session: Session,
    actor: Actor,
    lesson: Item,
    near: list[tuple[Item, Nearness]],
    report: HygieneReport,
) -> None:
    alike = [x for x, n in near if similarity.look_alike(lesson, x, n)]
    for other, _ in near:
        is_free = links.between(lesson, other) in (None, "goes_with")
        are_on = lesson.status == other.status == "active"
        if is_free and are_on and other.fingerprint == lesson.fingerprint:
            keeper, copy = sorted((lesson, other), key=merging.worth_keeping)
            with changes.apply(session, actor, "merged") as change:
                merging.merge(change, keeper, copy)
            report.merged += 1

    unsettled = [
        other
        for other in alike
        if lesson.status == other.status == "active"
        and (other.domain, other.only_for) == (lesson.domain, lesson.only_for)
        and other.for_user == lesson.for_user
        and links.between(lesson, other) is None
        and not similarity.differ_in_a_name(lesson, other)
    ]
    if unsettled:
        look_alikes.join(session, actor, lesson, unsettled)
    _propose_for_all(session, actor, lesson, alike, report)


def _propose_for_all(
    session: Session,
    actor: Actor,
    lesson: Item,
    alike: list[Item],
    report: HygieneReport,
) -> None:
    confirmed = {
        x.domain
        for x in (lesson, *alike)
        if x.status == "active" and (x.reviewed or x.succeeded > x.failed)
    }
    # A general copy in any state, a rejected one too, means the question has been put.
    if all(x.domain for x in (lesson, *alike)) and len(confirmed) >= actor.rules.promote_at_domains:
        fields: dict[str, Any] = {name: getattr(lesson, name) for name in history.CONTENT} | {
            "domain": None,
            "run_id": lesson.run_id,
        }
        general = admission.draft(
            actor,
            ItemContent.model_construct(**fields),
            run_label=lesson.run_label,
            guards=lesson.guards,
            check=lesson.check,
            expires_at=lesson.expires_at,
            only_for=lesson.only_for,
            for_user=lesson.for_user,
            needs_hints=True,
        )
        why = say("Confirmed in {domains}", domains=", ".join(sorted(map(str, confirmed))))
        with changes.apply(session, actor, "learned", why) as change:
            admission.admit(change, general, [gate.reason("general")])
        report.proposed += 1
