"""Cuts a trace to a token budget, keeping the task, the errors, the end and the rules that bear on it.

JSON is shortened by its structure, and a policy by its passages.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Set
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate
from typing import Any

from app.core.traces.trace import OfferedTool, Step, Trace, error_position, looks_like_error
from app.kit.inputs import fields_of, structured
from app.kit.priority import yielding
from app.kit.terms import keywords
from app.kit.text import estimate_tokens, one_line, shorten

# From generous to bare: the entries that a list keeps, a text's characters, and the depth
# below which only what the run used is kept.
_LEVELS = (
    (30, 2000, 64),
    (10, 500, 8),
    (5, 200, 8),
    (3, 120, 6),
    (1, 80, 6),
    (0, 60, 4),
    (0, 40, 1),
    (0, 40, 0),
)
# An object with more keys than this, or with only objects in it, is a table and no record.
_RECORD_KEYS = 40
_USED_ENTRIES = 6
_CODE = re.compile(r"[\w-]{4,}", re.A)
_PASSAGE_END = re.compile(r"\n+|(?<=[。；])|(?<=[a-z)]\.) (?=[A-Z])")
_HEADING = re.compile(r"\s*(?:#|【|[一二三四五六七八九十]+、)|.{1,60}[:：]\s*$")
# From generous to bare: the most characters that an ordinary step may keep.
_ALLOWANCES = tuple(round(60 * 1.15**n) for n in range(60, -1, -1))
# A system prompt holds the rules that the run may have broken.
_POLICY_ALLOWANCES = 8
_SHARE_FOR_OFFERED_TOOLS = 0.2
_VITAL_ALLOWANCE = 600
_BARE_ALLOWANCE = 100
_MAX_TOOL_NAME_CHARS = 80
_ENDING = 3


def codes_in(text: str) -> set[str]:
    """Ids and the like, by which an entry of a tool's result is known to have been used."""
    return {code for code in _CODE.findall(text[:10_000]) if any(map(str.isdigit, code))}


def _is_used(value: Any, used: Set[str]) -> bool:
    if isinstance(value, dict):
        return any(_is_used(item, used) for item in value.values())
    if isinstance(value, list | tuple):
        return any(_is_used(item, used) for item in value)
    return str(value).lstrip("#") in used


def _thinned(entries: list[Any], count: int, used: Set[str]) -> list[Any]:
    """The entries that the run used, and the first of the others."""
    if len(entries) <= count:
        return entries
    wanted = [at for at, entry in enumerate(entries) if _is_used(entry, used)][
        : count + _USED_ENTRIES
    ]
    return [entries[at] for at in sorted({*wanted, *range(count - min(len(wanted), count))})]


def _pruned(value: Any, count: int, chars: int, depth: int, used: Set[str]) -> Any:
    def inner(item: Any) -> Any:
        return _pruned(item, count, chars, depth - 1, used)

    if not isinstance(value, list | dict):
        return shorten(value, chars) if isinstance(value, str) else value
    if depth <= 0 and not _is_used(value, used):
        return "…"
    if isinstance(value, list):
        kept = _thinned(value, count, used)
        left_out = len(value) - len(kept)
        return [*map(inner, kept), *([f"… {left_out} more"] if left_out else [])]
    has_only_objects = len(value) > 1 and all(isinstance(item, dict) for item in value.values())
    is_table = len(value) > _RECORD_KEYS or has_only_objects or depth <= 0
    pairs = _thinned(list(value.items()), count, used) if is_table else value.items()
    left_out = len(value) - len(pairs)
    return {k: inner(v) for k, v in pairs} | ({"…": f"{left_out} more"} if left_out else {})


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def shrink_json(value: Any, limit: int, used: Set[str]) -> str:
    """Lists and long texts give way first, then depth, and last all that the run did not use."""
    for level in _LEVELS:
        if len(text := compact(_pruned(value, *level, used))) <= limit:
            return text
    return shorten(text, limit)


