"""Finds the regular expressions in a module, and texts on which one is slower than linear."""

import ast
import inspect
import random
import re
import signal
import time
from collections import deque
from contextlib import contextmanager
from re import _compiler, _parser

METHODS = {"match", "fullmatch", "search", "finditer", "findall", "split", "sub", "subn"}
# One of each kind, to try in a pattern's sets beside the characters that it names.
COMMON = 'aZ01 \n_-.,"中'
# What a pattern is unlikely to accept, so that it has to try every other way.
DEAD_END = "\0\n\0é"
# Eight times the text takes 8 times as long if the time is linear, and 64 times if quadratic.
SHORT, MEDIUM, LONG = 500, 4000, 32_000
SUSPECT_GROWTH, MAX_GROWTH = 14, 28
# A linear search of the longest text takes a few hundredths of this.
MAX_CPU_SECONDS = 2


def _within(value):
    if isinstance(value, re.Pattern):
        yield value
    elif isinstance(value, dict):
        yield from _within([*value, *value.values()])
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _within(item)


def _named(node, names):
    """What `name` or `module.name` stands for."""
    if isinstance(node, ast.Attribute):
        owner = _named(node.value, names)
        return getattr(owner, node.attr, None) if inspect.ismodule(owner) else None
    return names.get(node.id) if isinstance(node, ast.Name) else None


def _inline(call, names):
    """The pattern in `re.sub(...)` and the like. A NameError if it is made of local values."""
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    given = inspect.signature(_named(call.func, names)).bind(*call.args, **keywords).arguments
    parts = (ast.unparse(given[name]) for name in ("pattern", "flags") if name in given)
    return re.compile(*(eval(part, names) for part in parts))


def uses_in(source, names):
    """Each (pattern, method) in a module, and the calls whose pattern is only known as it runs.

    A pattern that is handed on, or kept in a list, is taken to search a whole text.
    """
    tree, uses, unknown = ast.parse(source), {}, []
    for parent in ast.walk(tree):
        attribute = parent.attr if isinstance(parent, ast.Attribute) else None
        for node in ast.iter_child_nodes(parent):
            patterns, method = [], attribute
            if isinstance(getattr(node, "ctx", None), ast.Load) and attribute != "pattern":
                patterns = _within(_named(node, names))
            elif isinstance(node, ast.Call):
                function = _named(node.func, names)
                if not any(function is getattr(re, name) for name in [*METHODS, "compile"]):
                    continue
                # One that is given a name at the top of the module is found where that is used.
                if (
                    function is re.compile
                    and isinstance(parent, ast.Assign)
                    and parent in tree.body
                ):
                    continue
                try:
                    patterns = [_inline(node, names)]
                except NameError:
                    unknown.append(ast.unparse(node))
                method = attribute if function is re.compile else function.__name__
            method = method if method in ("match", "fullmatch", "search") else "finditer"
            uses |= {(pattern, method): None for pattern in patterns}
    return list(uses), unknown


