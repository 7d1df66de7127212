"""Cuts a trace to a token budget, keeping the task, the errors and the end."""

from bisect import bisect_left
from dataclasses import replace

from app.core.traces.trace import Step, Trace, error_position
from app.kit.text import estimate_tokens, one_line, shorten

# From generous to bare: the most characters that an ordinary step may keep.
_ALLOWANCES = (20_000, 8000, 4000, 2400, 1600, 1100, 800, 600, 450, 320, 240, 160, 100, 60)
_VITAL_ALLOWANCE = 600
_MAX_TOOL_NAME_CHARS = 80
_ENDING = 3


def render_step(step: Step) -> str:
    """One line for each step, so that no text in a trace can pose as another step."""
    if step.role == "gap":
        return f"[{step.text}]"
    mark = " ERROR" if step.error else ""
    call = f" {step.tool}({step.arguments or ''}) ->" if step.tool else ""
    return one_line(f"[{step.number}] {step.role}{mark}:{call} {step.text}")


def render(trace: Trace) -> str:
    return "\n".join(map(render_step, trace.steps))


def _cost(steps: list[Step]) -> int:
    return sum(estimate_tokens(render_step(step)) + 1 for step in steps)


def _clip(step: Step, limit: int) -> Step:
    text = step.text
    if step.error and len(text) > limit and (at := error_position(text)) > limit // 4:
        text = "… " + text[at - limit // 8 :]
    return replace(
        step,
        text=shorten(text, limit),
        tool=step.tool and shorten(step.tool, _MAX_TOOL_NAME_CHARS),
        arguments=step.arguments and shorten(step.arguments, limit),
    )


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
    return list(vital | dict.fromkeys([*causes, *errors, *users, *backwards])), len(vital)


def fit(trace: Trace, tokens: int) -> Trace:
    """The trace within the budget. Steps are shortened first, and left out only if they must be."""
    if not trace.steps:
        return trace
    order, vital = _by_importance(trace)
    # No more than this could fit even if every step were empty.
    order = order[: tokens // 4]

    def cut(count: int, allowance: int, vital_allowance: int) -> list[Step]:
        kept = {}
        for rank, i in enumerate(order[:count]):
            step = trace.steps[i]
            # A system prompt holds the rules that the run may have broken.
            limit = allowance * (6 if step.role == "system" else 1)
            kept[i] = _clip(step, max(limit, vital_allowance) if rank < vital else limit)
        return _with_gaps(kept, len(trace.steps))

    def fits(steps: list[Step]) -> bool:
        return _cost(steps) <= tokens

    level = bisect_left(_ALLOWANCES, True, key=lambda n: fits(cut(len(order), n, _VITAL_ALLOWANCE)))
    if level < len(_ALLOWANCES):
        return Trace(cut(len(order), _ALLOWANCES[level], _VITAL_ALLOWANCE), trace.length)
    bare = _ALLOWANCES[-2]
    roomy = next((n for n in (_VITAL_ALLOWANCE, 240) if fits(cut(vital, bare, n))), bare)
    too_many = bisect_left(range(len(order) + 1), True, key=lambda n: not fits(cut(n, bare, roomy)))
    return Trace(cut(max(too_many - 1, 1), bare, roomy), trace.length)


def _with_gaps(kept: dict[int, Step], total: int) -> list[Step]:
    steps, expected = [], 0
    for position in [*sorted(kept), total]:
        if position > expected:
            steps.append(Step("gap", f"{position - expected} left out"))
        if position in kept:
            steps.append(kept[position])
        expected = position + 1
    return steps
