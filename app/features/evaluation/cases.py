"""The cases of a workspace, and which of them are its test suite."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Annotated, Any, ClassVar

import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session, lazyload, load_only

from app.core.knowledge import audience, repository
from app.core.knowledge.audience import Audience
from app.core.knowledge.models import Item
from app.core.knowledge.schemas import Domain, Note, Text
from app.core.knowledge.steps import NO_PROMPT, SystemPrompt
from app.core.record.cases import Case
from app.core.traces import budget
from app.core.traces.conversation import Messages, offered_tools
from app.core.traces.trace import Step, Trace, numbered
from app.core.workspaces.actor import Actor
from app.features.evaluation.judging import describe
from app.features.evaluation.models import IS_LIVE, CaseResult, Replay
from app.features.evaluation.schemas import Moment, MomentKind
from app.features.learning.asking import without_lessons
from app.features.serving.situations import as_query
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.errors import Invalid, NotFound
from app.kit.inputs import Input, Name, example
from app.kit.paging import Page, PageRequest, newest_first

IDS_AT_ONCE = 1000
WITHOUT_TEXT = load_only(Case.kept, Case.lesson_ids, Case.app, Case.domain)


class CaseCreate(Input):
    model_config = example(
        messages=[{"role": "user", "content": "How long does a refund take?"}],
        expected="Five working days.",
    )

    messages: Annotated[
        Messages, Field(description="If they end in an answer, that is the mistake.")
    ]
    expected: Text | None = None
    what_went_wrong: Note | None = None
    tools: Any = Field(None, description="The tools on offer.")
    app: Name | None = Field(None, description="It also gets what is only for this app.")
    domain: Domain | None = None


class CaseUpdate(Input):
    """A case that a person has changed is kept, unless `kept` says otherwise."""

    model_config = example(expected="Five working days.")
    clearable: ClassVar = frozenset({"expected"})

    expected: Text | None = None
    kept: bool = True


class CaseOut(BaseModel):
    id: str
    run_id: str | None
    app: str | None
    domain: str | None
    request: str
    messages: list[dict[str, Any]] = Field(description="The moment, without the mistake.")
    mistake: str | None = Field(description="The step that the agent took then.")
    what_went_wrong: str | None
    expected: str | None
    experiences: list[str] = Field(description="What was learned from it.")
    kept: bool = Field(description="A person made or kept it, so it does not expire.")
    replayed: bool = Field(
        description="False while nobody has vouched for it, or once it is outdated."
    )
    created_at: datetime


def as_moment(case: Case, kind: MomentKind = "case") -> Moment:
    trace = Trace.from_json(case.moment)
    return Moment(
        kind=kind,
        request=as_query(trace.question),
        recorded=describe(trace.steps[-1]) or None,
        what_went_wrong=case.what_went_wrong or None,
        expected=case.expected,
        trace=case.moment,
        app=case.app,
        domain=case.domain,
        at=case.created_at,
    )


def learned_from(session: Session, cases: Sequence[Case]) -> dict[str, Item]:
    ids = list({id for case in cases for id in case.lesson_ids})
    batches = (ids[at : at + IDS_AT_ONCE] for at in range(0, len(ids), IDS_AT_ONCE))
    items = sa.select(Item).options(lazyload("*"))
    return {x.id: x for some in batches for x in session.scalars(items.where(Item.id.in_(some)))}


def in_suite(session: Session, cases: Sequence[Case]) -> list[Case]:
    """A test is replayed while its item is served. A mere claim must not fail a team's build."""
    items, at = learned_from(session, cases), now()

    def counts(case: Case) -> bool:
        taught = [items[id] for id in case.lesson_ids if id in items]
        if not taught:
            return case.kept
        if any(item.confidential for item in taught):
            # Its account of what went wrong quotes the user.
            return False
        prompt = (
            SystemPrompt.of(Trace.from_json(case.moment).steps)
            if any(x.step for x in taught)
            else NO_PROMPT
        )
        asker = Audience.recorded(case.app, case.domain, prompt=prompt)
        return any(audience.holds(x, asker, at, partial(session.get, Item)) for x in taught)

    return list(filter(counts, cases))


def of_workspace(actor: Actor) -> sa.Select[Case]:
    return sa.select(Case).filter_by(workspace_id=actor.workspace_id)


