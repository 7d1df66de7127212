"""The importable Dify apps, with this service's address filled in."""

from pathlib import Path
from typing import Any, Literal

import yaml

AppFile = Literal["chatflow", "workflow", "refine"]


class _PlainDumper(yaml.SafeDumper):
    """Writes YAML without anchors, as Dify's own exports are."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def render(name: AppFile, address: str, key: str | None = None) -> str:
    app = yaml.safe_load(
        (Path(__file__).parent / "apps" / f"{name}.yml").read_text(encoding="utf-8")
    )
    values = {"HINDSIGHT_URL": address, "HINDSIGHT_KEY": key or ""}
    for variable in app["workflow"]["environment_variables"]:
        variable["value"] = values.get(variable["name"], variable["value"])
    return yaml.dump(app, Dumper=_PlainDumper, allow_unicode=True)
