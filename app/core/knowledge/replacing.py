"""The one rule for what is true: of two items that can't both hold, one replaces the other.

A model or a person says that two contradict. Which one wins is decided here, and kept as a link.
Serving only follows the links.
"""

from collections.abc import Collection
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge import gate, history, links
from app.core.knowledge.audience import covers, overlap
from app.core.knowledge.history import ChangeSet
from app.core.knowledge.models import Item, LinkKind
from app.kit.messages import say
from app.kit.text import fold

# On or waiting. Nothing is decided about the others.
IN_PLAY = ("active", "pending")
CONTRADICTING: tuple[LinkKind, ...] = ("conflicts", "supersedes", "superseded_by")


def _rank(item: Item) -> tuple[bool, datetime, str]:
    """A person who is believed comes before a model's inference, and then the later statement."""
    return item.believed, item.said_at, item.id


def outranks(first: Item, second: Item) -> bool:
    return _rank(first) > _rank(second)


def say_again(item: Item, repeat: Item) -> None:
    """Someone who is believed has said it once more, which may be later than its replacement."""
    if item.status == repeat.status == "active" and (repeat.believed or _is_users_own(repeat)):
        item.believed |= repeat.believed
        item.said_at = max(item.said_at, repeat.said_at)


def _is_users_own(item: Item) -> bool:
    """What a user said of themselves, which nobody has checked."""
    return bool(item.for_user and item.reflection_id and not item.reviewed)


def can_meet(first: Item, second: Item) -> bool:
    """A user's own words stand beside what is for all, and neither replaces the other."""
    is_apart = first.for_user != second.for_user and any(map(_is_users_own, (first, second)))
    return overlap(first, second) and not is_apart


def _stands_in_for_good(winner: Item, loser: Item) -> bool:
    return winner.expires_at is None and covers(winner, loser)


def linked(session: Session, item: Item, kinds: Collection[str] = CONTRADICTING) -> list[Item]:
    """The items that it is linked to in one of these ways. A merged copy contradicts nothing."""
    found = (session.get(Item, link["id"]) for link in item.links if link["kind"] in kinds)
    return [
        other
        for other in found
        if other
        and other.workspace_id == item.workspace_id
        and other.merged_into != item.id
        and item.merged_into != other.id
    ]


def is_replaced(session: Session, item: Item) -> bool:
    """For anybody."""
    return any(x.status == "active" for x in linked(session, item, ["superseded_by"]))


def left_without(session: Session, item: Item) -> list[Item]:
    """Those that it has turned off, though it does not reach all their audience, or not for good."""
    older = linked(session, item, ["supersedes"])
    return [x for x in older if x.status == "rejected" and not _stands_in_for_good(item, x)]


def undecided(session: Session, item: Item) -> list[Item]:
    """Those against which it is in review."""
    named = {x["other_id"] for x in item.review_reasons if x["code"] in ("conflict", "replaced")}
    return [other for other in linked(session, item) if other.id in named]


def link(
    change: ChangeSet,
    first: Item,
    second: Item,
    kind: LinkKind,
    *,
    learned: bool = False,
    is_judged: bool = True,
) -> None:
    for one, other, seen_as in ((first, second, kind), (second, first, links.inverse(kind))):
        change.edit(one, "linked", say("{link} {lesson}", link=say(seen_as), lesson=other.id))
    if kind == "supersedes" and links.between(first, second) != kind:
        _hand_over_enforcement(change, first, second)
    links.join(first, second, kind, learned=learned, is_judged=is_judged)


def _hand_over_enforcement(change: ChangeSet, winner: Item, loser: Item) -> None:
    """A new figure is held to as the old one was, unless the reviewer says otherwise."""
    is_chosen = "enforced" in (change.changed(winner) or {})
    if loser.enforced and loser.status == "active" and winner.kind != "correction":
        winner.enforced = winner.enforced or not is_chosen


def unlink(change: ChangeSet, first: Item, second: Item) -> None:
    for item in (first, second):
        change.edit(item, "linked", say("They no longer contradict each other"))
    links.part(first, second)


def oppose(change: ChangeSet, first: Item, second: Item) -> None:
    """Note that the two contradict. The rule picks the winner as the change ends."""
    known = links.to(first, second)
    if known and known["kind"] in CONTRADICTING:
        link(change, first, second, known["kind"], learned=known["learned"])
    else:
        link(change, first, second, "conflicts", learned=True)


def confirm(change: ChangeSet, item: Item) -> None:
    """A reviewer agrees that it replaces each item that it contradicts and outranks."""
    for other in linked(change.session, item):
        if other.status == "active" and outranks(item, other):
            link(change, item, other, "supersedes", is_judged=False)


def settle(change: ChangeSet, stated: Collection[Item]) -> None:
    """Apply the rule around all that the change has touched. `stated` are its new statements."""
    for item in stated:
        _meet_other_answers(change, item)
    for item in change.items:
        for other in linked(change.session, item):
            _decide(change, item, other)
    around = (x for item in change.items for x in (item, *linked(change.session, item)))
    for item in dict.fromkeys(around):
        _give_reasons(change, item)
        _follow_facts(change, item)


