"""Tries a question. No retrieval is logged, so it disturbs no count and no experiment."""

import re
from typing import Any

from fastapi import Request, Response

from app.core.lessons.prompt import prompt_block, whole_block
from app.core.lessons.schemas import TriggerCreate
from app.core.runs.addresses import Address
from app.core.workspaces.actor import Actor
from app.entry.console.forms import Form
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, SlowCallsDep, WriterDep
from app.features.api.routing import Reviewer
from app.features.curation import editing
from app.features.refinement.endpoints import RefinerDep
from app.features.refinement.schemas import RefineRequest
from app.features.serving.endpoints import RetrieverDep
from app.features.serving.schemas import RetrieveRequest
from app.features.serving.service import Retriever
from app.kit.words import says_something

router = console_router()

PASSED_OVER = 8
_SPEAKER = re.compile(
    r"\s*(?:(agent|assistant|ai|助手|客服)|user|customer|用户|客户)\s*[:：]", re.I
)


def _with_messages(form: dict[str, Any]) -> dict[str, Any]:
    """The earlier turns are typed one a line. A line is the user's unless it names the agent."""
    messages = []
    for line in filter(str.strip, str(form.get("earlier", "")).splitlines()):
        speaker = _SPEAKER.match(line)
        role = "assistant" if speaker and speaker[1] else "user"
        messages.append({"role": role, "content": line[speaker.end() if speaker else 0 :].strip()})
    return form | {"messages": messages}


def _tried(
    request: Request, retriever: Retriever, actor: Actor, form: dict[str, Any], **extra: Any
) -> Response:
    wanted = RetrieveRequest.model_validate(_with_messages(form))
    search, found = retriever.preview(actor, wanted)
    rest = (match for match in found.considered if match.decision != "served")
    asked, known = (
        search.situation.request,
        retriever.knowledge(search, Address(domain=wanted.domain), found.chosen),
    )
    lessons = prompt_block(asked, [match.lesson for match in found.chosen])
    return page(
        request,
        "playground",
        form=form,
        asked=asked,
        can_teach=says_something(asked),
        chosen=found.chosen,
        # Those that a rule kept out come before those that merely fit badly.
        rest=sorted(rest, key=lambda m: (m.decision == "not_relevant", -m.score))[:PASSED_OVER],
        prompt=whole_block(known.facts, lessons, known.examples),
        degraded=dict.fromkeys(search.degraded),
        **extra,
    )


@router.get("/playground")
def playground(request: Request) -> Response:
    return page(request, "playground", form={})


@router.post("/playground")
def try_question(
    request: Request, retriever: RetrieverDep, actor: Reviewer, form: Form
) -> Response:
    return _tried(request, retriever, actor, form)


@router.post("/playground/mark/{id}")
def mark(
    request: Request,
    db: DatabaseDep,
    retriever: RetrieverDep,
    writer: WriterDep,
    actor: Reviewer,
    id: str,
    form: Form,
) -> Response:
    editing.add_trigger(db, writer, actor, id, TriggerCreate.model_validate(form))
    return _tried(request, retriever, actor, form, marked=True)


@router.post("/playground/refine")
async def try_refinement(
    request: Request, refiner: RefinerDep, actor: Reviewer, slow: SlowCallsDep, form: Form
) -> Response:
    asked = RefineRequest.model_validate(_with_messages(form) | {"mode": "full"})
    refined = await slow.run(lambda: refiner.refine(actor, asked, rehearsal=True))
    return page(request, "playground", form=form, refined=refined)
