"""A reviewer says what was right in a run. What they say is approved."""

import time
from dataclasses import dataclass
from typing import Self

import sqlalchemy as sa
from pydantic import BaseModel, Field, model_validator
from sqlalchemy.orm import Session

from app.core.knowledge import admission, changes, gate, history, repository, steps
from app.core.knowledge.history import ChangeSet
from app.core.knowledge.models import Item, StoredStep
from app.core.knowledge.replies import ExperienceWritten
from app.core.knowledge.schemas import MAX_FIELD_CHARS, ExperienceCreate, Note, Text, WrittenInput
from app.core.knowledge.triggers import as_trigger
from app.core.providers.asking import Llm
from app.core.providers.llms import Llms
from app.core.record import addresses, cases, messages, record, transcripts
from app.core.record.cases import Case
from app.core.record.models import Run
from app.core.record.verdicts import StoredVerdict, Verdict
from app.core.traces.trace import Step, Trace, numbered
from app.core.workspaces.actor import Actor
from app.features.feedback import service as feedback
from app.features.knowledge import editing, items
from app.features.learning import examples, reactions, workflows
from app.features.learning import service as reflections
from app.features.learning.asking import without_lessons
from app.features.learning.schemas import ReflectionOut
from app.kit.database.engine import Database
from app.kit.errors import Conflict, Invalid
from app.kit.inputs import example
from app.kit.messages import say
from app.search.writer import IndexWriter

# The gateway stores a run just after its reply.
STORED_WITHIN_SECONDS = 3


class TeachRequest(WrittenInput):
    model_config = example(answer="Refunds take five working days.")

    answer: Text | None = Field(None, description="The right one. It is an example at once.")
    comment: Note | None = Field(None, description="What was wrong. It is reflected on.")
    confirm: bool = Field(False, description="The agent's own answer becomes an example.")
    question: Text | None = Field(
        None, description="For the example, in place of the user's words."
    )

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if self.confirm == bool(self.answer or self.comment):
            raise ValueError("give `answer`, `comment` or both, or else `confirm: true`")
        if self.question and not (self.answer or self.confirm):
            raise ValueError("`question` goes with `answer` or `confirm`")
        return self


class Taught(BaseModel):
    run_id: str
    example: ExperienceWritten | None = None
    reflection: ReflectionOut | None = None
    case_id: str | None = Field(None, description="The test that shows whether it stays fixed.")


@dataclass(frozen=True)
class _Setting:
    """What an example takes from its run."""

    question: str
    step: StoredStep | None
    passage: str | None


def _setting(
    db: Database, llms: Llms, actor: Actor, run_id: str, request: TeachRequest
) -> _Setting:
    """It may ask the model, so the workspace's lock must not be held."""
    with db.read() as session:
        run = addresses.get_run(session, actor, run_id)
        given = request.question or examples.question_taught(session, run)
        asked = examples.question_of(session, run, stands_alone=True)
        joined = examples.question_of(session, run)
        answer = request.answer or transcripts.answer_of(session, run)
        moment, step = moment_of(session, actor, run), workflows.step_of(session, run, answer)
    reading = examples.Reading()
    if llms and moment and answer and not (given and request.confirm):
        llm = Llm(llms, actor, seconds=examples.SECONDS)
        reading = examples.read(llm, moment, asked, answer, corrects=not request.confirm)
    return _Setting(given or reading.question or joined, step, reading.passage)


def _wait_until_stored(db: Database, actor: Actor, run_id: str) -> None:
    deadline = time.monotonic() + STORED_WITHIN_SECONDS
    while time.monotonic() < deadline:
        with db.read() as session:
            run = addresses.get_run(session, actor, run_id)
        if run.has_trace or not run.by_gateway:
            return
        time.sleep(0.02)


