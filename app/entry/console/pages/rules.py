"""The workspace's rules."""

from dataclasses import replace
from typing import Any

from fastapi import Request, Response

from app.core.workspaces.actor import Actor
from app.core.workspaces.rules import Rules
from app.entry.console.forms import Form
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.access import service as access
from app.features.api.dependencies import DatabaseDep
from app.features.api.routing import Admin, Reviewer
from app.kit.database.engine import Database

router = console_router()


@router.get("/rules")
def rules(request: Request, _: Reviewer) -> Response:
    return page(request, "rules")


def _dimensions(text: str) -> list[dict[str, str]]:
    lines = (line.replace("：", ":", ":" not in line).partition(":") for line in text.splitlines())
    return [{"name": name, "description": rest.strip()} for name, _, rest in lines if name.strip()]


def _differences(old: Rules, new: Rules) -> dict[str, Any]:
    before = old.model_dump()
    return {name: value for name, value in new.model_dump().items() if value != before[name]}


def _change(request: Request, db: Database, actor: Actor, seen: Rules, wanted: Rules) -> Response:
    changes = _differences(seen, wanted)
    request.state.actor = replace(actor, rules=access.change_rules(db, actor, changes, seen))
    return page(request, "rules", before=seen, changes=changes)


@router.post("/rules")
def change_rules(request: Request, db: DatabaseDep, actor: Admin, form: Form) -> Response:
    seen = Rules.model_validate_json(str(form.pop("seen", "{}")))
    # A browser does not send a box that is not ticked.
    form |= {name: "false" for name, value in seen if isinstance(value, bool) and name not in form}
    dimensions = _dimensions(str(form.get("dimensions", "")))
    wanted = Rules.model_validate(seen.model_dump() | form | {"dimensions": dimensions})
    # After a conflict, the fields that were left alone show the other person's values.
    for name in form.keys() - _differences(seen, wanted).keys():
        del form[name]
    return _change(request, db, actor, seen, wanted)


@router.post("/rules/undo")
def undo(request: Request, db: DatabaseDep, actor: Admin, form: Form) -> Response:
    seen, wanted = (Rules.model_validate_json(str(form.get(name))) for name in ("seen", "before"))
    return _change(request, db, actor, seen, wanted)
