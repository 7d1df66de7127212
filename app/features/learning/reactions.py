"""Begins a reflection on what a user has said since a run was taken in."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.record import record, transcripts, verdicts
from app.core.record.models import Call, Run
from app.core.traces.trace import Step, numbered
from app.core.workspaces.actor import background_actor
from app.features.feedback import turns
from app.features.learning import intake, worth
from app.features.learning.models import Reflection, Speaker
from app.kit.clock import new_id
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.messages import say
from app.kit.text import shorten
from app.kit.wrappers import own_words


def reconsider(db: Database, job: Job) -> None:
    """A run that looked fine has displeased its user since: reflect on its answer as a failure."""
    with db.write(job.workspace_id) as session:
        queue.finish(session, job)
        run = session.get(Run, job.subject)
        if run is None or not verdicts.has_displeased(session, run):
            return
        standing = verdicts.standing_on(session, run)
        verdict, later = verdicts.counting(standing), turns.beside(session, run, later=True)
        # A bare dislike must not hide the words of the message that came with it.
        if later and "complaint" in standing and (verdict.inferred or not verdict.comment):
            words, is_trusted = own_words(transcripts.question_of(session, later)), later.trusted
        else:
            words, is_trusted, later = verdict.comment or "", verdict.trusted, None
        words = shorten(words, transcripts.MAX_TEXT_CHARS)
        done = [x for x in intake.reflections_on(session, run) if x.outcome == "failure"]
        is_news = words not in ("", turns.ASKED_AGAIN, *(x.feedback for x in done))
        # What a reviewer says is reflected on when they say it.
        if "reviewer" in standing or len(done) > (1 if is_news and later else 0):
            return
        speaker: Speaker = "staff" if run.trusted and is_trusted else "user"
        reaction = words or "The user disliked the answer."
        if (reflection := reflect_on_reaction(session, run, reaction, speaker)) and later:
            reflection.borrowed_from = [*reflection.borrowed_from, later.id]


def reflect_on_reaction(
    session: Session, run: Run, words: str, speaker: Speaker
) -> Reflection | None:
    """Reflect on the run's answer as a failure, with what was said of it. None if it has none."""
    call = transcripts.answering_call(session, record.calls_of(session, run))
    call = call or _call_of_turn(session, run)
    # The answer, or the end of the wait for one, has the run reconsidered.
    if call is None or call.is_open or not (trace := transcripts.trace_of(session, call)):
        return None
    reflection = intake.begin(session, call, trace, say("The run failed."), id=new_id())
    reflection.outcome, reflection.feedback, reflection.speaker = "failure", words, speaker
    return reflection


def _call_of_turn(session: Session, run: Run, *, needs_answer: bool = True) -> Call | None:
    """For a run that nobody reported, but whose question and answer came by /retrieve or /refine."""
    if not (answer := transcripts.answer_of(session, run)) and needs_answer:
        return None
    actor = background_actor(session, run.workspace_id, run.app)
    trace = numbered(
        [Step("user", transcripts.question_of(session, run)), Step("assistant", answer)], 1
    )
    fields = {"way_in": "reflect", "outcome": "unknown", "domain": run.domain}
    record.add_text(session, call := record.add_call(session, actor, run, trace, **fields), trace)
    return call


def reflect_on_correction(session: Session, run: Run) -> None:
    """The run's own message corrects a turn that only its history has."""
    call = transcripts.answering_call(session, record.calls_of(session, run))
    is_new = not any(
        x.outcome == "failure" or x.complaint for x in intake.reflections_on(session, run)
    )
    if call and is_new and (trace := transcripts.trace_of(session, call)):
        intake.begin(
            session, call, trace, worth.Sign.COMPLAINT.value, id=new_id()
        ).outcome = "failure"


def reflect_on_what_was_told(session: Session, run: Run) -> None:
    """The run's own message teaches something, or takes something back."""
    call = transcripts.answering_call(session, record.calls_of(session, run))
    call = call or _call_of_turn(session, run, needs_answer=False)
    is_new = (
        session.scalar(sa.select(Reflection.id).filter_by(run_id=run.id, outcome="told")) is None
    )
    if call and is_new and (trace := transcripts.trace_of(session, call)):
        why = say("The user told the agent something.")
        intake.begin(session, call, trace, why, id=new_id()).outcome = "told"
