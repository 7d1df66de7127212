"""Finds the call that a request follows, and with it the run, the conversation and its additions.

A reply leaves links, which are digests of the caller and of what was said. The exact one covers the
whole history and our reply. The loose ones cover the last turn, and still fit if the app has dropped
old messages or rewritten its calls. In doubt, nothing is linked. A coding agent names its session,
so where no link fits, as after a compaction, its call follows the session's latest.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.record import addresses
from app.core.record.models import CallLink
from app.core.record.transcripts import TELLING_ANSWER_BYTES
from app.core.traces.trace import Step
from app.entry.gateway import clients
from app.entry.gateway.auth import Caller
from app.entry.gateway.calls import LiveCall, Place, State
from app.entry.gateway.dialogue import Dialogue, Turn
from app.entry.gateway.history import REPLIES_BACK
from app.entry.gateway.protocols.base import Fields, as_id
from app.entry.gateway.protocols.responses import is_reference
from app.kit.clock import now
from app.kit.database.engine import lock, upsert
from app.kit.inputs import structured
from app.kit.text import digest

LINKED_WITHIN = timedelta(hours=12)
# A tool rarely takes longer. An older link that nothing followed would only cast doubt.
ROUND_WITHIN = timedelta(minutes=2)
MAX_CANDIDATES = 50
# Enough of a digest to tell those apart.
SHORT = 8

Link = sa.Row[Any]
_OURS = sa.select(CallLink.__table__).filter_by(workspace_id=sa.bindparam("workspace_id"))
_WITH_KEY = _OURS.filter_by(key=sa.bindparam("key")).order_by(CallLink.created_at.desc())
_WITH_KEY = _WITH_KEY.limit(sa.bindparam("most", type_=sa.Integer))
_OF_RUN = _OURS.filter_by(run=sa.bindparam("run"))
_FOLLOWED = (
    sa.update(CallLink)
    .filter_by(workspace_id=sa.bindparam("workspace"), run=sa.bindparam("name"), is_followed=False)
    .values(is_followed=True)
)


def _gist(call: LiveCall, reply: Sequence[Step]) -> object:
    """A reply by its last step, as it is before any result has joined it."""
    last = reply[-1] if reply else Step("assistant", "")
    return (last.tool, structured(last.arguments or "{}")) if last.tool else call.letters(last.text)


def _exact_key(call: LiveCall, end: int, gist: object) -> str:
    return digest(call.caller.who, call.history.digests[end], gist)


def _request_key(call: LiveCall, sent_digest: str) -> str:
    """For an app that shows our reply in other words. It finds the additions, and not the run."""
    return digest(call.caller.who, call.prompt_digest, "request", sent_digest)


def _resent_key(call: LiveCall, sent_digest: str, gist: object) -> str:
    """For an app that sends whole what the provider had kept, as Anthropic's SDK does at each turn."""
    return digest(call.caller.who, "resent", sent_digest, gist)


def _named_key(caller: Caller, id: str | None) -> str:
    return digest(caller.actor.workspace_id, caller.actor.app_id, "named", id)


def _latest_key(caller: Caller) -> str:
    return digest(caller.who, "latest")


def _loose_keys(call: LiveCall, turn: Turn) -> list[str]:
    """From the most telling. Dify may rewrite a call's arguments, and a chatflow forgets the calls."""
    caller, question, answer = call.caller, call.letters(turn.question), call.letters(turn.answer)
    said: list[object] = [(question, answer if turn.answer else _gist(call, turn.steps))]
    if caller.is_known and not turn.answer:
        said.append((question, None))
    if caller.is_known and len(answer.encode()) >= TELLING_ANSWER_BYTES:
        # A chatflow also remembers the question without the prompt that it was wrapped in.
        said.append(answer)
    return [digest(caller.who, parts) for parts in said]


def _previous(call: LiveCall, turns: Sequence[Turn]) -> str:
    """A digest of the turn before the last of these."""
    if len(turns) < 2:
        return ""
    return digest(call.letters(turns[-2].question), call.letters(turns[-2].answer))[:SHORT]


