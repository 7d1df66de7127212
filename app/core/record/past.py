"""Writes a conversation from before the store into the record, in one go."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge.triggers import as_trigger
from app.core.record import addresses, full_text, messages, record, tombstones
from app.core.record.addresses import Address
from app.core.record.models import Call, Conversation, Message, Run
from app.core.traces.trace import Step, Trace
from app.core.workspaces.actor import Actor
from app.kit.clock import new_id, now
from app.kit.text import digest
from app.kit.wrappers import own_words

_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
_A_MOMENT = timedelta(milliseconds=1)


@dataclass(frozen=True)
class PastTurn:
    # Redacted. They hold a message of the user's.
    steps: Sequence[Step]
    prompt: Sequence[Step]
    at: datetime | None


@dataclass(frozen=True)
class PastConversation:
    name: str
    end_user: str | None
    domain: str | None
    turns: Sequence[PastTurn]


class IsTraffic(Exception):
    """The store saw this conversation itself."""


def _run_names(actor: Actor, past: PastConversation) -> list[str]:
    """The same for the same turn, however often and in whichever file it comes."""
    seen: Counter[str] = Counter()
    names = []
    for turn in past.turns:
        said = Trace(list(turn.steps))
        seen[key := digest(said.question.split(), said.answer.split())] += 1
        names.append(digest(actor.name, past.name, past.end_user, key, seen[key]))
    return names


def add(session: Session, actor: Actor, past: PastConversation) -> int:
    """Returns how many of its turns were new. Raises `WasErased` and `IsTraffic`. Hold the workspace's lock."""
    began = next((turn.at for turn in past.turns if turn.at), None)
    address = Address(
        None, past.name, past.end_user, past.domain, asked_at=began or _LONG_AGO, may_refuse=False
    )
    tombstones.refuse_if_erased(session, actor.workspace_id, address)
    known: dict[str | None, Run] = {}
    if conversation := addresses.find_conversation(session, actor, address):
        known = {
            x.name: x
            for x in session.scalars(sa.select(Run).filter_by(conversation_id=conversation.id))
        }
        if not all(run.imported for run in known.values()):
            raise IsTraffic
    else:
        conversation = _new_conversation(actor, past, began or now())
    names = _run_names(actor, past)
    digests = [[(x.role, messages.digest_of(x)) for x in turn.steps] for turn in past.turns]
    erased = tombstones.erased_runs(session, conversation, names, digests)
    if len(erased) == len(names):
        raise tombstones.WasErased
    writer = _Writer(session, actor, conversation)
    for at, (name, turn) in enumerate(zip(names, past.turns, strict=True)):
        if name in known:
            writer.go_on_from(known[name])
        elif at in erased:
            writer.earlier = None
        else:
            writer.add(name, turn)
    if writer.new:
        full_text.add(session, conversation, writer.new, are_all=conversation in session.new)
    return len({message.run_id for message in writer.new})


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

    def __init__(self, session: Session, actor: Actor, conversation: Conversation) -> None:
        self._session, self._actor, self._conversation = session, actor, conversation
        # The positions of what has been said so far.
        self._history: list[int] = []
        self.earlier: Run | None = None
        self.new: list[Message] = []

    def go_on_from(self, run: Run) -> None:
        [call, *_] = record.calls_of(self._session, run)
        self._history, self.earlier = [at for at, _ in messages.laid_out(call.layout)], run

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
        self._session.add_all([run, call, *own])
        self.earlier, self.new = run, self.new + own
