"""Turns recurring mistakes into rules for a prompt, and recurring complaints into dimensions."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.orm import Session

from app.adapters.embeddings.interface import EmbeddingsUnavailable
from app.adapters.llm.errors import LlmError
from app.core.providers.asking import Llm, Prompt
from app.core.providers.budget import Purpose
from app.core.providers.llms import Llms
from app.core.record import sources, verdicts
from app.core.record.models import Run
from app.core.workspaces.actor import Actor, background_actor
from app.features.insights import mistakes, occurrences, suggestions
from app.features.insights.models import AppPrompt, Suggestion
from app.features.insights.occurrences import cluster, similarity
from app.features.insights.suggestions import LOOK_BACK
from app.kit.clock import new_id, now
from app.kit.database.engine import Database
from app.kit.errors import Unavailable
from app.kit.inputs import AnyText
from app.kit.jobs.models import Job
from app.kit.prompting import Prompts
from app.kit.redaction import redact
from app.kit.text import is_chinese, one_line, shorten
from app.search.searcher import Searcher

_prompts = Prompts(__file__)

MAX_INCIDENTS = 500
MIN_OCCURRENCES = 3
MAX_NEW = 5
MAX_EXAMPLES = 8


@dataclass(frozen=True)
class Incident:
    id: str
    fault: str
    remedy: str


class _Wording(BaseModel):
    text: AnyText
    title: AnyText = ""
    replaces: AnyText = ""


def _recurring_mistakes(
    db: Database, searcher: Searcher, actor: Actor, app: str
) -> Iterator[list[Incident]]:
    """Only a group's live lessons count. One that waits for review must not reach a prompt this way."""
    met = occurrences.since(db, actor, now() - LOOK_BACK, app)
    for group in mistakes.groups(db, searcher, actor, met, app):
        served = (x for x in group.items if x.status == "active" and not x.has_expired(now()))
        live = [x for x in served if x.kind == "lesson" and x.wrong_action]
        if live and max(group.people, sum(x.evidence for x in live)) >= MIN_OCCURRENCES:
            yield [Incident(x.id, x.wrong_action or "", x.right_action) for x in live]


def _complaints(session: Session, actor: Actor) -> list[Incident]:
    query = sa.select(Run).where(
        Run.workspace_id == actor.workspace_id,
        Run.disliked | Run.asked_again,
        sources.may_be_quoted(actor.workspace_id),
    )
    incidents = []
    for run in session.scalars(query.order_by(Run.created_at.desc()).limit(MAX_INCIDENTS)):
        comment = (
            verdicts.counting(verdicts.standing_on(session, run)).comment if run.disliked else None
        )
        # A bare dislike of an answer that we never saw says nothing of what to check.
        if said := comment or (run.question if run.has_trace or run.asked_again else None):
            incidents.append(Incident(run.id, said, said))
    return incidents


def _recurring_complaints(db: Database, searcher: Searcher, actor: Actor) -> list[list[Incident]]:
    with db.read() as session:
        incidents = _complaints(session, actor)
    pairs = [(incident.fault, incident.remedy) for incident in incidents]
    groups = cluster(similarity(searcher.model, pairs, {})) if pairs else []
    return [[incidents[at] for at in group] for group in groups if len(group) >= MIN_OCCURRENCES]


