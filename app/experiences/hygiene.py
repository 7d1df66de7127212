"""Merges near-duplicates, finds contradictions, and proposes lessons for the general layer."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.orm import Session

from app.access.actor import Actor, background_actor
from app.access.models import Fact
from app.experiences import comparison, gate, history, linking, links, neighbours, writing
from app.experiences.models import Experience
from app.experiences.neighbours import Nearness
from app.experiences.schemas import ExperienceCreate
from app.jobs.models import Job
from app.retrieval.search import Scope
from app.runtime import Runtime

LESSONS_A_PASS = 1000


class HygieneReport(BaseModel):
    checked: int = 0
    merged: int = 0
    conflicts: int = 0
    proposed: int = 0


def scheduled(rt: Runtime, job: Job) -> None:
    run(rt, job.workspace_id)


def run(rt: Runtime, workspace_id: int) -> HygieneReport:
    """Looks at the lessons that changed since the last pass, oldest change first."""
    cursor, report = f"hygiene:{workspace_id}", HygieneReport()
    with rt.db.read() as session:
        mark = session.get(Fact, cursor)
        since = datetime.fromisoformat(mark.value) if mark else datetime.fromtimestamp(0, UTC)
        changed = sa.select(Experience).filter_by(
            workspace_id=workspace_id, kind="lesson", status="active"
        )
        lessons = session.scalars(
            changed.where(Experience.updated_at > since)
            .order_by(Experience.updated_at)
            .limit(LESSONS_A_PASS)
        ).all()
    for seen in lessons:
        with rt.db.read() as session:
            actor = background_actor(session, workspace_id, "hygiene")
        surveyed = neighbours.survey(
            rt, actor, seen, Scope(statuses=neighbours.ALL_STATUSES), compare_advice=True
        )
        with rt.db.write(workspace_id) as session:
            lesson = session.get_one(Experience, seen.id)
            if lesson.status == "active" and lesson.fingerprint == seen.fingerprint:
                near = [
                    pair
                    for pair in neighbours.current(session, actor, "lesson", surveyed)
                    if pair[0] is not lesson
                ]
                _tidy(session, actor, lesson, near, report)
            session.merge(Fact(name=cursor, value=seen.updated_at.isoformat()))
        report.checked += 1
    return report


def _tidy(
    session: Session,
    actor: Actor,
    lesson: Experience,
    near: list[tuple[Experience, Nearness]],
    report: HygieneReport,
) -> None:
    alike = [
        x for x, n in near if comparison.repeats(lesson, x, situation=n.situation, advice=n.advice)
    ]
    for other, nearness in near:
        if not (lesson.status == other.status == "active") or links.between(lesson, other) not in (
            None,
            "goes_with",
        ):
            continue
        if comparison.contradicts(lesson, other, situation=nearness.situation):
            older, newer = sorted((lesson, other), key=lambda x: x.id)
            with history.change(session, actor, newer, "linked", f"conflicts {older.id}"):
                links.join(newer, older, "conflicts", learned=True)
                gate.hold(newer, [gate.reason("conflict", older.id)], still_served=True)
            report.conflicts += 1
        elif other in alike and (other.domain, other.scene, other.parameters) == (
            lesson.domain,
            lesson.scene,
            lesson.parameters,
        ):
            keeper, copy = sorted(
                (lesson, other),
                key=lambda x: (x.verdict != "helps", not x.reviewed, -x.hit_count, x.id),
            )
            with history.change(session, actor, keeper, "merged", f"With {copy.id}"):
                linking.merge(session, actor, keeper, copy)
            report.merged += 1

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
        general = writing.draft(actor, ExperienceCreate.model_construct(**fields))
        writing.admit(
            session,
            actor,
            general,
            near,
            suspicions=["general"],
            why=f"Confirmed in {', '.join(sorted(map(str, confirmed)))}",
        )
        report.proposed += 1
