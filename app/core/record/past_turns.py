"""Writes an imported conversation's turns into the record."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge.triggers import as_trigger
from app.core.record import addresses, messages, record, verdicts
from app.core.record.models import Call, Conversation, Message, Run, RunAlias
from app.core.record.verdicts import StoredVerdict, Verdict
from app.core.traces.trace import Step, Trace
from app.core.workspaces.actor import Actor
from app.kit.clock import new_id
from app.kit.wrappers import own_words

A_MOMENT = timedelta(milliseconds=1)


@dataclass(frozen=True)
class PastTurn:
    # Redacted. They hold a message of the user's.
    steps: Sequence[Step]
    prompt: Sequence[Step]
    at: datetime | None
    # The log's own id of it.
    id: str | None = None
    rating: Verdict | None = None


class TurnWriter:
    """Appends one conversation's turns, each as a run with one call."""

    def __init__(
        self,
        session: Session,
        actor: Actor,
        conversation: Conversation,
        import_id: str,
        end_user: str | None,
        domain: str | None,
    ) -> None:
        self._end_user, self._domain = end_user, domain or conversation.domain
        self._session, self._actor, self._conversation = session, actor, conversation
        self._alias = addresses.alias_for("import", import_id)
        # The positions of what has been said so far.
        self._history: list[int] = []
        self.earlier: Run | None = None
        self._added_last: Run | None = None
        self.new: list[Message] = []

    def go_on_from(self, run: Run, turn: PastTurn) -> None:
        [call, *_] = record.calls_of(self._session, run)
        self._complete(run, call, turn)
        if self.earlier and self.earlier is self._added_last:
            # The turn before it has come only now, so its message is to be read as a reply.
            run.follows_id, run.is_read = self.earlier.id, False
        self._history, self.earlier = [at for at, _ in messages.laid_out(call.layout)], run

    def _complete(self, run: Run, call: Call, turn: PastTurn) -> None:
        """A later export may have more of a turn: its answer, or a human agent's reply."""
        own = sa.select(Message.digest).filter_by(run_id=run.id).order_by(Message.position)
        stored, placed = self._session.scalars(own).all(), messages.laid_out(call.layout)
        has, more = turn.steps[: len(stored)], turn.steps[len(stored) :]
        if not (more and placed and stored == list(map(messages.digest_of, has))):
            return
        added = [messages.next_message(self._conversation, run.id, step) for step in more]
        if not any(step.role == "assistant" for step in has):
            for message in [x for x in added if x.role == "assistant"][-1:]:
                message.is_turn, run.is_read = True, False
        numbered = ((x.position, n) for n, x in enumerate(added, placed[-1][1] + 1))
        call.layout = messages.as_stretches([*placed, *numbered])
        call.length = sum(step.role != "user" for step in turn.steps)
        self._session.add_all(added)
        self.new += added

    def rate(self, rating: Verdict, *, is_new: bool) -> bool:
        """Rates the last turn, and says whether that is news. Nothing is queued: learning does that."""
        if (run := self.earlier) is None:
            return False
        standing = {} if is_new else verdicts.standing_on(self._session, run)
        rating = rating.model_copy(update={"trusted": run.trusted})
        known = standing.get("rating")
        is_same = known and (known.outcome, known.trusted) == (rating.outcome, rating.trusted)
        if known and is_same and rating.comment in (None, known.comment):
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
        at = turn.at or (earlier or conversation).created_at
        at = max(at, earlier.created_at + A_MOMENT) if earlier else at
        conversation.created_at = min(conversation.created_at, at)
        conversation.updated_at = max(conversation.updated_at, at)
        run = Run(
            id=new_id(),
            workspace_id=conversation.workspace_id,
            conversation=conversation,
            name=name,
            follows_id=earlier.id if earlier else None,
            app=conversation.app,
            domain=self._domain,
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
        if self._end_user != conversation.end_user:
            record.add_alias(self._session, run, "user", self._end_user)
        self.earlier = self._added_last = run
        self.new += own
