"""Tries a question. No retrieval is logged, so it disturbs no count and no experiment."""

from dataclasses import replace
from typing import Any

from fastapi import Request, Response

from app.core.knowledge.schemas import TriggerCreate
from app.core.workspaces.actor import Actor
from app.entry.console.addresses import PageInReply
from app.entry.console.forms import Form, Submission
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, SlowCallsDep, WriterDep
from app.features.api.routing import Reviewer
from app.features.knowledge import editing
from app.features.refinement.endpoints import RefinerDep
from app.features.refinement.schemas import RefineRequest
from app.features.serving.endpoints import RetrieverDep
from app.features.serving.schemas import RetrieveRequest
from app.features.serving.service import Retriever
from app.kit.words import says_something

router = console_router()

PASSED_OVER = 8
_FIELDS = (
    "query",
    "app",
    "asked",
    "answered",
    "tools",
    "tool_call",
    "domain",
    "user",
    "draft",
    "context",
)


def _values(form: Submission) -> dict[str, str]:
    return {name: str(form.typed.get(name, "")) for name in _FIELDS}


def _as_request(values: dict[str, str]) -> dict[str, Any]:
    """Each side of the turn before has a field of its own, so nobody has to guess who spoke."""
    turn = {"user": values["asked"], "assistant": values["answered"]}
    return values | {"messages": [{"role": x, "content": turn[x]} for x in turn if turn[x].strip()]}


def _tried(
    request: Request, retriever: Retriever, actor: Actor, form: Submission, **more: Any
) -> Response:
    values = _values(form)
    wanted = RetrieveRequest.model_validate(_as_request(values))
    search, found = retriever.preview(replace(actor, name=values["app"] or actor.name), wanted)
    asked, rest = search.situation.request, [x for x in found.considered if x.decision != "served"]
    lessons = {match.item.id: match.item for match in found.lessons}
    return PageInReply(
        request,
        values=values,
        asked=asked,
        can_teach=says_something(asked),
        known=[*found.examples, *found.facts],
        chosen=found.lessons,
        guards=[item for item in found.given_guards if item.id not in lessons],
        # Those that a rule kept out come before those that merely fit badly.
        rest=sorted(rest, key=lambda m: (m.decision == "not_relevant", -m.score))[:PASSED_OVER],
        prompt=found.block(asked, list(lessons.values())),
        degraded=dict.fromkeys(search.degraded),
        **more,
    )


@router.get("/knowledge/try")
def try_page(request: Request) -> Response:
    return page(request, "trying")


@router.post("/knowledge/try")
def try_question(
    request: Request, retriever: RetrieverDep, actor: Reviewer, form: Form
) -> Response:
    return _tried(request, retriever, actor, form)


@router.post("/knowledge/try/mark/{id}")
def mark(
    request: Request,
    db: DatabaseDep,
    retriever: RetrieverDep,
    writer: WriterDep,
    actor: Reviewer,
    id: str,
    form: Form,
) -> Response:
    editing.add_trigger(db, writer, actor, id, TriggerCreate.model_validate(form.typed))
    return _tried(request, retriever, actor, form, marked=id)


@router.post("/knowledge/try/refine")
async def try_refinement(
    request: Request, refiner: RefinerDep, actor: Reviewer, slow: SlowCallsDep, form: Form
) -> Response:
    asked = RefineRequest.model_validate(_as_request(values := _values(form)) | {"mode": "full"})
    refined = await slow.run(lambda: refiner.refine(actor, asked, rehearsal=True))
    return PageInReply(request, values=values, refined=refined)
