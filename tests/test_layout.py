import ast
from graphlib import TopologicalSorter
from pathlib import Path

import app

ROOT = Path(app.__file__).parent
MODULES = {
    ".".join(("app", *path.relative_to(ROOT).with_suffix("").parts)): path
    for path in ROOT.rglob("*.py")
    if "migrations" not in path.parts
}


def imports_of(path):
    nodes = [
        node
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom)
    ]
    names = {
        name
        for node in nodes
        for alias in node.names
        for name in (node.module, f"{node.module}.{alias.name}")
    }
    return names & MODULES.keys()


IMPORTS = {name: imports_of(path) for name, path in MODULES.items()}


def test_no_import_runs_in_a_circle():
    assert len(list(TopologicalSorter(IMPORTS).static_order())) == len(MODULES)


def test_only_main_imports_routes():
    assert {
        name
        for name, used in IMPORTS.items()
        if any(other.endswith(".endpoints") for other in used)
    } == {"app.main"}
