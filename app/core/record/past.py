"""Writes a conversation from before the store into the record, in one go."""

from collections import Counter
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.record import addresses, full_text, messages, record, tombstones
from app.core.record.addresses import Address
from app.core.record.models import IMPORTED, Conversation, Message, Run
from app.core.record.past_turns import A_MOMENT, PastTurn, TurnWriter
from app.core.traces.trace import Role, Step, Trace
from app.core.workspaces.actor import Actor
from app.kit.clock import new_id, now
from app.kit.text import digest

# A human agent's words are not the app's answer, and no other line of an import has this role.
HUMAN_AGENT: Role = "log"
MAX_HUMAN_REPLIES = 20
_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)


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
    # It had been imported for another app or domain, or not as staff's.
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

    It is stored under the first. One export may shorten an answer, or lack the user.
    """
    seen: Counter[str] = Counter()
    names = []
    for turn in past.turns:
        seen[words := _words_of(turn.steps)] += 1
        by_words = _names_by_words(app, past.name, past.end_user, words, seen[words])
        names.append([digest(app, past.name, turn.id), *by_words] if turn.id else by_words)
    return names


def _words_of(steps: Sequence[Step]) -> str:
    said = Trace(list(steps))
    return digest(said.question.split(), said.answer.split())


def _names_by_words(
    app: str, conversation: str, end_user: str | None, words: str, nth: int = 1
) -> list[str]:
    """With the user, and then without."""
    return [digest(app, conversation, user, words, nth) for user in dict.fromkeys([end_user, None])]


def _names_if_cut(app: str, past: PastConversation, turn: PastTurn) -> list[str]:
    """An earlier export may have ended between its question and its answer."""
    asked = [step for step in turn.steps if step.role == "user"]
    return _names_by_words(app, past.name, past.end_user, _words_of(asked))


def name_without_user(run: Run, steps: Sequence[Step]) -> str:
    """What an export without users or ids calls this imported run."""
    return _names_by_words(run.app, run.conversation.name or "", None, _words_of(steps))[0]


def _runs_of(session: Session, conversation: Conversation) -> dict[str | None, Run]:
    runs = session.scalars(sa.select(Run).filter_by(conversation_id=conversation.id))
    return {run.name: run for run in runs}


def _under_another_app(
    session: Session, actor: Actor, past: PastConversation
) -> Conversation | None:
    """Two apps may each have a conversation "1", so one must hold all the turns of the other."""
    for other in addresses.conversations_named(session, actor.workspace_id, past.name):
        if other.app != actor.name and addresses.reaches(actor, other):
            theirs = replace(past, end_user=past.end_user or other.end_user)
            known, names = _runs_of(session, other), _run_names(other.app, theirs)
            shared = sum(any(name in known for name in own) for own in names)
            if shared and shared == min(len(known), len(names)):
                return other
    return None


def _move(
    session: Session,
    actor: Actor,
    past: PastConversation,
    found: Conversation,
    runs: Collection[Run],
) -> None:
    old, new = (chain.from_iterable(_run_names(x, past)) for x in (found.app, actor.name))
    renamed: dict[str | None, str] = dict(zip(old, new, strict=True))
    for name in tombstones.erased_names(session, found.workspace_id, list(filter(None, renamed))):
        tombstones.for_name(session, found.workspace_id, "run", renamed[name])
    found.app = actor.name
    for run in runs:
        run.name, run.app, run.trusted = renamed.get(run.name, run.name), actor.name, actor.trusted
        for call in record.calls_of(session, run):
            call.app = actor.name
    session.flush()


def _shares_a_turn(
    found: Conversation, past: PastConversation, known: Container[str | None]
) -> bool:
    past = replace(past, end_user=past.end_user or found.end_user)
    cut = (_names_if_cut(found.app, past, turn) for turn in past.turns)
    return any(name in known for own in chain(_run_names(found.app, past), cut) for name in own)


def _refile(
    session: Session,
    actor: Actor,
    past: PastConversation,
    found: Conversation,
    runs: Collection[Run],
) -> bool:
    """Take the app, the domain and the trust that this import names. False if none is new."""
    is_other_app = actor.name not in (found.app, IMPORTED)
    is_other_domain = past.domain not in (found.domain, None)
    if is_other_app:
        _move(session, actor, past, found, runs)
    found.domain = past.domain or found.domain
    changed = [x for x in runs if is_other_domain or (actor.trusted and not x.trusted)]
    for run in changed:
        run.domain, run.trusted = found.domain, run.trusted or actor.trusted
        for call in record.calls_of(session, run):
            call.domain = run.domain
    return is_other_app or bool(changed)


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
    # Another log's conversation may have the same id, and must keep its own user, domain and trust.
    is_same = conversation is not None and _shares_a_turn(conversation, past, known)
    if conversation and is_same:
        # Whichever file names the user, erasing them must find all of it.
        conversation.end_user = conversation.end_user or past.end_user
        past = replace(past, end_user=conversation.end_user)
        added.moved = _refile(session, actor, past, conversation, known.values())
        known = {run.name: run for run in known.values()}
    conversation = conversation or _new_conversation(actor, past, began or now())
    names = _run_names(conversation.app, past)
    if is_same and not began and known.keys().isdisjoint(names[0]):
        # Room for the earlier turns, which have no times.
        conversation.created_at -= len(past.turns) * A_MOMENT
    digests = [[(x.role, messages.digest_of(x)) for x in turn.steps] for turn in past.turns]
    if_cut = [_names_if_cut(conversation.app, past, turn) for turn in past.turns]
    every = [[*own, *cut] for own, cut in zip(names, if_cut, strict=True)]
    erased = tombstones.erased_runs(session, conversation, every, digests)
    if len(erased) == len(names):
        raise tombstones.WasErased
    unmatched = known.keys() - set(chain.from_iterable(names))
    writer = TurnWriter(session, actor, conversation, import_id, past.end_user, past.domain)
    for at, (own, turn) in enumerate(zip(names, past.turns, strict=True)):
        if run := next((known[name] for name in own if name in known), None):
            writer.go_on_from(run, turn)
        elif at in erased:
            writer.earlier = None
            continue
        elif cut := unmatched.intersection(if_cut[at]):
            unmatched -= cut
            writer.go_on_from(run := known[cut.pop()], turn)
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