def _covers(words: Set[int], name: Set[int]) -> float:
    """Squared, since half a tool's name, such as "order", is in most passages."""
    return (len(name & words) / len(name)) ** 2


def ranked_passages(policy: str, tools: Set[str], request: str) -> list[tuple[int, str]]:
    """Each passage with its position. Those on the tools used, then on the request, come first."""
    names = [keywords(tool.replace("_", " ")).keys() for tool in tools]
    asked, topic, has_sections, scored = keywords(request).keys(), keywords("").keys(), False, []
    for at, passage in enumerate(filter(str.strip, _PASSAGE_END.split(policy))):
        if _HEADING.match(passage):
            topic, has_sections = keywords(passage).keys(), at > 0
        words = keywords(passage.replace("_", " ")).keys()
        # A rule under "Cancel order" concerns cancel_order, whatever its own words.
        on_tool = max(
            (_covers(words, name) + 2 * _covers(topic, name) for name in names if name),
            default=0,
        )
        # What stands before the first section holds for every tool.
        score = on_tool + len(words & asked) / (len(words) + 5) + 1.2 * (not has_sections)
        scored.append((score, at, passage))
    return [(at, passage) for _, at, passage in sorted(scored, key=lambda x: (-x[0], x[1]))]


def shrink_policy(ranked: list[tuple[int, str]], limit: int) -> str:
    kept, room = {}, limit
    for at, passage in ranked:
        if len(passage) + 3 <= room:
            kept[at], room = passage, room - len(passage) - 3
    if not kept:
        return shorten(ranked[0][1], limit) if ranked else ""
    return "\n".join(
        kept[at] if at - 1 in kept or not at else f"… {kept[at]}" for at in sorted(kept)
    )


def render_step(step: Step) -> str:
    """One line for each step, so that no text in a trace can pose as another step."""
    if step.role == "gap":
        return f"[{step.text}]"
    mark = " ERROR" if step.error else ""
    call = f" {step.tool}({step.arguments or ''}) ->" if step.tool else ""
    return one_line(f"[{step.number}] {step.role}{mark}:{call} {step.text}")


def render_offer(tool: OfferedTool) -> str:
    arguments = ", ".join(fields_of(fields_of(tool.parameters).get("properties")))
    return one_line(f"[tool on offer] {tool.name}({arguments}) {tool.description}")


def render(trace: Trace) -> str:
    return "\n".join([*map(render_offer, trace.offered), *map(render_step, yielding(trace.steps))])


def _cost(steps: list[Step]) -> int:
    return sum(estimate_tokens(render_step(step)) + 1 for step in yielding(steps))


