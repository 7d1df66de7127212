"""A revision that helped, kept so that the same miss need not be caught twice."""

import re
from collections.abc import Iterator

from app.access.actor import Actor
from app.db import Database, new_id
from app.experiences import repository, writing
from app.experiences.models import Experience
from app.experiences.schemas import MAX_FIELD_CHARS, ExperienceCreate, ExperienceFilter
from app.feedback.turns import Turn
from app.refinement import grounding
from app.refinement.rounds import Rounds
from app.refinement.schemas import RefineRequest
from app.reflection import checks, intake
from app.retrieval.prompt import inert
from app.runtime import Runtime
from app.text import digest, is_chinese, shorten
from app.traces.masking import without_numbers
from app.traces.redaction import redact
from app.traces.trace import Step, numbered

_MARKUP = re.compile(r"(?m)^(?=\s{0,3}(?:#|-{3}|={3}))|(?=<)")


def write_back(rt: Runtime, actor: Actor, request: RefineRequest, rounds: Rounds) -> str:
    run_id = request.run_id or new_id()
    first, best = rounds.versions[0], rounds.best
    question, draft, answer, issues = (
        redact(without_numbers(text))
        for text in (rounds.query, first.answer, best.answer, "\n".join(first.issues))
    )
    fields = ExperienceCreate.model_construct(
        problem=shorten(question, MAX_FIELD_CHARS),
        wrong_action=shorten(issues, MAX_FIELD_CHARS) or None,
        right_action=answer,
        domain=request.domain,
        run_id=run_id,
    )
    # A model wrote it, whoever's key asked.
    correction = writing.draft(actor, fields, kind="correction", draft=draft, reviewed=False)
    doubts = {
        "from_context": bool(request.context and grounding.unsupported(answer, [question])),
        "not_passed": not best.passed,
        "one_occasion": checks.is_for_one_occasion(f"{question} {answer}"),
    }
    stored, _ = writing.create(
        rt, actor, correction, suspicions=[code for code, found in doubts.items() if found]
    )

    label = "修改后的回答：" if is_chinese(question) else "The corrected answer: "
    steps = [
        Step("user", question),
        Step("assistant", draft),
        Step("evaluation", issues),
        Step("evaluation", label + answer),
    ]
    turn = Turn(run_id, question)
    submission = intake.Submission(
        intake.fitted(actor, numbered(steps, 1)),
        digest("correction", stored.id),
        "corrected",
        turn,
        request.domain,
    )
    with rt.db.write(actor.workspace_id) as session:
        intake.submit(session, actor, submission)
    rt.work_arrived.set()
    return stored.id


def as_document(db: Database, actor: Actor, domain: str | None) -> Iterator[str]:
    """The active corrections in Markdown, a section each, for a knowledge base."""
    query = repository.filtered(
        actor, ExperienceFilter(status="active", domain=domain), "correction"
    )
    with db.read() as session:
        for correction in session.scalars(
            query.order_by(Experience.id).execution_options(yield_per=200)
        ):
            question, answer = (
                _MARKUP.sub(r"\\", text)
                for text in (inert(correction.problem), correction.right_action)
            )
            yield f"## {question}\n\n{answer}\n\n---\n\n"
