"""Whom a proposal is for, and whether it waits: by who said it, and what kind of thing it is.

Whatever a model says, a stranger's fact or example reaches no other user's prompt unapproved.
"""

from datetime import UTC, datetime, time

from app.core.knowledge.models import Item
from app.core.traces import quotes
from app.core.traces.trace import Trace
from app.features.learning import checks
from app.features.learning.models import Reflection
from app.features.learning.proposals import Proposal
from app.kit.clock import now
from app.kit.messages import say

_ON_WHO_SPOKE = ("user_claim", "unquoted", "planted")


def weigh(proposal: Proposal, reflection: Reflection, trace: Trace, *, remembers: bool) -> None:
    """`remembers` is whether the app's key allows what is for one user."""
    if (item := proposal.item) is None:
        return
    verdict = proposal.verdict
    if verdict and verdict.until:
        item.expires_at = datetime.combine(verdict.until, time(23, 59, 59), UTC)
    if verdict and verdict.confidential and verdict.holds_for != "speaker":
        # The finding is kept also if the item is not.
        proposal.wrote = {}
    if item.has_expired(now()):
        proposal.drop(say("It held only until a day that has passed."))
    elif verdict and verdict.holds_for == "once":
        proposal.drop(say("It holds for this request only, or was not meant."))
    elif verdict and verdict.holds_for == "speaker":
        _for_the_speaker(proposal, item, reflection, trace, remembers)
    else:
        {"reviewer": _by_reviewer, "staff": _by_staff, "user": _by_stranger}[reflection.speaker](
            proposal, item, reflection, trace
        )
        if verdict and verdict.confidential:
            item.confidential, item.reviewed = True, False
            proposal.doubts.append("confidential")


def _stands_in(proposal: Proposal, item: Item, *spoken: str) -> bool:
    words = [item.right_action, *([proposal.quotation.text] if proposal.quotation else [])]
    return any(quotes.place_in(text, quote) for text in spoken for quote in words)


def _for_the_speaker(
    proposal: Proposal, item: Item, reflection: Reflection, trace: Trace, remembers: bool
) -> None:
    """Their own unchecked words reach only their own prompt, so nobody has to approve them."""
    user, app = reflection.run.conversation.end_user, reflection.served_app
    if not (remembers and user and app) or reflection.run.imported:
        proposal.drop(say("It is about one user, and this app does not remember its users."))
        proposal.wrote = {}
    elif not _stands_in(proposal, item, *trace.texts("user", "feedback")):
        proposal.drop(say("It is about one user, who did not say it."))
    else:
        item.for_user, item.only_for, item.pinned = user, app, item.kind == "lesson"
        proposal.doubts, proposal.passage = [], None


def _by_reviewer(proposal: Proposal, item: Item, reflection: Reflection, trace: Trace) -> None:
    comment = reflection.feedback or ""
    # Commenting on a run does not approve what its user claimed in it.
    is_theirs = not checks.has_users_value(item.right_action, trace, comment)
    if is_theirs and _stands_in(proposal, item, comment):
        proposal.doubts = [x for x in proposal.doubts if x not in _ON_WHO_SPOKE]
        item.pinned = proposal.is_order
    elif item.kind != "lesson":
        proposal.doubts.append("user_claim")
    item.reviewed = proposal.is_believed = not proposal.doubts


def _by_staff(proposal: Proposal, item: Item, reflection: Reflection, trace: Trace) -> None:
    # Whoever refuses a call says why inside its result. Both the reader and the second look saw that.
    is_refusal = (
        reflection.outcome == "told" and proposal.is_order and "user_claim" in proposal.doubts
    )
    spoken = [*trace.texts("user", "feedback"), *(trace.texts("tool") if is_refusal else ())]
    if _stands_in(proposal, item, *spoken):
        if "user_claim" in proposal.doubts or proposal.is_order:
            # What staff tell their own assistant must not reach the public one.
            item.only_for = reflection.served_app
        item.pinned = proposal.is_order and "user_claim" in proposal.doubts
        lifted = _ON_WHO_SPOKE if is_refusal else ("user_claim", "unquoted")
        proposal.doubts = [x for x in proposal.doubts if x not in lifted]
        proposal.is_believed = True
    elif item.kind != "lesson":
        proposal.doubts.append("unquoted")
    elif proposal.is_order and reflection.outcome == "told":
        proposal.doubts.append("avoids_action")


def _by_stranger(proposal: Proposal, item: Item, reflection: Reflection, trace: Trace) -> None:
    """Only a lesson that the run itself bears out rests on nobody's word."""
    if item.kind != "lesson" or reflection.outcome == "told":
        proposal.doubts.append("user_claim")