class _Clipper:
    """Shortens the steps of one trace. Each is parsed once, however many limits are tried."""

    def __init__(self, trace: Trace) -> None:
        asked = " ".join(text[:2000] for text in trace.texts("user", "feedback")[-20:])
        self._used = codes_in(asked).union(
            *(codes_in(step.arguments or "") for step in trace.steps)
        )
        self._parsed = cache(structured)
        self._compact = cache(lambda text: compact(self._parsed(text)))
        self._passages = cache(partial(ranked_passages, tools=trace.tools, request=asked))

    def clip(self, step: Step, limit: int) -> Step:
        if step.role == "system" and len(step.text) > limit:
            return replace(step, text=shrink_policy(self._passages(step.text), limit))
        return replace(
            step,
            text=self._shorten(step.text, limit, is_error=step.error),
            tool=step.tool and shorten(step.tool, _MAX_TOOL_NAME_CHARS),
            arguments=step.arguments and self._shorten(step.arguments, limit),
        )

    def _shorten(self, text: str, limit: int, *, is_error: bool = False) -> str:
        if isinstance(data := self._parsed(text), list | dict):
            # Without its spaces, JSON often fits whole.
            text = self._compact(text)
        if len(text) <= limit:
            return text
        if isinstance(data, list | dict):
            shrunk = shrink_json(data, limit, self._used)
            if not is_error or looks_like_error(shrunk):
                return shrunk
        if is_error and (at := error_position(text)) > limit // 4:
            text = "… " + text[at - limit // 8 :]
        return shorten(text, limit)


def _offered_within(trace: Trace, tokens: int) -> list[OfferedTool]:
    """The tools on offer. Descriptions give way first, and then the tools that were not used."""
    offered, used = trace.offered, trace.tools
    for chars in (10_000, 400, 120, 4):
        offered = [replace(t, description=shorten(t.description, chars)) for t in offered]
        if estimate_tokens(render(Trace(offered=offered))) <= tokens:
            return offered
    names = [OfferedTool(shorten(tool.name, _MAX_TOOL_NAME_CHARS)) for tool in offered]
    names.sort(key=lambda tool: tool.name not in used)
    costs = accumulate(estimate_tokens(render_offer(tool)) + 1 for tool in names)
    return [tool for tool, cost in zip(names, costs, strict=True) if cost <= tokens]


def _by_importance(trace: Trace) -> tuple[list[int], int]:
    """Positions, most important first, and how many of them are vital."""
    steps, task = trace.steps, trace.task
    opening = next(
        (i for i, s in enumerate(steps) if s.role == "user" and s.text.strip() == task), 0
    )
    backwards = range(len(steps) - 1, -1, -1)
    errors = [i for i in backwards if steps[i].error]
    # The same error a hundred times must not push out another that came once.
    distinct = {(steps[i].tool, steps[i].text[:200]): i for i in errors}
    vital = dict.fromkeys([opening, *backwards[:_ENDING], *distinct.values()])
    causes = [i - 1 for i in distinct.values() if i]
    users = [i for i in backwards if steps[i].role == "user"]
    policies = [i for i in backwards if steps[i].role == "system"][-1:]
    return list(vital | dict.fromkeys([*policies, *causes, *errors, *users, *backwards])), len(
        vital
    )


def fit(trace: Trace, tokens: int) -> Trace:
    """The trace within the budget. Steps are shortened first, and left out only if they must be."""
    if estimate_tokens(render(trace)) <= tokens:
        return trace
    offered = _offered_within(trace, int(tokens * _SHARE_FOR_OFFERED_TOOLS))
    room = tokens - estimate_tokens(render(Trace(offered=offered)))
    return replace(trace, steps=_steps_within(trace, room), offered=offered)


def _steps_within(trace: Trace, tokens: int) -> list[Step]:
    if not trace.steps:
        return []
    order, vital = _by_importance(trace)
    # No more than this could fit even if every step were empty.
    order, clipper = order[: tokens // 4], _Clipper(trace)

    def cut(count: int, allowance: int, vital_allowance: int) -> list[Step]:
        kept = {}
        for rank, i in enumerate(yielding(order[:count])):
            step = trace.steps[i]
            limit = allowance * (_POLICY_ALLOWANCES if step.role == "system" else 1)
            kept[i] = clipper.clip(step, max(limit, vital_allowance) if rank < vital else limit)
        return _with_gaps(kept, len(trace.steps))

    def fits(steps: list[Step]) -> bool:
        return _cost(steps) <= tokens

    level = bisect_left(_ALLOWANCES, True, key=lambda n: fits(cut(len(order), n, _VITAL_ALLOWANCE)))
    if level < len(_ALLOWANCES):
        return cut(len(order), _ALLOWANCES[level], _VITAL_ALLOWANCE)
    bare = _BARE_ALLOWANCE
    roomy = next((n for n in (_VITAL_ALLOWANCE, 240) if fits(cut(vital, bare, n))), bare)
    too_many = bisect_left(range(len(order) + 1), True, key=lambda n: not fits(cut(n, bare, roomy)))
    return cut(max(too_many - 1, 1), bare, roomy)


def _with_gaps(kept: dict[int, Step], total: int) -> list[Step]:
    steps, expected = [], 0
    for position in [*sorted(kept), total]:
        if position > expected:
            steps.append(Step("gap", f"{position - expected} left out"))
        if position in kept:
            steps.append(kept[position])
        expected = position + 1
    return steps
