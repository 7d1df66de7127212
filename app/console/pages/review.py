from typing import Annotated, Literal

from fastapi import Query, Request, Response

from app.console.rendering import go_to, page
from app.console.routing import Form, console_router
from app.experiences import editing, linking, repository, scene_proposals
from app.experiences.models import Experience
from app.experiences.schemas import LinkCreate, ReviewDecision
from app.inputs import Input, Name, Names
from app.paging import PageRequest, newest_first
from app.reflection import service as reflections
from app.web.routing import Reviewer, Rt

router = console_router()


class Bulk(Input):
    decision: Literal["approve", "reject"]
    ids: Names | None = None


class SceneChoice(Input):
    name: Name
    accept: bool


@router.get("/review")
def queue(
    request: Request, rt: Rt, actor: Reviewer, wanted: Annotated[PageRequest, Query()]
) -> Response:
    wanted.limit = 20
    with rt.db.read() as session:
        lessons, cursor = newest_first(
            session, repository.in_workspace(actor).filter_by(in_review=True), Experience.id, wanted
        )
        opponents = {lesson.id: repository.opponents(session, lesson) for lesson in lessons}
        traces = reflections.traces_of(
            session, actor, [lesson.reflection_id or lesson.run_id for lesson in lessons]
        )
    scenes = scene_proposals.listed(rt.db, actor)
    return page(
        request,
        "review",
        lessons=lessons,
        cursor=cursor,
        opponents=opponents,
        traces=traces,
        scenes=scenes,
    )


@router.post("/review")
def decide(rt: Rt, actor: Reviewer, form: Form) -> Response:
    bulk = Bulk.model_validate(form)
    for id in bulk.ids or ():
        editing.review(rt, actor, id, ReviewDecision(decision=bulk.decision))
    return go_to("/review", bulk.decision if bulk.ids else "nothing")


@router.post("/review/scenes")
def decide_on_scene(rt: Rt, actor: Reviewer, form: Form) -> Response:
    choice = SceneChoice.model_validate(form)
    scene_proposals.decide(rt.db, actor, choice.name, accept=choice.accept)
    return go_to("/review", "saved")


@router.post("/review/{id}")
def approve_with_edits(rt: Rt, actor: Reviewer, id: str, form: Form) -> Response:
    editing.review(rt, actor, id, ReviewDecision.model_validate(form | {"decision": "approve"}))
    return go_to("/review", "approve")


@router.post("/review/{id}/supersede")
def supersede(rt: Rt, actor: Reviewer, id: str, form: Form) -> Response:
    linking.link(rt, actor, id, LinkCreate.model_validate(form | {"kind": "supersedes"}))
    return go_to("/review", "approve")
