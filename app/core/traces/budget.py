"""Cuts a trace to a token budget, keeping the task, the errors, the end and the rules that bear on it."""

from bisect import bisect_left
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate

from app.core.traces import shrinking
from app.core.traces.trace import OfferedTool, Step, Trace, error_position, looks_like_error
from app.kit.inputs import fields_of, structured
from app.kit.priority import yielding
from app.kit.text import estimate_tokens, one_line, shorten

# From generous to bare: the most characters that an ordinary step may keep.
_ALLOWANCES = tuple(round(60 * 1.15**n) for n in range(60, -1, -1))
# A system prompt holds the rules that the run may have broken.
_POLICY_ALLOWANCES = 8
_SHARE_FOR_OFFERED_TOOLS = 0.2
_VITAL_ALLOWANCE = 600
_BARE_ALLOWANCE = 100
_MAX_TOOL_NAME_CHARS = 80
_ENDING = 3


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
        self._used = shrinking.codes_in(asked).union(
            *(shrinking.codes_in(step.arguments or "") for step in trace.steps)
        )
        self._parsed = cache(structured)
        self._compact = cache(lambda text: shrinking.compact(self._parsed(text)))
        self._passages = cache(partial(shrinking.ranked_passages, tools=trace.tools, request=asked))

    def clip(self, step: Step, limit: int) -> Step:
        if step.role == "system" and len(step.text) > limit:
            return replace(step, text=shrinking.shrink_policy(self._passages(step.text), limit))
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
            shrunk = shrinking.shrink_json(data, limit, self._used)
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