def ask_the_same(first: Item, second: Item) -> bool:
    """Two examples with one question, of which a prompt needs only one."""
    key = history.question_key(first)
    return key is not None and key == history.question_key(second)


def _meet_other_answers(change: ChangeSet, example: Item) -> None:
    """It takes no model to see that two examples have the same question."""
    if (key := history.question_key(example)) is None:
        return
    same = sa.select(Item).filter_by(workspace_id=example.workspace_id, question_key=key)
    for other in change.session.scalars(same.where(Item.status.in_(IN_PLAY))).all():
        are_on = example.status == other.status == "active"
        differ = fold(example.right_action) != fold(other.right_action)
        if other is example or not can_meet(example, other) or links.is_current(example, other):
            continue
        is_new_answer = example.reviewed and links.between(example, other) is None
        if are_on and is_new_answer and outranks(example, other):
            link(change, example, other, "supersedes")
        elif are_on or differ:
            oppose(change, example, other)


def _decide(change: ChangeSet, first: Item, second: Item) -> None:
    if not first.status == second.status == "active":
        return
    loser, winner = sorted((first, second), key=_rank)
    known = links.to(winner, loser)
    if not can_meet(first, second):
        unlink(change, first, second)
    elif known and known["kind"] == "supersedes":
        if not known["learned"] and _stands_in_for_good(winner, loser):
            turn_off(change, winner, loser)
    elif _is_users_own(winner) and _is_users_own(loser):
        turn_off(change, winner, loser)
    elif not winner.believed or (takes_a_reviewer(loser) and not winner.reviewed):
        # An inference may come from a stranger's run, and takes nothing out of anyone's prompt.
        _wait(change, winner, loser)
    elif loser.enforced and loser.check and not (winner.enforced and winner.check):
        # The calls that its check stops would go out on a model's word that the two contradict.
        _wait(change, winner, loser)
    elif (
        loser.stated_in > winner.stated_in
        and not loser.reviewed
        and _stands_in_for_good(winner, loser)
    ):
        # Nobody would ever be served it, yet it may be the first news of a change.
        _wait(change, loser, winner)
    else:
        link(change, winner, loser, "supersedes", learned=True, is_judged=False)


def takes_a_reviewer(item: Item) -> bool:
    return item.enforced or (item.pinned and item.reviewed)


def _wait(change: ChangeSet, item: Item, other: Item) -> None:
    link(change, item, other, "conflicts", learned=True, is_judged=False)
    gate.hold(item, [gate.reason("conflict", other.id)])


def turn_off(change: ChangeSet, winner: Item, loser: Item) -> None:
    """What the loser had replaced must not come back, so the winner now replaces that."""
    link(change, winner, loser, "supersedes", is_judged=False)
    # Rejected, so that reflection does not bring it back.
    gate.settle(loser, "rejected")
    for older in linked(change.session, loser, ["supersedes"]):
        is_open = links.between(winner, older) in (None, "supersedes") and older is not winner
        if is_open and can_meet(winner, older) and outranks(winner, older):
            link(change, winner, older, "supersedes", is_judged=False)
            _decide(change, winner, older)


def _give_reasons(change: ChangeSet, item: Item) -> None:
    """Review shows what a waiting item contradicts, and each replacement that nobody confirmed."""
    if item.status not in IN_PLAY:
        return
    due = []
    for other in linked(change.session, item):
        known = links.to(item, other)
        if known is None or other.status not in IN_PLAY or not can_meet(item, other):
            continue
        if known["kind"] == "supersedes" and other.status == "active":
            # Approving a waiting item may turn the other off, so its card shows both.
            is_open = known["learned"] or item.status == "pending"
            due += [gate.reason("replaced", other.id)] if is_open else []
        elif item.status == "pending" and known["kind"] != "supersedes":
            due.append(gate.reason("conflict", other.id))
    had = item.review_reasons
    kept = [x for x in had if x in due or x["code"] not in ("conflict", "replaced")]
    reasons = [*kept, *(x for x in due if x not in kept)]
    if item.status == "pending" and all(x["code"] == "replaced" for x in reasons):
        reasons.append(gate.reason("held"))
    if reasons != had:
        change.edit(item, "linked", say("A conflict was decided"))
        item.review_reasons, item.in_review = reasons, bool(reasons)


def _follow_facts(change: ChangeSet, item: Item) -> None:
    """An example is served only for similar questions, which would leave the others with neither."""
    older = linked(change.session, item, ["supersedes"]) if item.kind != "fact" else ()
    replaces_fact = any(x.kind == "fact" or x.pinned or x.replaces_fact for x in older)
    if replaces_fact != bool(item.replaces_fact):
        item.replaces_fact = replaces_fact
        history.stamp(change.session, item)
