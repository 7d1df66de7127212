"""Who is believed: what a proposal's doubts come to, given who spoke in its run."""

from app.core.traces import quotes
from app.core.traces.trace import Trace
from app.features.reflection import checks
from app.features.reflection.models import Reflection
from app.features.reflection.proposals import Proposal

_ON_WHO_SPOKE = ("user_claim", "unquoted", "planted")


def weigh(proposal: Proposal, reflection: Reflection, trace: Trace) -> None:
    if (item := proposal.lesson) is None:
        return
    words = [item.right_action, *([proposal.quotation.text] if proposal.quotation else [])]

    def stands_in(*spoken: str) -> bool:
        return any(quotes.place_in(text, quote) for text in spoken for quote in words)

    if reflection.speaker == "reviewer":
        comment = reflection.feedback or ""
        # Commenting on a run does not approve what its user claimed in it.
        if stands_in(comment) and not checks.has_users_value(item.right_action, trace, comment):
            proposal.doubts = [x for x in proposal.doubts if x not in _ON_WHO_SPOKE]
        elif item.kind != "lesson":
            proposal.doubts.append("user_claim")
        item.reviewed = proposal.is_believed = not proposal.doubts
        return
    if reflection.speaker == "user":
        # Whatever the second look says, nobody unknown puts words into every prompt.
        proposal.doubts += [] if item.kind == "lesson" else ["user_claim"]
        return
    if stands_in(*trace.texts("user", "feedback")):
        if "user_claim" in proposal.doubts:
            # What staff tell their own assistant must not reach the public one.
            item.only_for = reflection.served_app
        proposal.doubts = [x for x in proposal.doubts if x not in ("user_claim", "unquoted")]
        proposal.is_believed = True
    elif item.kind != "lesson":
        proposal.doubts.append("unquoted")
