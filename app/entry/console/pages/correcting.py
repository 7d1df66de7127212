"""What a person does under an answer: correct it, keep it, ask again, or take that back."""

from fastapi import Request, Response

from app.core.record import addresses
from app.core.workspaces.actor import Actor
from app.entry.console import notices
from app.entry.console.addresses import PageInReply
from app.entry.console.forms import Form, Overtaken, Submission
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, LlmsDep, SlowCallsDep, WriterDep
from app.features.api.routing import Reviewer
from app.features.changes import undoing
from app.features.evaluation import asking_again
from app.features.learning import examples, teaching
from app.features.learning.teaching import TeachRequest
from app.features.serving.endpoints import RetrieverDep
from app.kit.database.engine import Database
from app.kit.errors import Invalid
from app.kit.inputs import is_blank
from app.kit.text import as_text, one_line

router = console_router()


def _require_as_seen(db: Database, actor: Actor, id: str, form: Submission) -> None:
    with db.read() as session:
        version = teaching.version_of(session, addresses.get_run(session, actor, id))
    if version and version != form.typed.get("version"):
        raise Overtaken([])


def _own_question(db: Database, actor: Actor, id: str, form: Submission) -> str | None:
    """None if the person left it as it was offered, so that the model may word it."""
    with db.read() as session:
        offered = examples.question_of(session, addresses.get_run(session, actor, id))
    typed = form.typed.get("question")
    return None if one_line(as_text(typed)) == one_line(offered) else typed


@router.post("/answers/{id}/wrong")
def correct(
    request: Request,
    db: DatabaseDep,
    writer: WriterDep,
    llms: LlmsDep,
    actor: Reviewer,
    id: str,
    form: Form,
) -> Response:
    said = {name: form.typed.get(name) for name in ("answer", "comment")}
    if is_blank(said["answer"]):
        if is_blank(said["comment"]):
            raise Invalid("Nothing was saved.", "Type what is right.", field="answer")
    else:
        said["question"] = _own_question(db, actor, id, form)
    _require_as_seen(db, actor, id, form)
    taught = teaching.teach(db, writer, llms, actor, id, TeachRequest.model_validate(said))
    return _report(request, taught, "corrected")


@router.post("/answers/{id}/keep")
def keep(
    request: Request,
    db: DatabaseDep,
    writer: WriterDep,
    llms: LlmsDep,
    actor: Reviewer,
    id: str,
    form: Form,
) -> Response:
    said = {"question": _own_question(db, actor, id, form), "answer": form.typed.get("answer")}
    wanted = TeachRequest.model_validate(said)
    _require_as_seen(db, actor, id, form)
    taught = teaching.teach(db, writer, llms, actor, id, wanted, was_right=True)
    return _report(request, taught, "kept_answer")


@router.post("/answers/{id}/missing")
def answer(
    request: Request,
    db: DatabaseDep,
    writer: WriterDep,
    llms: LlmsDep,
    actor: Reviewer,
    id: str,
    form: Form,
) -> Response:
    """From Home's unanswered questions."""
    said = {name: form.typed.get(name) for name in ("question", "answer")}
    if is_blank(said["answer"]):
        raise Invalid("Nothing was saved.", "Type what is right.", field="answer")
    _require_as_seen(db, actor, id, form)
    example = teaching.teach(db, writer, llms, actor, id, TeachRequest.model_validate(said)).example
    done = "answered_masked" if example and example.masked_fields else "answered"
    return notices.report(request, done, example.change_id if example else None)


def _report(request: Request, taught: teaching.Taught, done: str) -> Response:
    example = taught.example
    done = "masked" if example and example.masked_fields else done
    return notices.report(request, done, example.change_id if example else None)


@router.post("/answers/{id}/undo")
def take_back(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    _require_as_seen(db, actor, id, form)
    change = undoing.undo_teaching(db, writer, actor, id)
    return notices.report(request, "taken_back", change)


@router.post("/answers/{id}/again")
async def ask_again(
    request: Request,
    db: DatabaseDep,
    llms: LlmsDep,
    retriever: RetrieverDep,
    slow: SlowCallsDep,
    actor: Reviewer,
    id: str,
) -> Response:
    answer = await slow.run(lambda: asking_again.ask(db, llms, retriever, actor, id))
    return PageInReply(request, again=answer)
