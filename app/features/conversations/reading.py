"""Reads a conversation or a run whole: what was said, served, judged and learned."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons import repository
from app.core.lessons.models import Item
from app.core.runs import addresses, messages, record, retrievals, transcripts
from app.core.runs.models import Call, Message, Prompt, Run
from app.core.runs.verdicts import StoredVerdict
from app.core.workspaces.actor import Actor
from app.features.conversations import listing
from app.features.conversations.given import Versions
from app.features.conversations.schemas import (
    ConversationOut,
    MessageOut,
    RunOut,
    VerdictOut,
)
from app.features.reflection.models import Reflection
from app.kit.database.engine import Database
from app.kit.priority import yielding

_WHOLE = slice(None)


def conversation(db: Database, actor: Actor, id: str, part: slice = _WHOLE) -> ConversationOut:
    with db.read() as session:
        found = addresses.get_conversation(session, actor, id)
        theirs = addresses.in_reach(actor, Run).filter_by(conversation_id=found.id)
        runs = session.scalars(theirs.order_by(Run.created_at, Run.id)).all()[part]
        versions, prompts_shown = Versions(session, actor), set[str]()
        return ConversationOut(
            **dict(listing.summaries(session, actor, [found])[0]),
            runs=[
                _describe(session, actor, run, versions, prompts_shown) for run in yielding(runs)
            ],
        )


def run(db: Database, actor: Actor, id: str) -> RunOut:
    with db.read() as session:
        found = addresses.get_run(session, actor, id)
        return _describe(session, actor, found, Versions(session, actor), set())


def _describe(
    session: Session, actor: Actor, run: Run, versions: Versions, prompts_shown: set[str]
) -> RunOut:
    calls, logged = record.calls_of(session, run), retrievals.of_run(session, run.id)
    chosen, known = versions.lessons(logged), versions.knowledge(logged)
    on_run = sa.select(Reflection).filter_by(run_id=run.id).order_by(Reflection.id)
    reflections = session.scalars(on_run).all()
    taught = [x["id"] for r in reflections for x in r.findings if x["result"] != "dropped"]
    return RunOut.model_validate(
        dict(listing.run_summary(run, calls))
        | {
            "answer": transcripts.answer_of(session, run) or None,
            "messages": list(_messages(session, run, calls, prompts_shown)),
            "calls": calls,
            "served": [x for x in chosen if x.decision == "served"],
            "facts": known.facts,
            "examples": known.examples,
            "removed": known.removed,
            "withheld": [x for x in chosen if x.decision != "served"],
            "verdicts": list(_verdicts(session, run)),
            "reflections": reflections,
            "learned": _learned(session, actor, run, taught),
        }
    )


def _learned(session: Session, actor: Actor, run: Run, taught: Sequence[str]) -> list[Item]:
    ours = repository.in_workspace(actor)
    queries = ours.where(Item.id.in_(taught)), ours.filter_by(run_id=run.id)
    found = {lesson for query in queries for lesson in session.scalars(query)}
    return sorted(found, key=lambda lesson: lesson.id)


def _messages(
    session: Session, run: Run, calls: Sequence[Call], prompts_shown: set[str]
) -> Iterator[MessageOut]:
    """In the order of the calls. A question that came before any call stands first."""
    query = sa.select(Message).filter_by(run_id=run.id).where(Message.text.is_not(None))
    own = {x.position: x for x in session.scalars(query.order_by(Message.position))}
    answered = {(x.tool, x.arguments) for x in own.values() if x.tool and x.text}
    layouts = [[at for at, _ in messages.laid_out(call.layout)] for call in calls]
    first = min((at for layout in layouts for at in layout if at in own), default=0)

    def take(positions: Sequence[int]) -> Iterator[MessageOut]:
        for x in filter(None, (own.pop(at, None) for at in positions)):
            # A tool call is stored when the model makes it, and again with its result.
            if x.text or (x.tool, x.arguments) not in answered:
                yield MessageOut(
                    role=x.role,
                    content=x.text or "",
                    tool=x.tool,
                    arguments=x.arguments,
                    error=x.error,
                )

    yield from take([at for at in own if at < first])
    for call, layout in zip(calls, layouts, strict=True):
        if call.prompt_id and call.prompt_id not in prompts_shown:
            prompts_shown.add(call.prompt_id)
            prompt = session.get_one(Prompt, call.prompt_id).content
            yield from (MessageOut(role="system", content=step["text"]) for step in prompt)
        yield from take(layout)
    yield from take(list(own))


def _verdicts(session: Session, run: Run) -> Iterator[VerdictOut]:
    query = sa.select(StoredVerdict).filter_by(run_id=run.id).order_by(StoredVerdict.id)
    for row in session.scalars(query):
        about = {"source": row.source, "app": row.app, "created_at": row.created_at}
        given = {"outcome": "unknown", **(row.given or {}), "withdrawn": row.given is None}
        yield VerdictOut.model_validate(given | about)
