"""Checks and revises an answer. Whatever fails, the caller gets the best version so far."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import OperationalError

from app.access.actor import Actor
from app.db import new_id
from app.dify import connections
from app.dify.client import DifyClient, DifyError
from app.errors import Unavailable
from app.providers import usage
from app.refinement import corrections
from app.refinement.calls import FAILURES, Calls
from app.refinement.models import Refinement
from app.refinement.rounds import Rounds
from app.refinement.schemas import (
    EvaluateRequest,
    Evaluation,
    Mode,
    RefineReply,
    RefineRequest,
    Round,
)
from app.retrieval import service as retrieval
from app.retrieval.prompt import prompt_block
from app.runtime import Runtime
from app.traces.masking import Mask

KNOWLEDGE_SECONDS = 10


@contextmanager
def _noting(troubles: list[str]) -> Iterator[None]:
    try:
        yield
    except (*FAILURES, DifyError) as error:
        troubles.append(str(error))
    except OperationalError:
        troubles.append("The database is unavailable.")


def _knowledge(
    rt: Runtime, actor: Actor, query: str, domain: str | None, deadline: float
) -> Iterator[str]:
    for connection in connections.of_workspace(rt.db, actor.workspace_id):
        if connection.dataset_id and connection.domain in (None, domain):
            seconds = min(KNOWLEDGE_SECONDS, max(deadline - time.monotonic(), 0.01))
            with DifyClient(connection, seconds) as dify:
                yield from dify.passages(connection.dataset_id, query)


def refine(
    rt: Runtime, actor: Actor, request: RefineRequest, started: float | None = None
) -> RefineReply:
    started = started or time.monotonic()
    calls = Calls(rt.llms, actor.rules, started + actor.rules.request_timeout_seconds)
    mask = Mask()
    troubles: list[str] = []
    query, sources = mask.hide(request.query), list(map(mask.hide, request.context))

    mode: Mode = "full" if request.mode == "auto" else request.mode
    if request.mode == "auto":
        with _noting(troubles):
            mode = calls.classify(query)
    if mode != "off" and not sources:
        with _noting(troubles):
            sources += map(mask.hide, _knowledge(rt, actor, query, request.domain, calls.deadline))
    recalled = retrieval.Recalled()
    if mode != "off" or not request.draft:
        with _noting(troubles):
            recalled = retrieval.recall(
                rt,
                actor,
                request.query,
                request.domain,
                request.run_id,
                with_lessons=not request.draft,
            )
    sources += [f"{known.problem}\n{known.right_action}" for known in recalled.corrections]

    rounds = Rounds(calls, query, sources)
    with _noting(troubles):
        draft = (
            mask.hide(request.draft)
            if request.draft
            else calls.draft(query, sources, prompt_block(query, recalled.lessons))
        )
        rounds.add(draft, by_model=not request.draft)
        rounds.run(mode)

    correction_id = None
    improved = bool(rounds.versions) and rounds.improved
    with _noting(troubles):
        _record(
            rt,
            actor,
            calls,
            Refinement(
                improved=improved, degraded=bool(troubles), seconds=time.monotonic() - started
            ),
        )
        correction_id = corrections.write_back(rt, actor, request, rounds) if improved else None
    best = rounds.best if rounds.versions else Round(answer="", usage=usage.total([]))
    return RefineReply(
        answer=mask.reveal(best.answer),
        passed=best.passed,
        score=best.score,
        revisions=rounds.revisions,
        rounds=[
            version.model_copy(update={"answer": mask.reveal(version.answer)})
            for version in rounds.versions
        ],
        degraded=bool(troubles),
        reason=" ".join(dict.fromkeys(troubles)) or None,
        mode=mode,
        usage=usage.total(calls.replies),
        retrieval_id=recalled.retrieval_id,
        correction_id=correction_id,
    )


def _record(rt: Runtime, actor: Actor, calls: Calls, refinement: Refinement) -> None:
    refinement.id, refinement.workspace_id, refinement.app = (
        new_id(),
        actor.workspace_id,
        actor.name,
    )
    usage.meter(rt.db, actor, "refinement", refinement.id, *calls.replies)
    with rt.db.write(None) as session:
        session.add(refinement)


def evaluate(rt: Runtime, actor: Actor, request: EvaluateRequest) -> Evaluation:
    """With no verdict there is an error, never a guess: a critical action may hang on it."""
    calls = Calls(rt.llms, actor.rules, time.monotonic() + actor.rules.request_timeout_seconds)
    mask = Mask()
    try:
        verdict = calls.evaluate(
            mask.hide(request.query),
            mask.hide(request.answer),
            list(map(mask.hide, request.context)),
            request.kind,
        )
    except FAILURES as error:
        raise Unavailable(str(error), "Try again, or run `hindsight-store doctor`.") from None
    finally:
        usage.meter(rt.db, actor, "refinement", new_id(), *calls.replies)
    return Evaluation(
        passed=verdict.passed and verdict.score >= actor.rules.pass_mark,
        score=verdict.score,
        issues=list(map(mask.reveal, verdict.issues)),
        suggestion=mask.reveal(verdict.suggestion),
        usage=usage.total(calls.replies),
    )
