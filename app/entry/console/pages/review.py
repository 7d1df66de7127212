from typing import Annotated, Literal

from fastapi import Query, Request, Response

from app.core.lessons import replacing, repository
from app.core.lessons.schemas import Edits, LinkCreate, ReviewDecision
from app.entry.console import notices
from app.entry.console.addresses import go_to
from app.entry.console.forms import Form
from app.entry.console.pages.lesson import typed_edits
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, WriterDep
from app.features.api.routing import Reviewer
from app.features.curation import editing, linking, look_alikes, reading, scene_proposals
from app.features.reflection import old_merges
from app.features.reflection import service as reflections
from app.features.reflection.traces import traces_of
from app.features.trials import service as trials
from app.kit.errors import Conflict, NotFound
from app.kit.inputs import Input, Name, Names
from app.kit.paging import PageRequest

router = console_router()

_DONE = {"approve": "active", "reject": "rejected"}


class Bulk(Input):
    decision: Literal["approve", "reject"]
    # Each as `id.version`.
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
        lessons, cursor = reading.waiting(session, actor, wanted)
        opponents = {lesson.id: repository.opponents(session, lesson) for lesson in lessons}
        replaced = {lesson.id: replacing.unreviewed(session, lesson) for lesson in lessons}
        traces = traces_of(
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
        replaced=replaced,
        traces=traces,
        quotations=quotations,
        trials=tried,
        groups=look_alikes.listed(db, actor),
        merges=old_merges.listed(db, actor)[: wanted.limit],
        scenes=scenes,
    )


@router.post("/review")
def decide_on_ticked(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, form: Form
) -> Response:
    bulk, done, missed = Bulk.model_validate(form), [], {}
    for id, version in notices.pairs(",".join(bulk.ids or ())).items():
        decision = ReviewDecision.model_validate(
            {"decision": bulk.decision, "version": version, "note": form.get("note")}
        )
        try:
            editing.review(db, writer, actor, id, decision)
            done.append(id)
        except (NotFound, Conflict) as problem:
            missed[id] = "gone" if isinstance(problem, NotFound) else "changed"
    notice = _DONE[bulk.decision] if done else "none_done" if missed else "nothing"
    return notices.report(request, notice, done, missed=missed)


@router.post("/review/scenes")
def decide_on_scene(request: Request, db: DatabaseDep, actor: Reviewer, form: Form) -> Response:
    choice = SceneChoice.model_validate(form)
    scene_proposals.decide(db, actor, choice.name, accept=choice.accept)
    return go_to(request, "/review", "scene_added" if choice.accept else "dismissed")


@router.post("/review/look-alikes/{id}")
def decide_on_group(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    choice = form.get("choice")
    decision = look_alikes.GroupDecision.model_validate(
        {
            "decision": "keep" if choice == "keep" else "merge",
            "ids": form.get("ids", []) if choice == "ticked" else None,
        }
    )
    ids = look_alikes.decide(db, writer, actor, id, decision)
    return notices.report(request, "kept" if choice == "keep" else "merged", ids)


@router.post("/review/merges/{id}")
def decide_on_merge(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    decision = old_merges.MergeDecision.model_validate(form)
    old_merges.decide(db, writer, actor, id, decision)
    return go_to(request, "/review", "unmerged" if decision.decision == "undo" else "merged")


@router.post("/review/{id}")
def decide(
    request: Request,
    db: DatabaseDep,
    writer: WriterDep,
    actor: Reviewer,
    id: str,
    form: Form,
    next: str = "",
) -> Response:
    """`next` is the lesson below it in the queue, where the page opens again."""
    if other_id := form.pop("instead_of", None):
        link = LinkCreate(kind="supersedes", other_id=other_id)
        linking.link(db, writer, actor, id, link, typed_edits(db, actor, id, form, Edits))
        return notices.report(request, "retired", [id, link.other_id], at=f"card-{next}")
    if form.get("decision") == "keep_both":
        form |= {"decision": "approve", "keep_both": True}
    decision = typed_edits(db, actor, id, form, ReviewDecision)
    is_masked = decision.masked_in(editing.review(db, writer, actor, id, decision))
    done = "masked" if is_masked else _DONE[decision.decision]
    return notices.report(request, done, [id], at=f"card-{next}")
