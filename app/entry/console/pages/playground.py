"""Tries a question. Nothing is logged, so it disturbs no count and no experiment."""

from typing import Any

from fastapi import Request, Response

from app.core.lessons.prompt import prompt_block
from app.core.lessons.schemas import TriggerCreate
from app.core.workspaces.actor import Actor
from app.entry.console.rendering import page
from app.entry.console.routing import Form, console_router
from app.features.api.dependencies import DatabaseDep, SearcherDep, SlowCallsDep, WriterDep
from app.features.api.routing import Reviewer
from app.features.curation import editing
from app.features.refinement.endpoints import RefinerDep
from app.features.refinement.schemas import RefineRequest
from app.features.serving import service as retrieval
from app.features.serving.schemas import RetrieveRequest
from app.kit.redaction import redact
from app.search.scope import Scope
from app.search.searcher import Searcher

router = console_router()


def _tried(
    request: Request, searcher: Searcher, actor: Actor, form: dict[str, Any], **extra: Any
) -> Response:
    asked = RetrieveRequest.model_validate(form)
    search = searcher.search(actor, redact(asked.query))
    chosen, considered = retrieval.find(search, Scope(), asked.domain)
    rest = sorted(
        (match for match in considered if match.decision != "served"),
        key=lambda match: -match.relevance.score,
    )
    prompt = prompt_block(asked.query, [match.lesson for match in chosen])
    return page(
        request,
        "playground",
        form=form,
        chosen=chosen,
        rest=rest[:6],
        prompt=prompt,
        degraded=search.degraded,
        **extra,
    )


@router.get("/playground")
def playground(request: Request) -> Response:
    return page(request, "playground", form={})


@router.post("/playground")
def try_question(request: Request, searcher: SearcherDep, actor: Reviewer, form: Form) -> Response:
    return _tried(request, searcher, actor, form)


@router.post("/playground/mark/{id}")
def mark(
    request: Request,
    db: DatabaseDep,
    searcher: SearcherDep,
    writer: WriterDep,
    actor: Reviewer,
    id: str,
    form: Form,
) -> Response:
    editing.add_trigger(
        db, writer, actor, id, TriggerCreate.model_validate(form | {"text": form.get("query")})
    )
    return _tried(request, searcher, actor, form, marked=True)


@router.post("/playground/refine")
async def try_refinement(
    request: Request, refiner: RefinerDep, actor: Reviewer, slow: SlowCallsDep, form: Form
) -> Response:
    asked = RefineRequest.model_validate(form | {"mode": "full"})
    refined = await slow.run(lambda: refiner.refine(actor, asked))
    return page(request, "playground", form=form, refined=refined)
