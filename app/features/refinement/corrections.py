"""A revision that helped, kept so that the same miss need not be caught twice."""

import re
from collections.abc import Iterator

from app.core.knowledge import admission, gate, repository
from app.core.knowledge.kinds import Correction
from app.core.knowledge.models import Item
from app.core.knowledge.prompt import inert
from app.core.knowledge.schemas import MAX_FIELD_CHARS, ExperienceFilter, ItemContent
from app.core.record.models import Run
from app.core.traces.trace import Step, numbered
from app.core.workspaces.actor import Actor
from app.features.knowledge import items
from app.features.learning import checks, intake
from app.features.refinement.rounds import Rounds, unsupported
from app.features.refinement.schemas import RefineRequest
from app.kit.database.engine import Database
from app.kit.masking import without_numbers
from app.kit.redaction import redact
from app.kit.text import digest, is_chinese, shorten
from app.kit.words import substance
from app.search.writer import IndexWriter

# A correction is served to other conversations, so its question must be plainly whole.
STANDS_ALONE = 0.9
PAGE_SIZE = 200
_MARKUP = re.compile(r"(?m)^(?=\s{0,3}(?:#|-{3}|={3}))|(?=<)")


def write_back(
    db: Database,
    writer: IndexWriter,
    actor: Actor,
    request: RefineRequest,
    rounds: Rounds,
    run: Run,
) -> str:
    first, best = rounds.versions[0], rounds.best
    question, draft, answer, issues = (
        redact(without_numbers(text))
        for text in (rounds.query, first.answer, best.answer, "\n".join(first.issues))
    )
    fields = ItemContent.model_construct(
        problem=shorten(question, MAX_FIELD_CHARS),
        wrong_action=shorten(issues, MAX_FIELD_CHARS) or None,
        right_action=answer,
        domain=request.domain,
        run_id=run.id,
    )
    body = Correction(fields.problem, answer, draft, fields.wrong_action)
    # A model wrote it, whoever's key asked.
    correction = admission.draft(actor, fields, body, reviewed=False, run_label=run.label)
    is_follow_up = rounds.calls.conversation and substance(question) < STANDS_ALONE
    has_context = request.context or rounds.calls.conversation
    doubts = {
        "unsupported": not best.passed,
        "one_occasion": is_follow_up
        or (has_context and unsupported(answer, [question]))
        or checks.is_for_one_occasion(f"{question} {answer}"),
    }
    stored = items.create(
        db,
        writer,
        actor,
        correction,
        doubts=[gate.reason(code) for code, found in doubts.items() if found],
    ).item

    label = "修改后的回答：" if is_chinese(question) else "The corrected answer: "
    steps = [
        Step("user", question),
        Step("assistant", draft),
        Step("evaluation", issues),
        Step("evaluation", label + answer),
    ]
    key, trace = digest("correction", stored.id), intake.fitted(actor, numbered(steps, 1))
    with db.write(actor.workspace_id) as session:
        # The run may have been erased meanwhile, and the same correction is reflected on once.
        if (kept := session.get(Run, run.id)) and not intake.call_with_key(session, actor, key):
            submission = intake.Submission(trace, "refine", key, "corrected", stored.domain)
            intake.submit(session, actor, kept, submission)
    return stored.id


def as_document(db: Database, actor: Actor, domain: str | None) -> Iterator[str]:
    """The active corrections in Markdown, a section each, for a knowledge base."""
    query = repository.filtered(
        actor, ExperienceFilter(status="active", domain=domain), "correction"
    ).where(repository.IS_SHARED)
    cursor = ""
    while True:
        # No connection is held while the client reads.
        with db.read() as session:
            page = query.where(Item.id > cursor).order_by(Item.id).limit(PAGE_SIZE)
            if not (corrections := session.scalars(page).all()):
                return
        cursor = corrections[-1].id
        for correction in corrections:
            question, answer = (
                _MARKUP.sub(r"\\", text)
                for text in (inert(correction.problem), correction.right_action)
            )
            yield f"## {question}\n\n{answer}\n\n---\n\n"
