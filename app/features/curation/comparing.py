"""The job that has a model compare the facts that people wrote with their neighbours.

No rule on wording can do it: "female is K73" reads like the opposite of "male is M83".
"""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa
from pydantic import BaseModel, OnErrorOmit

from app.adapters.llm.errors import LlmRefused, LlmTimeout, UnreadableReply
from app.core.lessons import admission, links, repository
from app.core.lessons.models import Lesson
from app.core.providers import budget
from app.core.providers.asking import Llm, Prompt
from app.core.providers.budget import Purpose
from app.core.providers.llms import Llms
from app.core.workspaces.actor import Actor, background_actor
from app.features.curation import neighbours
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.prompting import Prompts
from app.kit.redaction import redact
from app.search.scope import Scope
from app.search.searcher import Searcher

_prompts = Prompts(__file__)

FACTS_A_CALL = 8
NEIGHBOURS_A_FACT = 5


class _Pairs(BaseModel):
    contradictions: list[OnErrorOmit[tuple[int, int]]]


@dataclass(frozen=True)
class FactComparer:
    db: Database
    searcher: Searcher
    llms: Llms

    def run(self, job: Job) -> None:
        """What is left without an LLM, or past the budget, waits for the schedule's next call."""
        with self.db.read() as session:
            actor = background_actor(session, job.workspace_id, "comparison")
            facts = repository.in_workspace(actor).filter_by(kind="fact", status="active")
            new = session.scalars(facts.filter_by(needs_comparing=True).limit(FACTS_A_CALL)).all()
            if not (self.llms and new) or budget.shortage(session, actor, Purpose.COMPARISON):
                return
        ids = {fact.id for fact in new}
        for fact in new:
            scope = Scope("fact", domains=[fact.domain])
            ids.update(
                list(neighbours.survey(self.searcher, actor, fact, scope))[:NEIGHBOURS_A_FACT]
            )
        with self.db.read() as session:
            listed = session.scalars(facts.where(Lesson.id.in_(ids)).order_by(Lesson.id)).all()
        pairs = self._ask(actor, listed) if len(listed) > 1 else []
        with self.db.write(job.workspace_id) as session:
            for pair in pairs:
                older, newer = (session.get_one(Lesson, fact.id) for fact in pair)
                is_unchanged = [older.fingerprint, newer.fingerprint] == [
                    x.fingerprint for x in pair
                ]
                if is_unchanged and _may_meet(older, newer) and not links.between(older, newer):
                    admission.record_conflict(session, actor, newer, older)
            for fact in new:
                same = sa.update(Lesson).filter_by(id=fact.id, fingerprint=fact.fingerprint)
                session.execute(same.values(needs_comparing=False))
        raise queue.Postpone(0.05)

    def _ask(self, actor: Actor, facts: Sequence[Lesson]) -> list[tuple[Lesson, Lesson]]:
        numbered = dict(enumerate(facts, 1))
        user = {number: redact(fact.problem) for number, fact in numbered.items()}
        prompt = Prompt(_prompts.render("compare.md"), user)
        try:
            found = Llm(self.llms, actor).ask(Purpose.COMPARISON, prompt, _Pairs)
        except (UnreadableReply, LlmRefused, LlmTimeout):
            return []
        known = (
            sorted(x) for x in found.contradictions if x[0] != x[1] and set(x) <= numbered.keys()
        )
        return [(numbered[older], numbered[newer]) for older, newer in known]


def _may_meet(older: Lesson, newer: Lesson) -> bool:
    apps = {older.only_for, newer.only_for} - {None}
    return (
        older.status == newer.status == "active" and older.domain == newer.domain and len(apps) < 2
    )