def _described(session: Session, cases: Sequence[Case]) -> list[CaseOut]:
    replayed, described = set(in_suite(session, cases)), []
    for case in cases:
        moment, steps = as_moment(case), case.moment["steps"][:-1]
        plain = ("id", "app", "domain", "expected", "kept", "created_at")
        derived = {
            "run_id": case.run_label,
            "request": moment.request,
            "messages": [
                {"role": x["role"], "content": x["text"]}
                | ({"tool": x["tool"], "arguments": x["arguments"]} if x["tool"] else {})
                for x in steps
            ],
            "mistake": moment.recorded,
            "what_went_wrong": moment.what_went_wrong,
            "experiences": case.lesson_ids,
            "replayed": case in replayed,
        }
        described.append(
            CaseOut.model_validate({name: getattr(case, name) for name in plain} | derived)
        )
    return described


def page_of(db: Database, actor: Actor, wanted: PageRequest) -> Page[CaseOut]:
    with db.read() as session:
        cases, cursor = newest_first(session, of_workspace(actor), Case.id, wanted)
        return Page(items=_described(session, cases), next_cursor=cursor)


def _require_a_check(case: Case) -> None:
    if not (case.expected or as_moment(case).recorded):
        raise Invalid(
            "A case needs the expected answer, or a wrong one at the end of its messages.",
            "Give it a value.",
            field="expected",
        )


def create(db: Database, actor: Actor, request: CaseCreate) -> CaseOut:
    given = request.messages.root
    steps = (
        [Step("user", given)]
        if isinstance(given, str) and given.lstrip()[:1] not in "[{"
        else request.messages.dialogue()
    )
    trace = replace(numbered(steps, 0), offered=offered_tools(request.tools)).redacted()
    if not trace.question:
        raise Invalid("No message in it is the user's.", "Add their question.", field="messages")
    trace = budget.fit(without_lessons(trace), actor.rules.trace_token_budget)
    if trace.steps[-1].role != "assistant":
        trace = trace.followed_by("assistant", "")
    case = Case(
        workspace_id=actor.workspace_id,
        moment=trace.to_json(),
        what_went_wrong=request.what_went_wrong or "",
        kept=True,
        **request.model_dump(include={"expected", "app", "domain"}),
    )
    _require_a_check(case)
    with db.write(actor.workspace_id) as session:
        session.add(case)
        session.flush()
        return _described(session, [case])[0]


def _find(session: Session, actor: Actor, id: str) -> Case:
    if (case := session.scalar(of_workspace(actor).filter_by(id=id))) is None:
        raise NotFound("There is no such case.", "List them with GET /cases.", field="id")
    return case


def get(db: Database, actor: Actor, id: str) -> CaseOut:
    with db.read() as session:
        return _described(session, [_find(session, actor, id)])[0]


def update(db: Database, actor: Actor, id: str, request: CaseUpdate) -> CaseOut:
    with db.write(actor.workspace_id) as session:
        case = _find(session, actor, id)
        case.kept = request.kept
        if "expected" in request.model_fields_set and request.expected != case.expected:
            _outdate(session, CaseResult.case_id == id)
            case.expected = request.expected
        _require_a_check(case)
        return _described(session, [case])[0]


def _outdate(session: Session, *which: sa.ColumnElement[bool]) -> None:
    session.execute(sa.update(CaseResult).where(*which).values(is_outdated=True))


def delete(db: Database, actor: Actor, id: str) -> None:
    """Removing a test that has not passed must not leave its item looking fixed by the others."""
    live = sa.select(CaseResult.result).filter_by(case_id=id).join(Replay).where(IS_LIVE)
    with db.write(actor.workspace_id) as session:
        case = _find(session, actor, id)
        has_passed = session.scalar(live.order_by(Replay.id.desc()).limit(1)) == "passed"
        for item_id in [] if has_passed or not in_suite(session, [case]) else case.lesson_ids:
            others = of_workspace(actor).where(repository.mentions(Case.lesson_ids, item_id))
            are_theirs = CaseResult.case_id.in_(others.with_only_columns(Case.id))
            _outdate(session, are_theirs, CaseResult.result == "passed")
        session.delete(case)