def teach(
    db: Database,
    writer: IndexWriter,
    llms: Llms,
    actor: Actor,
    run_id: str,
    request: TeachRequest,
    *,
    was_right: bool = False,
) -> Taught:
    """With `was_right`, the request's answer is the agent's own, tidied."""
    request = request.model_copy(update={"confirm": request.confirm or was_right})
    _wait_until_stored(db, actor, run_id)
    change = reflection_id = None
    makes_example = request.answer or request.confirm
    setting = _setting(db, llms, actor, run_id, request) if makes_example else None
    with db.write(actor.workspace_id) as session:
        run = addresses.get_run(session, actor, run_id)
        verdict = Verdict(
            outcome="success" if request.confirm else "failure",
            comment=request.comment and as_trigger(request.comment),
        )
        feedback.judge(session, actor, run, "reviewer", verdict)
        if setting:
            change = _keep_example(session, actor, run, request, setting)
        if request.comment:
            reflection = reactions.reflect_on_reaction(session, run, request.comment, "reviewer")
            if reflection is None:
                raise _no_text()
            reflection_id = reflection.id
        case = _keep_case(session, actor, run, request, change.item if change else None)
    taught = Taught(run_id=run.name or run.id, case_id=case.id if case else None)
    if change:
        writer.wait_for(actor.workspace_id, [item.id for item in change.items])
        taught.example = items.as_written(change, request)
    if reflection_id:
        taught.reflection = reflections.get(db, llms, actor, reflection_id)
    return taught


def _no_text() -> Conflict:
    return Conflict(
        "The store does not have this run's question and answer.",
        "Write the fact or the example with POST /experiences.",
        field="run_id",
    )


def moment_of(session: Session, actor: Actor, run: Run) -> Trace | None:
    """The run up to its answer. None if its text is gone."""
    call = transcripts.answering_call(session, record.calls_of(session, run))
    trace = call and transcripts.trace_of(session, call)
    if not trace:
        said = transcripts.question_of(session, run), transcripts.answer_of(session, run) or "…"
        trace = numbered([Step("user", said[0]), Step("assistant", said[1])], 1)
    if len(trace.texts("user")) < 2:
        earlier = transcripts.remembered(session, run.conversation, run.created_at)
        trace = trace.after(list(map(messages.as_step, earlier)))
    fitting = cases.fitted(without_lessons(trace), actor.rules.trace_token_budget)
    return cases.moment_at(fitting, None)


def _keep_case(
    session: Session, actor: Actor, run: Run, request: TeachRequest, example: Item | None
) -> Case | None:
    if (moment := moment_of(session, actor, run)) is None:
        return None
    case = cases.at_moment(session, run, moment, "")
    case.moment = (cases.without_mistake(moment) if request.confirm else moment).to_json()
    case.what_went_wrong = request.comment or ("" if request.confirm else case.what_went_wrong)
    case.kept = True
    if example:
        case.expected = example.right_action
        case.note_lesson(example.id)
    return case


def _keep_example(
    session: Session, actor: Actor, run: Run, request: TeachRequest, setting: _Setting
) -> ChangeSet:
    question = setting.question
    answer = request.answer or transcripts.answer_of(session, run)
    if not (question and answer):
        raise _no_text()
    if len(answer) > MAX_FIELD_CHARS:
        raise Invalid(
            say("An example's answer may have at most {limit} characters.", limit=MAX_FIELD_CHARS),
            "Send a shorter one as `answer`.",
            field="confirm",
        )
    fields = {
        "question": question,
        "answer": answer,
        "domain": run.domain,
        "only_for": run.served_app,
    }
    written = ExperienceCreate.model_validate(fields | {"kind": "example", "run_id": run.id})
    draft = admission.draft_of(actor, written)
    draft.run_label, draft.step = run.label, setting.step
    why = say("A reviewer taught it")
    with changes.apply(session, actor, "taught", why, run_id=run.id) as change:
        if twin := repository.twin_of(session, actor, draft):
            editing.restate(change.edit(twin, "approved"))
            editing.set_status(change, twin, "active")
            if not steps.covers(twin.step, draft.step):
                # It has now been taught on two steps.
                twin.step = None
                history.stamp(session, twin)
        else:
            admission.admit(change, draft)
        if setting.passage:
            gate.hold(change.item, [gate.quoting("outdates_source", setting.passage)])
    return change


def version_of(session: Session, run: Run) -> str:
    """It changes whenever a reviewer teaches the run anew. Empty if nothing of theirs stands."""
    given = sa.select(StoredVerdict).filter_by(run_id=run.id, source="reviewer")
    last = session.scalar(given.order_by(StoredVerdict.id.desc()).limit(1))
    if last is None or last.given is None:
        return ""
    # Another right answer leaves the verdict as it was.
    examples = sa.select(sa.func.max(Item.id)).filter_by(
        workspace_id=run.workspace_id, run_id=run.id, kind="example"
    )
    return f"{last.id}.{session.scalar(examples) or ''}"
