"""Tries a question. Nothing is logged, so it disturbs no count and no experiment."""

from typing import Any

from fastapi import Request, Response

from app.access.actor import Actor
from app.console.rendering import page
from app.console.routing import Form, console_router
from app.experiences import editing
from app.experiences.schemas import TriggerCreate
from app.refinement import service as refinement
from app.refinement.schemas import RefineRequest
from app.retrieval import service as retrieval
from app.retrieval.prompt import prompt_block
from app.retrieval.schemas import RetrieveRequest
from app.retrieval.search import Scope, Search
from app.runtime import Runtime
from app.traces.redaction import redact
from app.web.routing import Reviewer, Rt, Slow

router = console_router()


def _tried(
    request: Request, rt: Runtime, actor: Actor, form: dict[str, Any], **extra: Any
) -> Response:
    asked = RetrieveRequest.model_validate(form)
    search = Search(rt, actor, redact(asked.query))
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
def try_question(request: Request, rt: Rt, actor: Reviewer, form: Form) -> Response:
    return _tried(request, rt, actor, form)


@router.post("/playground/mark/{id}")
def mark(request: Request, rt: Rt, actor: Reviewer, id: str, form: Form) -> Response:
    editing.add_trigger(
        rt, actor, id, TriggerCreate.model_validate(form | {"text": form.get("query")})
    )
    return _tried(request, rt, actor, form, marked=True)


@router.post("/playground/refine")
async def try_refinement(
    request: Request, rt: Rt, actor: Reviewer, slow: Slow, form: Form
) -> Response:
    asked = RefineRequest.model_validate(form | {"mode": "full"})
    refined = await slow.run(lambda: refinement.refine(rt, actor, asked))
    return page(request, "playground", form=form, refined=refined)
