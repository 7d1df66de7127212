"""The workspace's rules."""

from typing import Any

from fastapi import Request, Response

from app.core.workspaces.rules import Rules
from app.entry.console.addresses import PageInReply
from app.entry.console.forms import Form, Values, as_shown
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.access import service as access
from app.features.api.dependencies import DatabaseDep
from app.features.api.routing import Admin, Reviewer

router = console_router()


def _shown(value: Any) -> str | bool:
    match value:
        case bool():
            return value
        case list():
            return "\n".join(f"{check.name}: {check.description}" for check in value)
    return as_shown(value).removesuffix(".0")


def _values(rules: Rules) -> Values:
    return {name: _shown(value) for name, value in rules}


def _checks(text: str) -> list[dict[str, str]]:
    lines = (line.replace("：", ":", ":" not in line).partition(":") for line in text.splitlines())
    return [{"name": name, "description": rest.strip()} for name, _, rest in lines if name.strip()]


@router.get("/settings")
def rules(request: Request, actor: Reviewer) -> Response:
    defaults = Rules.model_validate({})
    return page(request, "rules", values=_values(actor.rules), defaults=defaults)


@router.post("/settings")
def change_rules(request: Request, db: DatabaseDep, actor: Admin, form: Form) -> Response:
    changes = form.changes_to(before := _values(actor.rules))
    if "dimensions" in changes:
        changes["dimensions"] = _checks(str(changes["dimensions"]))
    after = _values(rules := access.change_rules(db, actor, changes, actor.rules))
    changed = [name for name in after if after[name] != before[name]]
    # Undo is this form again, with the old values.
    undo = {name: before[name] for name in changed}
    seen = {name: after[name] for name in changed}
    return PageInReply(request, before=actor.rules, after=rules, undo=undo, seen=seen)
