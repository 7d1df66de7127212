"""An item's check and its enforcement, with what they would have stopped and what they cost."""

from fastapi import Request, Response

from app.core.knowledge.checks import Check
from app.core.knowledge.schemas import ExperienceUpdate
from app.entry.console import item_forms, notices
from app.entry.console.addresses import PageInReply
from app.entry.console.forms import Form
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, LlmsDep, WriterDep
from app.features.api.routing import Reviewer
from app.features.knowledge import editing
from app.features.refinement.enforcing import tokens_to_judge
from app.features.watching import evidence
from app.features.watching.evidence import PreviewRequest
from app.kit.errors import Invalid

router = console_router()


@router.get("/knowledge/{id}/enforce")
def enforcing_page(
    request: Request, db: DatabaseDep, llms: LlmsDep, actor: Reviewer, id: str
) -> Response:
    item = item_forms.stored(db, actor, id)
    # A check that is being tried stands in for the stored one.
    check = getattr(request.state, "tried", item.check and Check(**item.check))
    wanted = check and PreviewRequest(check=check, only_for=item.only_for, domain=item.domain)
    return page(
        request,
        "enforce",
        item=item,
        check=check,
        is_saved=(check and check.model_dump()) == item.check,
        preview=wanted and evidence.preview(db, actor, wanted),
        tokens=tokens_to_judge(item, by_pattern=bool(check)),
        has_model=bool(llms),
    )


def _typed_check(form: Form) -> Check | None:
    tool, pattern = form.typed.get("tool", "").strip(), form.typed.get("pattern", "")
    if pattern.strip() and not tool:
        raise Invalid("It is missing or empty.", "Give it a value.", field="tool")
    return Check(tool=tool, pattern=pattern) if tool else None


@router.post("/knowledge/{id}/enforce")
def enforce(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    item, act = item_forms.stored(db, actor, id), form.typed.get("do")
    check, is_enforced = _typed_check(form), {"enforce": True, "stop": False}.get(str(act))
    # Nobody enforces a pattern without having seen what it would have stopped.
    is_unseen = form.changed.keys() & {"tool", "pattern"} and act != "stop"
    if act == "try" or (is_unseen and (is_enforced or item.enforced)):
        request.state.tried = check
        return PageInReply(request)
    fields = {"check": check} if item.kind == "lesson" and act != "stop" else {}
    edits = ExperienceUpdate.model_validate(
        fields | {"enforced": is_enforced, "version": form.typed.get("version")}
    )
    change = editing.update(db, writer, actor, id, edits)
    done = {"enforce": "enforced", "stop": "unenforced"}.get(str(act), "checked")
    return notices.report(request, done, change)


@router.post("/knowledge/{id}/pin")
def pin(request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str) -> Response:
    change = editing.update(db, writer, actor, id, ExperienceUpdate(pinned=True))
    return notices.report(request, "pinned", change)
