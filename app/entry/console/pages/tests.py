"""The tests that mistakes have left, and their results."""

from typing import Annotated

from fastapi import Query, Request, Response

from app.core.knowledge import repository
from app.core.knowledge.models import Item
from app.entry.console.addresses import go_back, go_to
from app.entry.console.forms import Form, as_shown
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, LlmsDep
from app.features.api.routing import Reviewer
from app.features.evaluation import cases, replays
from app.features.evaluation.cases import CaseCreate, CaseUpdate
from app.features.evaluation.schemas import ReplayRequest
from app.kit.errors import Invalid
from app.kit.inputs import is_blank
from app.kit.paging import PageRequest, count

router = console_router()

RESULTS_LISTED, TESTS_A_PAGE, SPARE_LISTED = 5, 50, 200


@router.get("/tests")
def tests(
    request: Request, db: DatabaseDep, actor: Reviewer, wanted: Annotated[PageRequest, Query()]
) -> Response:
    wanted.limit = 20
    results = replays.page_of(db, actor, PageRequest(cursor=None, limit=RESULTS_LISTED)).items
    with db.read() as session:
        total, asked = count(session, cases.of_workspace(actor)), len(replays.suite(session, actor))
    found = cases.page_of(db, actor, wanted)
    return page(request, "tests", found=found, total=total, asked=asked, results=results)


@router.get("/tests/start")
def start_page(request: Request, db: DatabaseDep, llms: LlmsDep, actor: Reviewer) -> Response:
    estimate = replays.estimate(db, llms, actor, ReplayRequest.model_validate({}))
    return page(request, "start_tests", estimate=estimate)


@router.post("/tests/start")
def start(
    request: Request, db: DatabaseDep, llms: LlmsDep, actor: Reviewer, form: Form
) -> Response:
    replay = replays.start(db, llms, actor, ReplayRequest.model_validate(form.typed))
    return go_to(request, f"/tests/results/{replay.id}")


@router.get("/tests/results/{id}")
def results(
    request: Request,
    db: DatabaseDep,
    actor: Reviewer,
    id: str,
    cursor: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> Response:
    end = cursor + TESTS_A_PAGE
    replay = replays.get(db, actor, id, worst_first=slice(cursor, end))
    finished = [case for case in replay.cases if case.result]
    not_needed = replay.not_needed[:SPARE_LISTED]
    named = {*not_needed, *(id for x in finished if x.result == "failed" for id in x.served)}
    with db.read() as session:
        items = session.scalars(repository.in_workspace(actor).where(Item.id.in_(named))).all()
    return page(
        request,
        "results",
        replay=replay,
        cases=finished,
        not_needed=not_needed,
        items={item.id: item for item in items},
        cursor=end if end < replay.done else None,
    )


@router.post("/tests/results/{id}/cancel")
def cancel(request: Request, db: DatabaseDep, actor: Reviewer, id: str) -> Response:
    replays.cancel(db, actor, id)
    return go_back(request)


@router.post("/tests")
def add(request: Request, db: DatabaseDep, actor: Reviewer, form: Form) -> Response:
    if is_blank(question := form.typed.get("question")):
        raise Invalid("It is missing or empty.", "Give it a value.", field="question")
    asked = {"messages": [{"role": "user", "content": question}]}
    cases.create(db, actor, CaseCreate.model_validate(form.typed | asked))
    return go_to(request, "/tests", "test_added")


@router.post("/tests/{id}")
def edit(request: Request, db: DatabaseDep, actor: Reviewer, id: str, form: Form) -> Response:
    changes = form.changes_to({"expected": as_shown(cases.get(db, actor, id).expected)})
    cases.update(db, actor, id, CaseUpdate.model_validate(changes))
    return go_back(request, "saved")


@router.post("/tests/{id}/delete")
def delete(request: Request, db: DatabaseDep, actor: Reviewer, id: str) -> Response:
    cases.delete(db, actor, id)
    return go_back(request, "test_deleted")