class _Texts:
    """Draws texts from a pattern's parse tree."""

    def __init__(self, pattern, seed):
        source = pattern.pattern
        self.tree = _parser.parse(source, pattern.flags)
        self.chance, self.flags = random.Random(seed), pattern.flags
        self.alphabet = sorted({*COMMON, *(source if isinstance(source, str) else repr(source))})
        self.members, self.groups = {}, {}

    def character(self, node):
        if id(node) not in self.members:
            one = _compiler.compile(_parser.SubPattern(_parser.State(), [node]), self.flags)
            self.members[id(node)] = [
                [x for x in among if one.match(x)] for among in (COMMON, self.alphabet)
            ]
        common, named = self.members[id(node)]
        return self.chance.choice(self.chance.choice([common, common, named]) or named or "?")

    def pieces(self, nodes):
        """A text that the nodes are likely to match, a piece for each."""
        return [self.piece(node) for node in nodes]

    def piece(self, node):
        kind, value = node[0].name, node[1]
        if kind == "LITERAL":
            return chr(value)
        if kind in ("IN", "ANY", "NOT_LITERAL"):
            return self.character(node)
        if kind == "GROUPREF":
            return self.groups.get(value, "")
        if kind == "AT":
            return self.chance.choice(["", "", " ", "\n"]) if value.name != "AT_END" else ""
        if kind == "ASSERT_NOT" or (kind == "ASSERT" and value[0] > 0):
            return ""
        if kind.endswith("_REPEAT"):
            times = min(value[0] + self.chance.randrange(2), value[1])
            return "".join(self.pieces(list(value[2]) * times))
        text = "".join(self.pieces(self.chance.choice(_inside(node) or [[]])))
        if kind == "SUBPATTERN":
            self.groups[value[0]] = text
        return text

    def around_repeats(self, nodes, before=(), after=()):
        """For each repeat: the pieces that lead to it, one round of it, and what may follow."""
        pieces = self.pieces(nodes)
        for at, node in enumerate(nodes):
            left, right = [*before, *pieces[:at]], [*pieces[at + 1 :], *after]
            for inner in _inside(node):
                if node[0].name.endswith("_REPEAT") and node[1][1] > 8:
                    yield left, "".join(self.pieces(inner)), right
                yield from self.around_repeats(inner, left, right)

    def attacks(self):
        """Each is a start, a part to repeat, and an end."""
        for before, once, after in self.around_repeats(self.tree):
            start, cut = "".join(before), self.chance.randint(0, len(before))
            further = once + "".join(after[: self.chance.randint(1, len(after) or 1)])
            end = self.chance.choice([DEAD_END, DEAD_END, "", self.chance.choice(self.alphabet)])
            yield start, once, end
            yield start, further, end
            yield "", start + once, end
            # The start again within the repeat, as a quote is behind a backslash.
            yield "", start + once[:-1], end
            yield "".join(before[:cut]), "".join(before[cut:]) + further, end


def _inside(node):
    """The sequences of nodes that a node holds."""
    values = node[1] if isinstance(node[1], tuple) else [node[1]]
    values = node[1][1] if node[0].name == "BRANCH" else values
    return [value for value in values if isinstance(value, _parser.SubPattern)]


@contextmanager
def _stopwatch():
    """Gives a function that times a call in this thread's CPU time, and ends one that runs away."""
    began = None

    def check(*_):
        # The timer counts every thread's time, so it only says when to look.
        if began is not None and time.thread_time() - began > MAX_CPU_SECONDS:
            raise TimeoutError

    def seconds(call, text):
        nonlocal began
        began = time.thread_time()
        try:
            call(text)
            return time.thread_time() - began
        finally:
            began = None

    handler = signal.signal(signal.SIGVTALRM, check)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1, 0.1)
    try:
        yield seconds
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)


def slow_text(pattern, method, rounds=25, seed=0):
    """Describes a text on which the time grows faster than the length, if it finds one."""
    texts, use = _Texts(pattern, seed), getattr(pattern, method)
    call = (lambda text: deque(use(text), 0)) if method == "finditer" else use

    def text_of(attack, length):
        start, part, end = attack
        text = start + part * (length // len(part) + 1) + end
        return text if isinstance(pattern.pattern, str) else text.encode("latin-1", "replace")

    def grows(attack, lengths, limit, tries):
        # A busy machine can slow any one try, so every try must show the growth.
        shorter, longer = (text_of(attack, length) for length in lengths)
        return all(seconds(call, longer) > limit * seconds(call, shorter) for _ in range(tries))

    attacks = dict.fromkeys(x for _ in range(rounds) for x in texts.attacks() if x[1])
    with _stopwatch() as seconds:
        for attack in attacks:
            try:
                if not grows(attack, (SHORT, MEDIUM), SUSPECT_GROWTH, 2):
                    continue
                if not grows(attack, (MEDIUM, LONG), MAX_GROWTH, 5):
                    continue
            except TimeoutError:
                pass
            return "{!r} + {!r} * n + {!r}".format(*attack)
    return None
