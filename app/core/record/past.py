"""Writes a conversation from before the store into the record, in one go."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import chain

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge.triggers import as_trigger
from app.core.record import addresses, full_text, messages, record, tombstones, verdicts
from app.core.record.addresses import Address
from app.core.record.models import IMPORTED, Call, Conversation, Message, Run, RunAlias
from app.core.record.verdicts import StoredVerdict, Verdict
from app.core.traces.trace import Role, Step, Trace
from app.core.workspaces.actor import Actor
from app.kit.clock import new_id, now
from app.kit.text import digest
from app.kit.wrappers import own_words

# A human agent's words are not the app's answer, and no other line of an import has this role.
HUMAN_AGENT: Role = "log"
MAX_HUMAN_REPLIES = 20
_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
_A_MOMENT = timedelta(milliseconds=1)


@dataclass(frozen=True)
class PastTurn:
    # Redacted. They hold a message of the user's.
    steps: Sequence[Step]
    prompt: Sequence[Step]
    at: datetime | None
    # The log's own id of it.
    id: str | None = None
    rating: Verdict | None = None


@dataclass(frozen=True)
class PastConversation:
    name: str
    end_user: str | None
    domain: str | None
    turns: Sequence[PastTurn]


class IsTraffic(Exception):
    """The store saw this conversation itself."""


@dataclass
class Added:
    turns: int = 0
    ratings: int = 0
    # It had been imported for another app, or for none.
    moved: bool = False


def imported_since(workspace_id: int, since: datetime) -> sa.ColumnElement[bool]:
    """Whether a run came in a file since then, however old it is."""
    return (Run.workspace_id == workspace_id) & Run.imported & (Run.updated_at >= since)


def human_reply(session: Session, run_id: str) -> str | None:
    """A human agent's first reply to that question or after it, but for questions back."""
    if (run := session.get(Run, run_id)) is None or not run.imported:
        return None
    later = sa.select(Message.run_id, Message.text).join(Run).order_by(Message.position)
    later = later.where(Run.conversation_id == run.conversation_id, Message.role == HUMAN_AGENT)
    later = later.where(Run.imported, Run.created_at >= run.created_at).limit(MAX_HUMAN_REPLIES)
    told = [x for x in session.execute(later) if x.text and x.text.strip()[-1:] not in "?？"]
    return "\n".join(x.text for x in told if x.run_id == told[0].run_id) or None


def _run_names(app: str, past: PastConversation) -> list[list[str]]:
    """Each turn's names: the same for the same turn, however often and in whichever file it comes.

    It is stored under the first. One export may shorten an answer that another has whole.
    """
    seen: Counter[str] = Counter()
    names = []
    for turn in past.turns:
        said = Trace(list(turn.steps))
        seen[key := digest(said.question.split(), said.answer.split())] += 1
        by_words = digest(app, past.name, past.end_user, key, seen[key])
        names.append([digest(app, past.name, turn.id), by_words] if turn.id else [by_words])
    return names


def _runs_of(session: Session, conversation: Conversation) -> dict[str | None, Run]:
    runs = session.scalars(sa.select(Run).filter_by(conversation_id=conversation.id))
    return {run.name: run for run in runs}


def _under_another_app(
    session: Session, actor: Actor, past: PastConversation
) -> Conversation | None:
    """Two apps may each have a conversation "1", so one must hold all the turns of the other."""
    for other in addresses.conversations_named(session, actor.workspace_id, past.name):
        if other.app != actor.name and addresses.reaches(actor, other):
            known, names = _runs_of(session, other), _run_names(other.app, past)
            shared = sum(any(name in known for name in own) for own in names)
            if shared and shared == min(len(known), len(names)):
                return other
    return None


def _move(session: Session, actor: Actor, past: PastConversation, found: Conversation) -> None:
    old, new = (chain.from_iterable(_run_names(x, past)) for x in (found.app, actor.name))
    renamed: dict[str | None, str] = dict(zip(old, new, strict=True))
    for name in tombstones.erased_names(session, found.workspace_id, list(filter(None, renamed))):
        tombstones.for_name(session, found.workspace_id, "run", renamed[name])
    found.app = actor.name
    for run in _runs_of(session, found).values():
        run.name, run.app, run.trusted = renamed.get(run.name, run.name), actor.name, actor.trusted
        for call in record.calls_of(session, run):
            call.app = actor.name
    session.flush()


