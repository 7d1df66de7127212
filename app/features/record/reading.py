"""Reads a conversation or a run, with the versions of the items that it was given."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge import history, kinds, repository
from app.core.knowledge.models import Event, Item
from app.core.knowledge.prompt import as_fact
from app.core.record import addresses, messages, record, retrievals, transcripts
from app.core.record.models import Call, Message, Prompt, Run
from app.core.record.observations import Observation
from app.core.record.retrievals import FactSet, Retrieval
from app.core.record.verdicts import StoredVerdict
from app.core.workspaces.actor import Actor
from app.features.learning.models import Reflection
from app.features.record import listing
from app.features.record.schemas import ConversationOut, MessageOut, RunOut, ServedOut, VerdictOut
from app.features.serving.knowledge import goes_with_facts
from app.kit.database.engine import Database
from app.kit.priority import yielding

# These versions change no word, and expire. The one before stands for them.
_ROUTINE = ("feedback", "decayed")
_WHOLE = slice(None)


class Knowledge(NamedTuple):
    facts: list[Item]
    guards: list[Item]
    examples: list[Item]
    removed: int


class Versions:
    """It reads each item's history once, however many runs had the item."""

    def __init__(self, session: Session, actor: Actor) -> None:
        self._session = session
        self._readable = repository.in_workspace(actor, even_deleted=True)
        # By id, oldest first. Empty for an item that was purged or erased.
        self._known: dict[str, list[Item]] = {}

    def lessons(self, logged: Sequence[Retrieval]) -> list[ServedOut]:
        first: dict[tuple[str | None, ...], ServedOut] = {}
        for retrieval in logged:
            ids = [choice["id"] for choice in retrieval.chosen]
            had = self._as_given(retrieval, ids, retrieval.versions)
            for choice in retrieval.chosen:
                lesson = had[choice["id"]]
                first.setdefault(
                    (choice["id"], choice["decision"], as_fact(lesson) if lesson else None),
                    ServedOut(
                        id=choice["id"],
                        retrieval_id=retrieval.id,
                        score=choice["score"],
                        decision=choice["decision"],
                        version=lesson.version if lesson else None,
                        problem=lesson.problem if lesson else None,
                        right_action=lesson.right_action if lesson else None,
                    ),
                )
        return list(first.values())

    def knowledge(self, logged: Sequence[Retrieval]) -> Knowledge:
        had: list[tuple[str, Item | None]] = []
        for retrieval in logged:
            had += self._as_given(retrieval, retrieval.examples or (), retrieval.versions).items()
            if facts := retrieval.fact_set_id and self._session.get(FactSet, retrieval.fact_set_id):
                had += self._as_given(retrieval, facts.ids, facts.versions).items()
        # An item that was reworded in the middle of the run stands there in both wordings.
        wordings = {(id, as_fact(item)): item for id, item in had if item}
        items = sorted(wordings.values(), key=lambda item: (item.id, item.version))
        guards = [x for x in items if x.kind == "lesson" and not goes_with_facts(x)]
        return Knowledge(
            [item for item in items if item.kind != "example" and item not in guards],
            guards,
            [item for item in items if item.kind == "example"],
            len({id for id, item in had if not item}),
        )

    def _as_given(
        self, retrieval: Retrieval, ids: Collection[str], named: dict[str, int] | None
    ) -> dict[str, Item | None]:
        """The version that is named or, where none is, the one of the retrieval's date."""

        def find(id: str) -> Item | None:
            versions, number = self._known[id], (named or {}).get(id)
            so_far = (
                x
                for x in reversed(versions)
                if (x.version <= number if number else x.updated_at <= retrieval.created_at)
            )
            # Erasing a claim's first speaker takes its early versions along.
            return next(so_far, versions[0] if versions else None)

        self._read(set(ids) - self._known.keys())
        return {id: find(id) for id in ids}

    def _read(self, ids: Collection[str]) -> None:
        if not ids:
            return
        items = {x.id: x for x in self._session.scalars(self._readable.where(Item.id.in_(ids)))}
        lasting = sa.select(Event).where(Event.item_id.in_(items), Event.action.not_in(_ROUTINE))
        self._known |= {id: [] for id in ids}
        for event in self._session.scalars(lasting.order_by(Event.version)):
            self._known[event.item_id].append(_as_of(items[event.item_id], event))
        for id, item in items.items():
            # An imported item may have come without its history.
            self._known[id] = self._known[id] or [item]


def _as_of(item: Item, event: Event) -> Item:
    """A copy that is never stored."""
    body = kinds.body_of(event.after.get("kind", item.kind), event.after)
    filing = {name: event.after.get(name) for name in history.FILING}
    filing |= {
        "pinned": event.after.get("pinned", item.pinned),
        "replaces_fact": item.replaces_fact,
    }
    return Item(id=item.id, body=body, version=event.version, updated_at=event.created_at, **filing)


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
    calls = record.calls_of(session, run, with_subagents=True)
    logged = retrievals.of_run(session, run.id)
    chosen, known = versions.lessons(logged), versions.knowledge(logged)
    on_run = sa.select(Reflection).filter_by(run_id=run.id).order_by(Reflection.id)
    reflections = session.scalars(on_run).all()
    taught = [x["id"] for r in reflections for x in r.findings if x["result"] != "dropped"]
    missed = sa.select(Observation.item_id).filter_by(run_id=run.id, result="missed")
    return RunOut.model_validate(
        dict(listing.run_summary(run, calls))
        | {
            "answer": transcripts.answer_of(session, run) or None,
            "messages": list(_messages(session, run, calls, prompts_shown)),
            "calls": calls,
            "served": [x for x in chosen if x.decision == "served"],
            "facts": known.facts,
            "guards": known.guards,
            "examples": known.examples,
            "removed": known.removed,
            "withheld": [x for x in chosen if x.decision != "served"],
            "missed": session.scalars(missed).all(),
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
