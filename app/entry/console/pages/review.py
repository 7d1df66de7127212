from typing import Annotated, Literal

from fastapi import Query, Request, Response

from app.core.lessons import repository
from app.core.lessons.models import Lesson
from app.core.lessons.schemas import LinkCreate, ReviewDecision
from app.entry.console.rendering import go_to, page
from app.entry.console.routing import Form, console_router
from app.features.api.dependencies import DatabaseDep, WriterDep
from app.features.api.routing import Reviewer
from app.features.curation import editing, linking, look_alikes, scene_proposals
from app.features.reflection import old_merges
from app.features.reflection import service as reflections
from app.features.trials import service as trials
from app.kit.inputs import Input, Name, Names
from app.kit.paging import PageRequest, newest_first

router = console_router()


class Bulk(Input):
    decision: Literal["approve", "reject"]
    ids: Names | None = None


class SceneChoice(Input):
    name: Name
    accept: bool


@router.get("/review")
def queue(
    request: Request, db: DatabaseDep, actor: Reviewer, wanted: Annotated[PageRequest, Query()]
) -> Response:
    wanted.limit = 20
    with db.read() as session:
        lessons, cursor = newest_first(
            session, repository.in_workspace(actor).filter_by(in_review=True), Lesson.id, wanted
        )
        opponents = {lesson.id: repository.opponents(session, lesson) for lesson in lessons}
        traces = reflections.traces_of(
            session, actor, [lesson.reflection_id or lesson.run_id for lesson in lessons]
        )
        quotations = reflections.quotations_for(session, lessons)
        tried = trials.latest(session, lessons)
    scenes = scene_proposals.listed(db, actor)
    return page(
        request,
        "review",
        lessons=lessons,
        cursor=cursor,
        opponents=opponents,
        traces=traces,
        quotations=quotations,
        trials=tried,
        groups=look_alikes.listed(db, actor),
        merges=old_merges.listed(db, actor)[: wanted.limit],
        scenes=scenes,
    )


@router.post("/review")
def decide(db: DatabaseDep, writer: WriterDep, actor: Reviewer, form: Form) -> Response:
    bulk = Bulk.model_validate(form)
    for id in bulk.ids or ():
        editing.review(db, writer, actor, id, ReviewDecision(decision=bulk.decision))
    return go_to("/review", bulk.decision if bulk.ids else "nothing")


@router.post("/review/scenes")
def decide_on_scene(db: DatabaseDep, actor: Reviewer, form: Form) -> Response:
    choice = SceneChoice.model_validate(form)
    scene_proposals.decide(db, actor, choice.name, accept=choice.accept)
    return go_to("/review", "saved")


@router.post("/review/look-alikes/{id}")
def decide_on_group(
    db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    choice = form.get("choice")
    decision = look_alikes.GroupDecision.model_validate(
        {
            "decision": "keep" if choice == "keep" else "merge",
            "ids": form.get("ids", []) if choice == "ticked" else None,
        }
    )
    look_alikes.decide(db, writer, actor, id, decision)
    return go_to("/review", "kept" if choice == "keep" else "merged")


@router.post("/review/merges/{id}")
def decide_on_merge(
    db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    decision = old_merges.MergeDecision.model_validate(form)
    old_merges.decide(db, writer, actor, id, decision)
    return go_to("/review", "unmerged" if decision.decision == "undo" else "merged")


@router.post("/review/{id}")
def approve_with_edits(
    db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    editing.review(
        db, writer, actor, id, ReviewDecision.model_validate(form | {"decision": "approve"})
    )
    return go_to("/review", "approve")


@router.post("/review/{id}/supersede")
def supersede(db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form) -> Response:
    linking.link(db, writer, actor, id, LinkCreate.model_validate(form | {"kind": "supersedes"}))
    return go_to("/review", "approve")