def _next_name(link: Link, question: str) -> str:
    """The same question after the same turn is the same run, however often it is sent."""
    return digest(link.conversation_id, link.run, question)


@dataclass(frozen=True)
class _Finder:
    session: Session
    call: LiveCall

    def _links(self, query: sa.Select[Any], **values: object) -> Sequence[Link]:
        ours = {"workspace_id": self.call.caller.actor.workspace_id}
        return self.session.connection().execute(query, ours | values).all()

    def with_key(self, key: str, most: int = MAX_CANDIDATES) -> Sequence[Link]:
        """The latest first."""
        return self._links(_WITH_KEY, key=key, most=most)

    def latest(self, key: str) -> Link | None:
        return next(iter(self.with_key(key, 1)), None)

    def of_run(self, name: str) -> Sequence[Link]:
        return self._links(_OF_RUN, run=name)

    def fitting(self, found: Sequence[Link]) -> Sequence[Link]:
        """A link that has been followed fits again for a known caller, or for a regenerated turn."""
        question = self.call.question
        fitting = [x for x in found if not x.is_followed] or [
            x
            for x in found
            if self.call.caller.is_known or (question and self.of_run(_next_name(x, question)))
        ]
        since = now() - (LINKED_WITHIN if question else ROUND_WITHIN)
        return [x for x in fitting if x.created_at > since] or fitting

    def the_one(self, fitting: Sequence[Link]) -> Link | None:
        """One user who says the same twice goes on with the later."""
        return fitting[0] if len(fitting) == 1 or (fitting and self.call.caller.is_known) else None

    def exact(self) -> tuple[int, Sequence[Link]]:
        """Where the reply begins that the history ends in, and the links that it left."""
        history = self.call.history
        # What stands in the model's name at the very end is a prefill, or a reply that was paused.
        for start in reversed(
            history.replies[-1 if history.end == len(history.messages) else -2 :]
        ):
            last = (reply := history.reply_at(start))[-1]
            gist = (
                as_id(last["id"])
                if is_reference(last)
                else _gist(self.call, Dialogue([]).reply(reply))
            )
            if found := self.with_key(_exact_key(self.call, start, gist)):
                return start, found
        return 0, ()

    def by_sent_messages(self) -> tuple[Link | None, Link | None]:
        """The link that has the conversation's additions, and the same if it tells the run too."""
        call, history = self.call, self.call.history
        starts = [at for at in history.replies if at < history.end][-REPLIES_BACK:]
        for start in reversed(starts):
            sent = history.digest_from_app(0, start)
            if start == starts[-1]:
                gist = _gist(call, Dialogue([]).reply(history.reply_at(start)))
                if link := self.the_one(self.fitting(self.with_key(_resent_key(call, sent, gist)))):
                    return link, link
            if link := self.latest(_request_key(call, sent)):
                return link, None
        return None, None

    def loose(self) -> Link | None:
        turns = self.call.dialogue.turns[: -1 if self.call.question else None]
        previous, since = _previous(self.call, turns), now() - LINKED_WITHIN
        for key in _loose_keys(self.call, turns[-1]) if turns else ():
            found = [x for x in self.with_key(key) if x.created_at > since]
            # The turn before tells look-alikes apart, unless the app has dropped it.
            found = [x for x in found if x.previous[:SHORT] == previous or not previous]
            if fitting := self.fitting([x for x in found if x.previous == previous] or found):
                return self.the_one(fitting)
        return None


def _state_of(link: Link | None) -> State | None:
    return State(**link.state) if link and link.state is not None else None


def may_follow_another(call: LiveCall) -> bool:
    caller, has_history = call.caller, call.history.replies or call.request.is_history_kept
    return bool(has_history or caller.is_known or caller.run_id)


