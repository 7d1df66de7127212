"""Reads an app's recent system prompts: which steps it has, and which of their lines stand."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from difflib import SequenceMatcher
from itertools import takewhile

import sqlalchemy as sa
from sqlalchemy.orm import Session, contains_eager

from app.core.knowledge.models import StoredStep
from app.core.knowledge.steps import NO_PROMPT, SystemPrompt
from app.core.record import record, transcripts
from app.core.record.models import Call, Prompt, Run
from app.core.traces.trace import Step
from app.kit.terms import cosine
from app.kit.words import words

RECENT_CALLS = 200
MAX_OTHER_KEYS = 200
# A line stands once so many people have had it in a row. One that has come and gone before is
# more likely a retrieved document, and needs more.
PEOPLE, PEOPLE_AFTER_A_GAP = 3, 10
# Questions this close would retrieve the same documents.
SAME_SUBJECT = 0.25
# First lines this alike differ only by a variable.
SAME_OPENING, OPENING_CHARS = 0.75, 100


@dataclass
class Seen:
    """A run, with the system prompts of its calls."""

    run: Run
    prompts: list[SystemPrompt] = field(default_factory=list)
    lines: set[str] = field(default_factory=set)
    keys: set[int] = field(default_factory=set)


def recent(session: Session, workspace_id: int, app: str, also: Sequence[Call] = ()) -> list[Seen]:
    """The newest first."""
    query = sa.select(Call).filter_by(workspace_id=workspace_id, app=app).join(Run)
    query = query.where(Call.layout.is_not(None), ~Call.is_open, ~Run.imported)
    query = query.options(contains_eager(Call.run)).order_by(Call.id.desc()).limit(RECENT_CALLS)
    calls = list(dict.fromkeys([*session.scalars(query), *also]))
    stored = sa.select(Prompt).where(Prompt.id.in_({x.prompt_id for x in calls if x.prompt_id}))
    prompts = {x.id: _read(x) for x in session.scalars(stored)}
    runs: dict[str, Seen] = {}
    for call in calls:
        seen = runs.setdefault(call.run_id, Seen(call.run))
        if prompt := prompts.get(call.prompt_id or ""):
            seen.prompts.append(prompt)
            seen.lines.update(prompt.lines)
            seen.keys.update(prompt.keys)
    return sorted(runs.values(), key=lambda seen: seen.run.created_at, reverse=True)


def _read(prompt: Prompt) -> SystemPrompt:
    return SystemPrompt.of(Step(**step) for step in prompt.content)


def _reply_of(session: Session, call: Call) -> str:
    trace = transcripts.trace_of(session, call, context=0)
    return trace.answer if trace else ""


def _is_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "```json"))


def step_of(session: Session, run: Run, answer: str) -> StoredStep | None:
    """For an example that is taught on this run: the step that gave the answer."""
    calls = record.calls_of(session, run)
    # An extractor may have spoken last, but an answer in prose does not correct its JSON.
    alike = [x for x in calls if _is_json(_reply_of(session, x)) == _is_json(answer)]
    call = transcripts.answering_call(session, alike or calls)
    prompt = (
        _read(session.get_one(Prompt, call.prompt_id)) if call and call.prompt_id else NO_PROMPT
    )
    if not (call and prompt.keys and run.served_app):
        return None
    own_calls = [x for x in calls if x is call or not x.is_open]
    return among(prompt.keys, recent(session, run.workspace_id, call.app, own_calls))


def among(keys: Collection[int], runs: Sequence[Seen]) -> StoredStep:
    """The step with these keys, set off from those that the app runs beside it."""
    own, others = frozenset(keys), Counter[int]()
    # A prompt that came only after this one's last use may be this one, rewritten.
    last = next((at for at, seen in enumerate(runs) if own & seen.keys), len(runs))
    runs = runs[last:]
    nearest = {
        seen.run.id: max(seen.prompts, key=lambda x: len(own & x.keys))
        for seen in runs
        if own & seen.keys
    }
    beside: dict[int, set[str | None]] = defaultdict(set)
    opening = next((x.lines[0][:OPENING_CHARS] for x in nearest.values()), "")
    for seen in runs:
        ours = nearest.get(seen.run.id)
        for prompt in (x for x in seen.prompts if x.keys and x is not ours):
            if own.isdisjoint(prompt.keys) and (ours or not _opens_like(prompt, opening)):
                others.update(prompt.keys)
            elif ours and prompt.keys - ours.keys and ours.keys - prompt.keys:
                for key in prompt.keys:
                    beside[key].add(seen.run.question)
    # Steps may share a preamble. So does an answer that was tried again with other documents,
    # but that does not come with question after question.
    standing = {key: len(asked) for key, asked in beside.items() if len(asked) > 1}
    if standing.keys() - own and own - standing.keys():
        others.update(standing)
    commonest = sorted(others, key=lambda key: (key not in own, -others[key], key))
    return {"own": sorted(own), "others": sorted(commonest[:MAX_OTHER_KEYS])}


def _opens_like(prompt: SystemPrompt, opening: str) -> bool:
    return SequenceMatcher(None, prompt.lines[0][:OPENING_CHARS], opening).ratio() >= SAME_OPENING


@dataclass(frozen=True)
class Line:
    """One of a step's standing instructions."""

    text: str
    prompt: SystemPrompt
    since: datetime
    # Those of the runs that had it.
    domains: frozenset[str | None]
    # It may be older than the runs that were read.
    is_from_the_start: bool


def standing(runs: Sequence[Seen]) -> tuple[list[Line], set[str]]:
    """The lines that stand, and those that their step no longer has."""
    lines, gone = dict[str, Line](), set[str]()
    is_cut = sum(len(seen.prompts) or 1 for seen in runs) >= RECENT_CALLS
    for alike in _by_step(runs):
        if (enough := _runs_for(alike, PEOPLE)) is None:
            continue
        after_a_gap = _runs_for(alike, PEOPLE_AFTER_A_GAP)
        current = set[str]().union(*(seen.lines for seen in alike[:enough]))
        gone |= set[str]().union(*(seen.lines for seen in alike[enough:])) - current
        for prompt in alike[0].prompts:
            for text in prompt.lines:
                row = _in_a_row(alike, text)
                needed = after_a_gap if any(text in x.lines for x in alike[len(row) :]) else enough
                if needed and len(row) >= needed:
                    domains = frozenset(seen.run.domain for seen in row)
                    is_old = row[-1] is (alike if is_cut else runs)[-1]
                    lines[text] = Line(text, prompt, row[-1].run.created_at, domains, is_old)
    return list(lines.values()), gone - lines.keys()


def _in_a_row(runs: Sequence[Seen], line: str) -> list[Seen]:
    return list(takewhile(lambda seen: line in seen.lines, runs))


def _by_step(runs: Sequence[Seen]) -> Iterator[list[Seen]]:
    left = [seen for seen in runs if seen.keys]
    while left:
        keys = left[0].keys
        yield [seen for seen in left if keys & seen.keys]
        left = [seen for seen in left if not keys & seen.keys]


def _runs_for(runs: Sequence[Seen], people: int) -> int | None:
    """How many of the runs it takes until so many people have asked about different things."""
    asked: dict[str, str] = {}
    for count, seen in enumerate(runs, 1):
        question = seen.run.question or ""
        closeness = (cosine(words(question), words(other)) for other in asked.values())
        if question not in asked.values() and max(closeness, default=0) < SAME_SUBJECT:
            asked.setdefault(seen.run.person, question)
        if len(asked) == people:
            return count
    return None
