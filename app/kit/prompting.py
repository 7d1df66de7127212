"""Fills prompt files. Each feature keeps its own in a `prompts` folder."""

from pathlib import Path

import jinja2


class Prompts:
    """The files in the `prompts` folder beside a module: `Prompts(__file__)`."""

    def __init__(self, module_file: str) -> None:
        self._environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(module_file).with_name("prompts")),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )

    def render(self, name: str, **values: object) -> str:
        return self._environment.get_template(name).render(values).strip()