def find(session: Session, call: LiveCall) -> Place:
    finder, request, place = _Finder(session, call), call.request, call.place
    if request.is_history_kept:
        link = finder.latest(_named_key(call.caller, request.earlier_reply or request.conversation))
        place = replace(place, state=_state_of(link), base=link and link.call_id)
        return _in_run(finder, place, link)
    start, exact = finder.exact()
    if call.caller.client.is_coding_agent:
        return _in_session(finder, start, exact)
    if exact:
        link = finder.the_one(finder.fitting(exact))
        # Conversations that are the same word for word can't be told apart, and need not be.
        same = link or exact[0]
        place = replace(place, state=_state_of(same), base=same.call_id, new_from=start)
        if is_reference((reply := call.history.reply_at(start))[-1]):
            return _in_run(finder, replace(place, new_from=start + len(reply)), link)
        return _in_run(finder, replace(place, repeats_reply=True), link)
    with_additions, link = finder.by_sent_messages()
    place = replace(place, state=_state_of(with_additions))
    if (at := request.reference) is not None:
        link = finder.latest(_named_key(call.caller, as_id(request.messages[at]["id"])))
        return _in_run(finder, replace(place, base=link and link.call_id, new_from=at), link)
    return _in_run(finder, place, link or finder.loose())


def _in_session(finder: _Finder, start: int, exact: Sequence[Link]) -> Place:
    call, client = finder.call, finder.call.caller.client
    if link := finder.the_one(finder.fitting(exact)):
        place = replace(call.place, state=_state_of(link), new_from=start, repeats_reply=True)
    elif link := finder.latest(_latest_key(call.caller)):
        place = _after_rewrite(finder, link)
    elif client.subagent:
        parent = replace(call.caller, client=replace(client, subagent=None))
        return _in_run(finder, call.place, finder.latest(_latest_key(parent)))
    else:
        return _in_run(finder, call.place, None)
    is_same_turn = bool(client.turn and place.state and client.turn == place.state.turn)
    is_own = place.is_agents_own or (is_same_turn and not (exact and client.is_steerable))
    place = replace(place, base=link.call_id, is_agents_own=is_own)
    return _in_run(replace(finder, call=replace(call, place=place)), place, link)


def _after_rewrite(finder: _Finder, latest: Link) -> Place:
    """The history is not as we saw it. What is new are the results that it ends in, or its last message."""
    call, history, last = finder.call, finder.call.history, _state_of(latest) or State()
    if last.sent_digest == history.digest_from_app(0, history.end):
        # The same request again, whose reply takes the place of the last.
        again = replace(call.place, state=last, is_agents_own=True)
        return replace(again, new_from=history.end, repeats_reply=True)
    # Where it only shows our reply in other words, the additions still have their places.
    state = _state_of(finder.by_sent_messages()[0]) or State(tools=last.tools)
    place = replace(call.place, state=replace(state, reply_steps=last.reply_steps, turn=last.turn))
    start = history.last_reply
    if start is not None and any(x.tool for x in Dialogue.of(history.messages[start:]).steps):
        return replace(place, new_from=start, repeats_reply=True)
    new = [at for at in history.from_app if at >= (start or 0)]
    said = (at for at in reversed(new) if clients.is_persons(history.messages[at]))
    return replace(place, new_from=next(said, new[0]))


def _in_run(finder: _Finder, place: Place, link: Link | None) -> Place:
    """In the link's run or, with a question, in the turn that follows it."""
    caller, question, address = finder.call.caller, finder.call.question, place.address
    if link and (question or caller.run_id in (None, link.run)):
        name = link.run if question is None else caller.run_id or _next_name(link, question)
        address = replace(address, run=name, conversation_id=link.conversation_id)
        return replace(place, address=address, follows=link.call_id, followed_run=link.run)
    if caller.run_id:
        # Calls that give only a run id share their conversation too.
        theirs = (x for x in finder.of_run(caller.run_id) if x.key == _latest_key(caller))
        if known := next(theirs, None) or addresses.find_run(finder.session, caller.actor, address):
            return replace(place, address=replace(address, conversation_id=known.conversation_id))
    return place