def _write(
    llms: Llms,
    actor: Actor,
    suggestion: Suggestion,
    group: Sequence[Incident],
    system_prompt: str,
) -> None:
    """Word the suggestion with the model or, failing that, from its most typical incident."""
    suggestion.title, suggestion.text = group[0].fault, group[0].remedy
    if suggestion.kind == "dimension":
        lead = (
            "回答不应再引起这样的不满："
            if is_chinese(group[0].fault)
            else "The answer gives no cause for this: "
        )
        suggestion.text = lead + group[0].fault
    examples = [list(dict.fromkeys([x.fault, x.remedy])) for x in group[:MAX_EXAMPLES]]
    material = {"examples": examples, "system_prompt": system_prompt}
    prompt = Prompt(_prompts.render(f"{suggestion.kind}.md"), material, temperature=0.2)
    llm = Llm(llms, actor, suggestion.id, seconds=actor.rules.call_timeout_seconds)
    with suppress(LlmError):
        found = llm.ask(Purpose.SUGGESTION, prompt, _Wording)
        suggestion.title = found.title or suggestion.title
        suggestion.text = found.text or suggestion.text
        if 0 < len(found.replaces) <= 500 and found.replaces in system_prompt:
            suggestion.replaces = found.replaces
    suggestion.title = shorten(one_line(redact(suggestion.title)), 120)
    suggestion.text = shorten(one_line(redact(suggestion.text)), 500)


def _ours(session: Session, actor: Actor) -> Sequence[Suggestion]:
    return session.scalars(sa.select(Suggestion).filter_by(workspace_id=actor.workspace_id)).all()


def _known(session: Session, actor: Actor, fresh: Suggestion) -> Suggestion | None:
    """The suggestion, in any state, that this one would repeat. Its own app's comes first."""
    found = (x for x in _ours(session, actor) if suggestions.stands_for(x, fresh))
    return min(found, key=lambda x: x.app != fresh.app, default=None)


def suggest(
    db: Database,
    searcher: Searcher,
    llms: Llms,
    actor: Actor,
    app: str = "",
    system_prompt: str | None = None,
) -> None:
    with db.write(actor.workspace_id) as session:
        if system_prompt:
            session.merge(
                AppPrompt(workspace_id=actor.workspace_id, app=app, text=redact(system_prompt))
            )
        stored = session.get(AppPrompt, (actor.workspace_id, app))
        # These are written anew below, from the lessons as they are now.
        for outdated in [x for x in _ours(session, actor) if suggestions.is_outdated(session, x)]:
            session.delete(outdated)
    # A lesson may be edited while the model writes.
    read_at = now()
    try:
        recurring = {
            "prompt": list(_recurring_mistakes(db, searcher, actor, app)),
            "dimension": [] if app else _recurring_complaints(db, searcher, actor),
        }
    except EmbeddingsUnavailable as error:
        raise Unavailable(str(error), "Suggestions need embeddings.") from None
    for kind, groups in recurring.items():
        room = MAX_NEW
        for group in groups:
            ids = [incident.id for incident in group]
            fresh = Suggestion(
                id=new_id(),
                workspace_id=actor.workspace_id,
                app=app,
                kind=kind,
                sources=ids,
                created_at=read_at,
            )
            with db.read() as session:
                is_new = _known(session, actor, fresh) is None
            if is_new and (room := room - 1) < 0:
                continue
            if is_new:
                _write(llms, actor, fresh, group, stored.text if stored else "")
            with db.write(actor.workspace_id) as session:
                known = _known(session, actor, fresh)
                if known and (known.app == app or known.status == "dismissed"):
                    # A decided one keeps its old sources too, by which it is recognised and counted.
                    earlier = [] if known.status == "open" else known.sources
                    known.sources = list(dict.fromkeys(ids + earlier))[: 2 * MAX_INCIDENTS]
                elif is_new and not known:
                    session.add(fresh)


def scheduled(db: Database, searcher: Searcher, llms: Llms, job: Job) -> None:
    with db.read() as session:
        actor = background_actor(session, job.workspace_id, "schedule")
        apps = session.scalars(
            sa.select(AppPrompt.app).filter_by(workspace_id=job.workspace_id)
        ).all()
    # Tomorrow's pass will do if embeddings are down today.
    with suppress(Unavailable):
        # The whole workspace comes last, and adds only what no app's suggestion says.
        for app in sorted({"", *apps}, reverse=True):
            suggest(db, searcher, llms, actor, app)
