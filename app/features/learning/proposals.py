"""An item that the model wrote, on its way to the store: checked against its run, and drafted."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from app.core.knowledge import admission, history, triggers
from app.core.knowledge.models import Item
from app.core.traces import quotes
from app.core.traces.trace import Trace
from app.core.workspaces.actor import Actor
from app.features.feedback.reader import is_complaint
from app.features.learning import checks
from app.features.learning.asking import Answer
from app.features.learning.models import Reflection
from app.features.learning.schemas import Quotation
from app.features.serving.situations import situation_of
from app.kit import personal
from app.kit.errors import Invalid
from app.kit.messages import say, sentences
from app.kit.redaction import redact
from app.kit.text import as_text, fold, shorten
from app.kit.words import says_something

MAX_FACTS_A_RUN = 8
NOT_THE_AGENTS_FAULT = say("The model blames the user or an outage, so there is no lesson in it.")


@dataclass
class Proposal:
    wrote: dict[str, str]
    # Why it is not kept. Otherwise there is an `item`.
    dropped: str | None = None
    # The second look's own words on that.
    why_dropped: str = ""
    item: Item | None = None
    hints: Sequence[str] = ()
    quotation: Quotation | None = None
    # The codes of its reasons for review.
    doubts: list[str] = field(default_factory=list)
    # The ids of the stored lessons of which the second look said so.
    repeats: list[str] = field(default_factory=list)
    contradicts: list[str] = field(default_factory=list)
    # A reviewer or a trusted key's user said it.
    is_believed: bool = False
    verdict: checks.Check | None = None
    # The app's own words that say otherwise.
    passage: str | None = None

    @property
    def is_order(self) -> bool:
        return bool(
            self.verdict and self.verdict.order and self.item and self.item.kind == "lesson"
        )

    @property
    def is_private(self) -> bool:
        """Confidential or about its speaker, whether or not it is kept."""
        verdict = self.verdict
        return bool(verdict and (verdict.confidential or verdict.holds_for == "speaker"))

    def drop(self, reason: str) -> None:
        self.dropped, self.item = reason, None


def request_behind(trace: Trace, step: int | None) -> str:
    """What the user wanted at that step: not a greeting, a "yes" or the complaint that followed."""
    asked = [s for s in trace.steps if s.role != "user" or not is_complaint(s.text)]
    until = [s for s in asked if s.number <= (step or 10**9)]
    return situation_of(until if any(s.role == "user" for s in until) else asked).request


def _within_limits(items: list[dict[str, Any]], most_lessons: int) -> list[dict[str, Any]]:
    """One message may define more things than a run can teach lessons."""
    lessons = [item for item in items if "right_action" in item][:most_lessons]
    return [x for x in items if "right_action" not in x][:MAX_FACTS_A_RUN] + lessons


def propose(
    actor: Actor, reflection: Reflection, trace: Trace, shown: Trace, answer: Answer
) -> list[Proposal]:
    """`shown` is the trace as the model saw it, which may be cut."""
    private, proposals = checks.personal_values(trace), []
    for item in _within_limits(answer.experiences, actor.rules.max_lessons_per_run):
        texts = {
            name: as_text(item[name])
            for name in (*history.WORDING, "text", "question", "answer")
            if item.get(name)
        }
        proposal = Proposal({name: shorten(redact(text), 500) for name, text in texts.items()})
        proposals.append(proposal)
        try:
            written = checks.Written.model_validate(item)
        except ValidationError as error:
            first = error.errors()[0]
            proposal.drop(
                say("Its {field} is unusable: {why}.", field=first["loc"][0], why=first["msg"])
            )
            continue
        except Invalid as error:
            proposal.drop(say("Its {field} is unusable: {why}.", field=error.field, why="missing"))
            continue
        # What the user made known holds whoever is to blame for the answer.
        is_excused = answer.fault in ("user", "outage") and reflection.outcome != "told"
        if is_excused and written.kind == "lesson":
            proposal.drop(NOT_THE_AGENTS_FAULT)
        elif reason := checks.reason_to_drop(written, trace, private):
            proposal.drop(reason)
        else:
            written.step = written.step or answer.step
            proposal.item = _draft(actor, reflection, trace, written)
            proposal.item.check = checks.proven_check(written, trace, private)
            proposal.hints = (
                written.triggers[: checks.MAX_WRITTEN_TRIGGERS] if written.kind == "lesson" else []
            )
            if (step := quotes.step_with(shown, written.quote)) is not None:
                proposal.quotation = Quotation(
                    step=step, text=written.quote[: quotes.MAX_QUOTE_CHARS]
                )
            proposal.doubts = checks.doubts(
                written, trace, is_quoted=step is not None, is_trusted=reflection.speaker != "user"
            )
    return proposals


def _draft(actor: Actor, reflection: Reflection, trace: Trace, written: checks.Written) -> Item:
    # Models echo a scene as it was listed: "tool_call（工具调用）".
    scene = actor.find_scene(fold(written.scene).partition("(")[0])
    facts = {
        "scene": scene if scene and written.kind == "lesson" else "other",
        "domain": reflection.domain,
        "run_id": reflection.run_id,
        "source_query": request_behind(trace, written.step),
    }
    return admission.draft(
        actor,
        written.model_copy(update=facts),
        proposed_scene=None if scene else shorten(redact(written.scene), 60),
        run_label=reflection.run.label,
        reflection_id=reflection.id,
        said_at=reflection.said_at,
        fault_step=written.step,
        only_for=None if written.kind == "lesson" else reflection.served_app,
    )


def keep_apart(proposed: Sequence[Proposal], reflection: Reflection) -> None:
    """One message may hold a secret and something for all. What is for all must not quote it."""
    has_private = any(proposal.is_private for proposal in proposed)
    for proposal in (x for x in proposed if not x.is_private):
        # A message that only tells a fact is no question for it, and may tell more than was written down.
        is_told = reflection.outcome == "told" and proposal.item and proposal.item.kind == "fact"
        if proposal.item and (has_private or is_told):
            proposal.item.source_query, proposal.hints = None, ()


def remove_personal(actor: Actor, proposal: Proposal, private: Collection[str]) -> None:
    """Drop a lesson that holds one of these values. Otherwise give it its hints, without them."""
    proposal.wrote = {name: personal.masked(text, private) for name, text in proposal.wrote.items()}
    if (item := proposal.item) is None:
        why = personal.masked(proposal.why_dropped, private)
        proposal.dropped = sentences(proposal.dropped, why and say("{words}", words=why))
        return
    if checks.is_personal(item, private):
        if item.kind == "lesson":
            proposal.drop(checks.ONE_OCCASION)
            return
        proposal.doubts.append("one_occasion")
    request = personal.masked(item.source_query or "", private)
    item.source_query = (
        triggers.as_trigger(request) if says_something(request) and item.kind != "example" else None
    )
    for text in proposal.hints:
        if not personal.holds_any(text, private):
            triggers.learn(item, text, "written", cap=actor.rules.max_triggers, run_id=item.run_id)