def may_be_further_step(session: Session, call: LiveCall, place: Place) -> bool:
    """Whether `pipelines` needs to look: the caller's last call was recent, and not the one shown."""
    caller = call.caller
    if call.question is None or caller.run_id or not caller.is_known:
        return False
    if caller.client.is_coding_agent:
        return False
    last = (
        None if call.request.is_history_kept else _Finder(session, call).latest(_latest_key(caller))
    )
    if last is None or last.run == place.followed_run or last.created_at < now() - ROUND_WITHIN:
        return False
    return (
        bool(caller.conversation_id)
        or not call.request.prompt
        or last.previous != call.prompt_digest
    )


def _sent_digest(call: LiveCall) -> str:
    """Of all the app's messages so far. It goes on from the last call's, where that is known."""
    request, place, history = call.request, call.place, call.history
    earlier = place.state.sent_digest if place.state else ""
    if request.is_history_kept:
        unknown = str(request.earlier_reply or request.conversation)
        return history.digest_from_app(0, history.end, earlier or unknown)
    start = place.new_from if place.repeats_reply and earlier else 0
    return history.digest_from_app(start, history.end, earlier if start else "")


def left_by(
    call: LiveCall, call_id: str, said: Sequence[Fields], names: Sequence[str], state: State
) -> Iterator[Fields]:
    """A link for each way in which a later call may show one of the model's replies."""
    caller, dialogue, address = call.caller, call.dialogue, call.place.address
    row = {
        "workspace_id": caller.actor.workspace_id,
        "run": address.run,
        "conversation_id": address.conversation_id,
        "call_id": call_id,
        "previous": "",
        "is_followed": False,
        "state": None,
        "created_at": now(),
    }
    end, sent = call.history.end, _sent_digest(call)
    count = call.kept_count + sum(at < end for at in call.history.from_app)
    with_state = row | {"state": state.as_json(sent_count=count, sent_digest=sent)}
    is_coding_agent = caller.client.is_coding_agent
    if caller.is_known or caller.run_id:
        latest = {"key": _latest_key(caller), "previous": call.prompt_digest}
        yield (with_state if is_coding_agent else row) | latest
    if call.request.is_stored:
        for name in filter(None, [*names, call.request.conversation]):
            yield with_state | {"key": _named_key(caller, name)}
    yield with_state | {"key": _request_key(call, sent)}
    if call.request.is_history_kept:
        yield with_state | {"key": _resent_key(call, sent, _gist(call, dialogue.reply(said)))}
        return
    # The names behind the first are those of its items.
    for name in names[1:] if call.request.is_stored else ():
        yield with_state | {"key": _exact_key(call, end, name)}
    # An app may keep its prefill out of the history.
    for asked in [dialogue, *[Dialogue(dialogue.steps)] * bool(dialogue.prefill)]:
        reply = asked.reply(said)
        yield with_state | {"key": _exact_key(call, end, _gist(call, reply))}
        turns = Dialogue([*asked.steps, *reply]).turns
        for key in () if is_coding_agent else _loose_keys(call, turns[-1]):
            yield row | {"key": key, "previous": _previous(call, turns)}


def save(session: Session, call: LiveCall, links: Sequence[Fields]) -> None:
    """Also marks those that led to the call as followed."""
    execute = session.connection().execute
    if name := call.place.followed_run:
        workspace_id = call.caller.actor.workspace_id
        # Parallel calls of one run would lock its links in different orders.
        lock(session, digest(workspace_id, "links", name))
        execute(_FOLLOWED, {"workspace": workspace_id, "name": name})
    renewed = "conversation_id", "call_id", "previous", "state", "created_at"
    statement = upsert(session.get_bind().dialect.name, CallLink, *renewed)
    # PostgreSQL refuses one key twice, and the order keeps two writes from a deadlock.
    execute(statement, [link for _, link in sorted({x["key"]: x for x in links}.items())])