def add(session: Session, actor: Actor, past: PastConversation, import_id: str) -> Added:
    """Raises `WasErased` and `IsTraffic`. Hold the workspace's lock."""
    began = next((turn.at for turn in past.turns if turn.at), None)
    address = Address(
        None, past.name, past.end_user, past.domain, asked_at=began or _LONG_AGO, may_refuse=False
    )
    tombstones.refuse_if_erased(session, actor.workspace_id, address)
    added = Added()
    conversation = addresses.find_conversation(session, actor, address)
    conversation = conversation or _under_another_app(session, actor, past)
    known = _runs_of(session, conversation) if conversation else {}
    if not all(run.imported for run in known.values()):
        raise IsTraffic
    conversation = conversation or _new_conversation(actor, past, began or now())
    if actor.name not in (conversation.app, IMPORTED):
        _move(session, actor, past, conversation)
        added.moved, known = True, _runs_of(session, conversation)
    names = _run_names(conversation.app, past)
    digests = [[(x.role, messages.digest_of(x)) for x in turn.steps] for turn in past.turns]
    erased = tombstones.erased_runs(session, conversation, names, digests)
    if len(erased) == len(names):
        raise tombstones.WasErased
    writer = _Writer(session, actor, conversation, import_id)
    for at, (own, turn) in enumerate(zip(names, past.turns, strict=True)):
        if run := next((known[name] for name in own if name in known), None):
            writer.go_on_from(run)
        elif at in erased:
            writer.earlier = None
            continue
        else:
            writer.add(own[0], turn)
        added.ratings += bool(turn.rating and writer.rate(turn.rating, is_new=run is None))
    if writer.new:
        full_text.add(session, conversation, writer.new, are_all=conversation in session.new)
    if added.ratings:
        record.refresh_outcome(session, conversation)
    added.turns = len({message.run_id for message in writer.new})
    return added


def _new_conversation(actor: Actor, past: PastConversation, began: datetime) -> Conversation:
    return Conversation(
        id=new_id(),
        workspace_id=actor.workspace_id,
        name=past.name,
        app=actor.name,
        end_user=past.end_user,
        domain=past.domain,
        message_count=0,
        created_at=began,
        updated_at=began,
    )


class _Writer:
    """Appends one conversation's turns, each as a run with one call."""

    def __init__(
        self, session: Session, actor: Actor, conversation: Conversation, import_id: str
    ) -> None:
        self._session, self._actor, self._conversation = session, actor, conversation
        self._alias = addresses.alias_for("import", import_id)
        # The positions of what has been said so far.
        self._history: list[int] = []
        self.earlier: Run | None = None
        self.new: list[Message] = []

    def go_on_from(self, run: Run) -> None:
        [call, *_] = record.calls_of(self._session, run)
        self._history, self.earlier = [at for at, _ in messages.laid_out(call.layout)], run

    def rate(self, rating: Verdict, *, is_new: bool) -> bool:
        """Rates the last turn, and says whether that is news. Nothing is queued: learning does that."""
        if (run := self.earlier) is None:
            return False
        standing = {} if is_new else verdicts.standing_on(self._session, run)
        rating = rating.model_copy(update={"trusted": run.trusted})
        if (known := standing.get("rating")) and known.outcome == rating.outcome:
            return False
        self._session.flush()
        given = rating.model_dump(exclude_defaults=True)
        self._session.add(StoredVerdict(run_id=run.id, source="rating", app=run.app, given=given))
        run.outcome = verdicts.counting(verdicts.with_verdict(standing, "rating", rating)).outcome
        run.disliked = run.outcome == "failure"
        run.is_read = run.is_read and not run.disliked
        return True

    def add(self, name: str, turn: PastTurn) -> None:
        conversation, earlier, said = self._conversation, self.earlier, Trace(list(turn.steps))
        # A file's times may be missing, or no finer than a day.
        least = earlier.created_at + _A_MOMENT if earlier else conversation.created_at
        at = max(turn.at or least, least)
        conversation.updated_at = max(conversation.updated_at, at)
        run = Run(
            id=new_id(),
            workspace_id=conversation.workspace_id,
            conversation=conversation,
            name=name,
            follows_id=earlier.id if earlier else None,
            app=conversation.app,
            domain=conversation.domain,
            question=as_trigger(own_words(said.question)),
            imported=True,
            trusted=self._actor.trusted,
            has_trace=True,
            has_text=True,
            created_at=at,
        )
        own = [messages.next_message(conversation, run.id, step) for step in turn.steps]
        for role in ("user", "assistant"):
            for message in [x for x in own if x.role == role][-1:]:
                message.is_turn = True
        first = len(turn.prompt) + 1
        start = first + len(self._history) if self._history else 0
        self._history += [message.position for message in own]
        prompt = [replace(x, number=n).to_json() for n, x in enumerate(turn.prompt, 1)]
        call = Call(
            id=new_id(),
            workspace_id=run.workspace_id,
            run=run,
            way_in="import",
            app=run.app,
            domain=run.domain,
            outcome="unknown",
            prompt_id=record.shared(self._session, run.workspace_id, prompt),
            layout=messages.as_stretches((at, n) for n, at in enumerate(self._history, first)),
            length=sum(step.role != "user" for step in turn.steps),
            start=start,
            created_at=at,
        )
        alias = RunAlias(run=run, name=self._alias, workspace_id=run.workspace_id)
        self._session.add_all([run, call, alias, *own])
        self.earlier, self.new = run, self.new + own
