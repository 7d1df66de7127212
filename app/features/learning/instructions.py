"""Checks an app's knowledge against the lines that are new in its standing instructions, once."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

import sqlalchemy as sa
import structlog
from pydantic import BaseModel, OnErrorOmit
from sqlalchemy.orm import Session

from app.adapters.llm.errors import LlmRefused, LlmTimeout, UnreadableReply
from app.core.knowledge import admission, changes, gate, history, replacing, repository, steps
from app.core.knowledge.history import ChangeSet
from app.core.knowledge.models import Item, StoredStep
from app.core.knowledge.schemas import ExperienceCreate
from app.core.providers.asking import Llm, Prompt
from app.core.providers.budget import Purpose
from app.core.providers.llms import Llms
from app.core.record.models import Call
from app.core.workspaces.actor import Actor, background_actor
from app.features.knowledge.comparing import as_statement
from app.features.learning import workflows
from app.features.learning.models import CheckedInstructions
from app.features.learning.workflows import Line, Seen
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.messages import say
from app.kit.priority import yielding
from app.kit.prompting import Prompts
from app.kit.terms import cosine
from app.kit.text import digest, shorten
from app.kit.words import words

log = structlog.get_logger()
_prompts = Prompts(__file__)

# An app is looked at while one of the workspace's latest calls is its own, and this recent.
LATEST_CALLS, IN_USE = 1000, timedelta(minutes=5)
LINES_A_CHECK, ITEMS_A_CHECK, ITEMS_A_CALL = 100, 200, 40
MAX_LINE_CHARS, MAX_CONTEXT_CHARS, MAX_CHECKED = 500, 6000, 2000


class _Verdicts(BaseModel):
    # Each is an item's number, and a line's.
    overruled: list[OnErrorOmit[tuple[int, int]]]
    repeated: list[OnErrorOmit[tuple[int, int]]] = []


@dataclass(frozen=True)
class _Finding:
    item: Item
    line: Line
    is_overruled: bool


def _key(line: str) -> str:
    return digest(line)[:16]


def _is_open_to(item: Item, line: Line) -> bool:
    """What was said after the line came may be meant to correct it."""
    in_domain = item.domain is None or bool(line.domains & {None, item.domain})
    return item.said_at < line.since and in_domain and steps.admits(item.step, line.prompt)


@dataclass(frozen=True)
class InstructionChecker:
    db: Database
    llms: Llms

    def run(self, job: Job) -> None:
        with self.db.read() as session:
            actor = background_actor(session, job.workspace_id, "model")
            ours = sa.select(Call.app, Call.created_at).filter_by(workspace_id=job.workspace_id)
            latest = session.execute(ours.order_by(Call.id.desc()).limit(LATEST_CALLS))
            apps = sorted({app for app, at in latest if at > now() - IN_USE})
        for app in yielding(apps):
            with self.db.read() as session:
                runs = workflows.recent(session, job.workspace_id, app)
            self._follow_steps(actor, app, runs)
            if self.llms:
                self._check(actor, app, runs)

    def _follow_steps(self, actor: Actor, app: str, runs: Sequence[Seen]) -> None:
        """The app may have gained a step since an example was taught, or have lost one."""
        taught = repository.in_workspace(actor).filter_by(kind="example", only_for=app)
        taught = taught.where(Item.step.is_not(None), Item.status.in_(replacing.IN_PLAY))
        with self.db.read() as session:
            stored = session.execute(taught.with_only_columns(Item.id, Item.step)).all()
        prompts, moved = {x for seen in runs for x in seen.prompts}, {}
        found: dict[tuple[int, ...], StoredStep] = {}
        for id, old in yielding(stored):
            if old is None:
                continue
            if (own := tuple(old["own"])) not in found:
                found[own] = workflows.among(own, runs)
            if any(steps.admits(old, x) != steps.admits(found[own], x) for x in prompts):
                moved[id] = found[own]
        if moved:
            with self.db.write(actor.workspace_id) as session:
                for item in session.scalars(taught.where(Item.id.in_(moved))).all():
                    item.step = moved[item.id]
                    history.stamp(session, item)

    def _check(self, actor: Actor, app: str, runs: Sequence[Seen]) -> None:
        lines, gone = workflows.standing(runs)
        with self.db.read() as session:
            row = session.get(CheckedInstructions, (actor.workspace_id, app))
        had = row.lines if row else []
        # Nothing says that what an app had from the start is newer than its knowledge.
        old = [] if row else [_key(x.text) for x in lines if x.is_from_the_start]
        dropped = set(map(_key, gone))
        known = [key for key in (*had, *old) if key not in dropped]
        new = [x for x in lines if _key(x.text) not in known][:LINES_A_CHECK]
        if not new and known == had:
            return
        findings = self._ask(actor, self._items(actor, app, new), lines, new) if new else []
        with self.db.write(actor.workspace_id) as session:
            row = session.get(CheckedInstructions, (actor.workspace_id, app))
            if (row.lines if row else []) != had:
                # Another worker has taken over the job, and was quicker.
                raise queue.LeaseLost
            checked = [*known, *(_key(x.text) for x in new)][-MAX_CHECKED:]
            session.merge(
                CheckedInstructions(workspace_id=actor.workspace_id, app=app, lines=checked)
            )
            _keep(session, actor, app, findings)

    def _items(self, actor: Actor, app: str, new: Sequence[Line]) -> list[Item]:
        query = repository.in_workspace(actor).filter_by(
            status="active", for_user=None, confidential=False
        )
        query = query.where(Item.only_for.is_(None) | (Item.only_for == app))
        with self.db.read() as session:
            stored = session.scalars(query.where(Item.kind != "correction").order_by(Item.id)).all()
        items = [x for x in yielding(stored) if any(_is_open_to(x, line) for line in new)]
        if len(items) <= ITEMS_A_CHECK:
            return items
        said = [words(line.text) for line in new]
        nearness = {
            x: max(cosine(ours, theirs) for theirs in said)
            for x in yielding(items)
            for ours in [words(x.search_text)]
        }
        return sorted(items, key=lambda item: -nearness[item])[:ITEMS_A_CHECK]

    def _ask(
        self, actor: Actor, items: Sequence[Item], lines: Sequence[Line], new: Sequence[Line]
    ) -> list[_Finding]:
        llm, numbered_lines, findings = Llm(self.llms, actor), dict(enumerate(new, 1)), []
        about = {
            "instructions": shorten("\n".join(x.text for x in lines), MAX_CONTEXT_CHARS),
            "new_lines": {n: shorten(x.text, MAX_LINE_CHARS) for n, x in numbered_lines.items()},
        }
        for start in range(0, len(items), ITEMS_A_CALL):
            batch = dict(enumerate(items[start : start + ITEMS_A_CALL], 1))
            asked = about | {"items": {n: as_statement(x) for n, x in batch.items()}}
            prompt = Prompt(_prompts.render("instructions.md"), asked, tries=2)
            try:
                reply = llm.ask(Purpose.COMPARISON, prompt, _Verdicts)
            except (UnreadableReply, LlmRefused, LlmTimeout) as error:
                # Asking again each minute would spend the day's budget.
                log.warning("instructions_not_checked", cause=type(error).__name__)
                continue
            findings += [
                _Finding(batch[item], numbered_lines[line], pairs is reply.overruled)
                for pairs in (reply.overruled, reply.repeated)
                for item, line in pairs
                if item in batch and line in numbered_lines
            ]
        return [x for x in findings if _is_open_to(x.item, x.line)]


def _keep(session: Session, actor: Actor, app: str, findings: Sequence[_Finding]) -> None:
    why = say("The instructions of {app} have changed", app=app)
    with changes.apply(session, actor, "checked", why) as change:
        facts: dict[str, Item] = {}
        for finding in findings:
            seen, line = finding.item, shorten(finding.line.text, MAX_LINE_CHARS)
            item = session.get_one(Item, seen.id)
            is_as_seen = (item.fingerprint, item.said_at) == (seen.fingerprint, seen.said_at)
            if item.status != "active" or not is_as_seen:
                continue
            if item.only_for:
                code = "app_overrules" if finding.is_overruled else "app_repeats"
                gate.hold(change.edit(item), [gate.quoting(code, line)])
            elif finding.is_overruled:
                facts[line] = facts.get(line) or _as_fact(change, app, line, finding.line)
                if facts[line].status == "active":
                    replacing.oppose(change, facts[line], item)


def _as_fact(change: ChangeSet, app: str, text: str, line: Line) -> Item:
    """Other apps keep a shared item, so the line takes its place as a fact for this one."""
    written = ExperienceCreate.model_validate({"kind": "fact", "text": text})
    draft = admission.draft(
        change.actor, written, only_for=app, believed=True, reviewed=False, said_at=line.since
    )
    if twin := repository.twin_of(change.session, change.actor, draft):
        replacing.say_again(change.edit(twin), draft)
        return twin
    change.add(draft)
    return draft
