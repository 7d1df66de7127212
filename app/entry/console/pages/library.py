from typing import Annotated

import sqlalchemy as sa
from fastapi import Query, Request, Response

from app.core.lessons import admission, repository
from app.core.lessons.models import Lesson
from app.core.lessons.schemas import ExperienceCreate, ExperienceFilter, Kind
from app.entry.console import labels
from app.entry.console.addresses import go_to
from app.entry.console.forms import Form
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, LlmsDep, SearcherDep, WriterDep
from app.features.api.routing import Reviewer
from app.features.curation import reading, writing
from app.kit.errors import Conflict
from app.kit.messages import say
from app.kit.paging import PageRequest, newest_first

router = console_router()


@router.get("/library")
def library(
    request: Request, db: DatabaseDep, actor: Reviewer, wanted: Annotated[ExperienceFilter, Query()]
) -> Response:
    found = reading.page_of(db, repository.filtered(actor, wanted), wanted)
    kinds = repository.in_workspace(actor).with_only_columns(Lesson.kind, sa.func.count())
    with db.read() as session:
        others = session.execute(kinds.where(Lesson.kind != wanted.kind).group_by(Lesson.kind))
        return page(request, "library", found=found, wanted=wanted, others=dict(others.all()))


@router.get("/library/new")
def new_lesson(
    request: Request, llms: LlmsDep, actor: Reviewer, question: str = "", kind: Kind = "lesson"
) -> Response:
    return page(
        request,
        "new_lesson",
        gets_hints=bool(llms) and actor.rules.write_hints,
        lesson={
            "kind": kind,
            "source_query": question,
            "scene": "other",
            "confidence": actor.rules.default_confidence,
        },
    )


@router.post("/library/new")
def write_lesson(
    request: Request,
    db: DatabaseDep,
    searcher: SearcherDep,
    writer: WriterDep,
    actor: Reviewer,
    form: Form,
) -> Response:
    wanted = ExperienceCreate.model_validate(form)
    draft = admission.draft_of(actor, wanted)
    lesson, is_new = writing.create(db, searcher, writer, actor, draft)
    if not is_new:
        raise Conflict(
            say(
                "Nothing was saved: lesson {id} says exactly that. Its status: {status}.",
                id=lesson.id,
                status=say(labels.STATUSES[lesson.status]),
            ),
            "Open it to edit or approve it.",
            field="right_action",
        )
    done = "masked" if wanted.masked_in(lesson) else "saved"
    return go_to(request, f"/lessons/{lesson.id}", done)


@router.get("/library/bin")
def deleted_lessons(
    request: Request, db: DatabaseDep, actor: Reviewer, wanted: Annotated[PageRequest, Query()]
) -> Response:
    with db.read() as session:
        lessons, cursor = newest_first(session, repository.in_bin(actor), Lesson.id, wanted)
    return page(request, "bin", lessons=lessons, cursor=cursor)
