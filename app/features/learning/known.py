"""What reflection is shown of the store, and what a speaker may take back of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge import audience, gate, replacing, repository, voices
from app.core.knowledge.audience import Audience
from app.core.knowledge.history import ChangeSet
from app.core.knowledge.kinds import Fact
from app.core.knowledge.models import Event, Item
from app.core.knowledge.prompt import as_fact
from app.core.knowledge.voices import Voice
from app.core.record import sources, transcripts
from app.core.record.models import Conversation, Run
from app.core.workspaces.actor import Actor
from app.features.knowledge import related
from app.features.learning.models import Reflection
from app.kit.clock import now
from app.kit.messages import say
from app.kit.text import shorten
from app.search.searcher import Searcher

MAX_OWN, MAX_OTHERS = 10, 5
SEARCH_WIDTH = 24
LATER_TURNS = 6
MAX_CHARS = 300


@dataclass(frozen=True)
class Known:
    # What this person has said before, and then what else is served on the subject.
    own: Sequence[Item] = ()
    others: Sequence[Item] = ()
    # The user's messages since the words that are reflected on.
    afterwards: Sequence[str] = ()

    @property
    def lettered(self) -> dict[str, Item]:
        return dict(zip(ascii_uppercase, [*self.own, *self.others], strict=False))

    @property
    def lines(self) -> dict[str, str]:
        return {
            letter: "(said by this user) " * (item in self.own) + shorten(as_fact(item), MAX_CHARS)
            for letter, item in self.lettered.items()
        }


def known_to(searcher: Searcher, actor: Actor, reflection: Reflection, words: str) -> Known:
    """Nothing in it is kept from this user's prompt anyway, so a planted order can fish for nothing."""
    run = reflection.run
    theirs = Audience.of(actor, reflection.domain, run.conversation.end_user)
    with searcher.db.read() as session:
        own = session.scalars(_said_by(session, actor, reflection)).all()
        afterwards = _said_afterwards(session, reflection)
        here = set(
            session.scalars(sa.select(Run.id).filter_by(conversation_id=run.conversation_id))
        )
    subject = Item(body=Fact(shorten(words, MAX_CHARS)), only_for=actor.name, for_user=theirs.user)
    near = [x.item for x in related.candidates(searcher, actor, subject, SEARCH_WIDTH).found]
    ranks = {item.id: rank for rank, item in enumerate(near)}
    # A secret is shown only with the conversation that told it, so that it can be taken back there.
    own = [x for x in own if x.run_id in here or not gate.may_be_secret(x)]
    # Of what they said, the latest few and then the nearest.
    own = [*own[:3], *sorted(own[3:], key=lambda x: ranks.get(x.id, len(near)))][:MAX_OWN]
    others = [
        x for x in near if audience.is_on(x, theirs, now()) and x.id not in {y.id for y in own}
    ]
    return Known(own, others[:MAX_OTHERS], afterwards)


def _said_by(session: Session, actor: Actor, reflection: Reflection) -> sa.Select[Item]:
    """What this person may withdraw. A stranger's run may have taught a lesson, but that is not their word."""
    run, user = reflection.run, reflection.run.conversation.end_user
    claims = sa.select(Voice.item_id).filter_by(person=run.person)
    is_theirs = Item.id.in_(claims) & (Item.status == "pending")
    if user:
        is_theirs |= (Item.for_user == user) & ~Item.reviewed
    if reflection.speaker == "staff":
        same = Conversation.end_user == user if user else Conversation.id == run.conversation_id
        runs = sa.select(Run.id).join(Run.conversation).where(same)
        runs = runs.where(Run.workspace_id == run.workspace_id, Run.app == run.app, Run.trusted)
        expired = sources.named(session, run.workspace_id, "user", user) if user else ()
        is_theirs |= (Item.run_id.in_(runs) | Item.run_id.in_(expired)) & Item.believed
    ours = repository.in_workspace(actor, even_personal=True, even_confidential=True)
    learned = ours.where(Item.reflection_id != "")
    # Once a reviewer has reworded it, it is no longer what this person said.
    rewording = sa.select(Event).where(Event.item_id == Item.id)
    learned = learned.where(
        ~rewording.where(repository.mentions(Event.before, '"right_action"')).exists()
    )
    return (
        learned.where(is_theirs, Item.status.in_(replacing.IN_PLAY), ~(Item.pinned & Item.reviewed))
        .filter_by(app=reflection.app, enforced=False)
        .order_by(Item.id.desc())
        .limit(10 * MAX_OWN)
    )


def _said_afterwards(session: Session, reflection: Reflection) -> list[str]:
    later = sa.select(Run).filter_by(conversation_id=reflection.run.conversation_id)
    later = later.where(Run.created_at > reflection.run.created_at).order_by(Run.created_at)
    runs = session.scalars(later.where(Run.id.not_in(reflection.borrowed_from)).limit(LATER_TURNS))
    return [
        shorten(text, MAX_CHARS)
        for x in runs.all()
        if (text := transcripts.question_of(session, x))
    ]


def withdraw(change: ChangeSet, reflection: Reflection, id: str) -> bool:
    """A claim that others have made too only loses this voice."""
    session = change.session
    item = session.scalar(_said_by(session, change.actor, reflection).filter_by(id=id))
    if item is None:
        return False
    if item.said_by and item.status == "pending":
        session.execute(sa.delete(Voice).filter_by(item_id=id, person=reflection.run.person))
        voices.recount(session, item)
        if item.said_by:
            return True
    gate.settle(change.edit(item, "deleted", say("Its speaker took it back")), "deleted")
    return True
