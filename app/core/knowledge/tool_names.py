"""Whether two names mean one tool. Each framework spells and prefixes a tool's name in its own way."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

# As in mcp__github__create_issue, github.create_issue and github-create_issue.
_SEPARATOR = re.compile(r"__|[./:]|-(?=[^\W_]+_[^\W_])")
_PUNCTUATION = re.compile(r"[\W_]")
# These say nothing of whose tool it is.
_WRAPPERS = {"mcp", "functions", "tools", "defaultapi"}
# What coding agents call their shell. A lesson on a command holds for each of them.
_SHELLS = {
    "bash",
    "exec",
    "execcommand",
    "executebash",
    "executecommand",
    "localshell",
    "localshellcall",
    "runinterminal",
    "runshellcommand",
    "runterminalcmd",
    "shell",
    "shellcall",
    "shellcommand",
    "terminal",
}


class ToolName(NamedTuple):
    # Its server or namespace. Empty if it names none.
    owner: str
    own: str


@lru_cache(maxsize=4096)
def parse(name: str) -> ToolName:
    """Case and punctuation don't count, so `getOrder` is `get_order`."""
    name = name.partition("(")[0].casefold()
    if name.startswith("mcp_") and not _SEPARATOR.search(name):
        name = name.replace("_", ".", 2)
    parts = [_PUNCTUATION.sub("", part) for part in _SEPARATOR.split(name)]
    *owners, own = list(filter(None, parts)) or [name]
    owner = "".join(part for part in owners if part not in _WRAPPERS)
    return ToolName(owner, "shell" if own in _SHELLS else own)


class Tools:
    """Names that match in any spelling, but not across two servers that are both named."""

    def __init__(self, names: Iterable[str]) -> None:
        self.owners: dict[str, set[str]] = defaultdict(set)
        for name in map(parse, names):
            self.owners[name.own].add(name.owner)

    def has(self, name: str) -> bool:
        owner, own = parse(name)
        known = self.owners.get(own, ())
        return bool(known) and (not owner or owner in known or "" in known)
