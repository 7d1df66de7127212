"""The providers: where the service finds its models."""

from urllib.parse import urlsplit

from fastapi import Request, Response

from app.adapters.llm.provider import Provider
from app.core.providers.llms import Llms
from app.entry.console.addresses import PageInReply, go_back, go_to
from app.entry.console.forms import Form, Values, as_shown
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.entry.exam.report import cost
from app.entry.exam.running import Examiner
from app.features.api.dependencies import DatabaseDep, LlmsDep, part
from app.features.api.routing import Admin, Operator
from app.features.learning import past
from app.features.providers import checking, service
from app.features.providers.schemas import (
    Check,
    CheckRequest,
    ProviderCreate,
    ProviderOut,
    ProviderUpdate,
)
from app.kit.errors import Invalid
from app.kit.inputs import Input, Name, join_names
from app.kit.settings import Settings

router = console_router()

NOBODY = "nobody"


class Model(Input):
    model: Name


class Succession(CheckRequest):
    # A provider's id and, after a space, a model that it lists. Or `NOBODY`.
    successor: str | None = None


def _values(provider: ProviderOut) -> Values:
    plain = {x: as_shown(getattr(provider, x)) for x in ("name", "base_url", "store_model")}
    return plain | {"models": join_names(provider.models or None), "api_key": ""}


def _successors(known: list[ProviderOut]) -> list[ProviderOut]:
    """Those that could take over the learning."""
    return [x for x in known if not (x.from_settings or x.store_model)]


def _require_answer(llms: Llms, provider: Provider, model: str | None, *, learns: bool) -> Check:
    """Listing its models would prove nothing, since some providers do that for any key."""
    if not model:
        raise Invalid("Name a model to test it with.", "Nothing was saved.", field="model")
    check = checking.check(llms, provider, model, as_store_model=learns)
    if not check.ok:
        raise Invalid(check.message, "Nothing was saved.")
    return check


@router.get("/settings/models")
def models(request: Request, db: DatabaseDep, llms: LlmsDep, actor: Admin) -> Response:
    known = service.list_all(db, llms.providers) if actor.is_operator else []
    own = llms.providers.store_model
    providers = [(provider, _values(provider)) for provider in known]
    exam = part(request, Examiner).latest
    return page(
        request,
        "models",
        providers=providers,
        learns_with=own and own[1],
        may_choose_learner=not llms.providers.configured_model,
        successors=_successors(known),
        exam=exam,
        cost=cost(),
    )


@router.post("/settings/exam")
def start_exam(request: Request, llms: LlmsDep, _: Operator) -> Response:
    part(request, Examiner).start(llms, part(request, Settings))
    return go_to(request, "/settings/models")


@router.post("/settings/exam/stop")
def stop_exam(request: Request, _: Operator) -> Response:
    if exam := part(request, Examiner).latest:
        exam.stop()
    return go_to(request, "/settings/models")


def _to_add(llms: Llms, form: Form, model: str) -> ProviderCreate:
    """The first takes every call, and its model does the learning too."""
    wanted = ProviderCreate.model_validate(form.typed | {"name": model})
    taken, host = {x.name for x in llms.providers.all}, urlsplit(wanted.base_url).hostname or model
    wanted.name = f"{host} ({model})" if host in taken else host
    wanted.models = [model] if llms.providers.default else None
    wanted.store_model = None if llms else model
    return wanted


@router.post("/settings/models")
def add(request: Request, db: DatabaseDep, llms: LlmsDep, actor: Operator, form: Form) -> Response:
    model = Model.model_validate(form.typed).model
    wanted = _to_add(llms, form, model)
    provider = Provider(wanted.name, wanted.base_url, wanted.api_key, ())
    _require_answer(llms, provider, model, learns=bool(wanted.store_model))
    service.create(db, llms.providers, wanted)
    if wanted.store_model and past.count_unread(db, actor):
        return go_to(request, "/conversations/import", "model_added", at="learning")
    is_first_start = not request.state.frame.apps
    return go_to(request, "/settings/apps" if is_first_start else "/settings/models", "model_added")


@router.post("/settings/models/{id}")
def test_and_change(
    request: Request, db: DatabaseDep, llms: LlmsDep, _: Operator, id: str, form: Form
) -> Response:
    model = CheckRequest.model_validate(form.typed).model
    changes = form.changes_to(_values(service.get(db, llms.providers, id)[1]))
    changes.pop("model", None)
    if not changes:
        return PageInReply(request, checks={id: checking.check_stored(db, llms, id, model)})
    wanted = ProviderUpdate.model_validate(changes)
    new = service.preview(db, llms.providers, id, wanted)
    model = new.store_model or model or next(iter(new.models), None)
    check = _require_answer(llms, new.provider, model, learns=bool(new.store_model))
    service.update(db, llms.providers, id, wanted)
    return PageInReply(request, checks={id: check}, was_saved=True)


@router.post("/settings/models/{id}/remove")
def remove(
    request: Request, db: DatabaseDep, llms: LlmsDep, _: Operator, id: str, form: Form
) -> Response:
    """If it does the learning and another could, the page first asks which."""
    wanted, providers = Succession.model_validate(form.typed), llms.providers
    learns = service.get(db, providers, id)[1].store_model and not providers.configured_model
    successor = None
    if learns and wanted.successor != NOBODY and _successors(service.list_all(db, providers)):
        if not wanted.successor:
            return PageInReply(request, leaving=id)
        other, _space, model = wanted.successor.partition(" ")
        successor = other, model or wanted.model or ""
        _require_answer(llms, service.get(db, providers, other)[0], successor[1], learns=True)
    service.delete(db, providers, id, successor)
    return go_back(request, "removed")
