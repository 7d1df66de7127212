"""Fills prompt files. Each feature keeps its own in a `prompts` folder."""

from pathlib import Path

import jinja2

_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def prompt(path: str, **values: object) -> str:
    return _environment.get_template(path).render(values).strip()
