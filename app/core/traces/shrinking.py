"""Shortens JSON by its structure, and a policy by its passages. Both keep what the run used."""

import json
import re
from collections.abc import Set
from typing import Any

from app.kit.terms import keywords
from app.kit.text import shorten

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
