"""Whether a mistake's fix has held, by what evidence, and what to do next if it has not."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy.orm import Session

from app.core.knowledge import audience
from app.core.knowledge.audience import Audience
from app.core.knowledge.models import Item
from app.core.knowledge.prompt import cost_in_tokens
from app.core.record import observations, retrievals
from app.core.record.models import Run
from app.features.evaluation.live_results import LiveResult
from app.features.insights.occurrences import Occurrence
from app.features.insights.schemas import NextStep
from app.features.refinement.enforcing import tokens_to_judge


def _next_step(item: Item, run: Run, *, was_served: bool) -> NextStep | None:
    """None where it has been taken already, or would not have helped that run."""
    if was_served and not item.enforced:
        return NextStep(action="enforce", experience_id=item.id, tokens=tokens_to_judge(item))
    asker = Audience.recorded(run.app, run.domain, run.conversation.end_user)
    if not (was_served or item.pinned or item.kind == "correction") and audience.reaches(
        item, asker
    ):
        return NextStep(action="pin", experience_id=item.id, tokens=cost_in_tokens(item))
    return None


def state_of(
    session: Session,
    live: Sequence[Item],
    met: Sequence[Occurrence],
    tests: Mapping[str, LiveResult],
) -> dict[str, Any]:
    """The fields of a `Mistake` that say so. `met` has the latest first."""
    ids = [item.id for item in live]
    if (fixed_at := observations.fixed_at(session, ids) if live else None) is None:
        return {"status": "unproven" if live else "open"}
    seen = observations.counts(session, ids, fixed_at)
    results = (tests[id] for id in ids if id in tests)
    tested = min((x for x in results if x.at > fixed_at), key=lambda x: x.passed, default=None)
    evidence = {
        "fixed_at": fixed_at,
        "followed": (followed := seen["followed"] + seen["stopped"]),
        "missed": seen["missed"],
        "test": tested and ("passed" if tested.passed else "failed"),
        "replay_id": tested and tested.replay_id,
    }
    # An imported run was never served anything of ours.
    again = next((x for x in met if x.at > fixed_at and not x.imported), None)
    if again is None or (run := session.get(Run, again.run_id)) is None:
        is_proven = tested.passed if tested else followed and not seen["missed"]
        return evidence | {"status": "fixed" if is_proven else "unproven"}
    was_served = not retrievals.all_served(session, run).isdisjoint(ids)
    item = next((x for x in live if x.id == again.item_id), live[0])
    return evidence | {
        "status": "came_back",
        "why": "not_followed" if was_served else "not_served",
        "next_step": _next_step(item, run, was_served=was_served),
    }
