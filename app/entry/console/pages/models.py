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
from app.features.providers import checking, service
from app.features.providers.schemas import ProviderCreate, ProviderOut, ProviderUpdate
from app.kit.errors import Invalid
from app.kit.inputs import Input, Name, join_names
from app.kit.settings import Settings

router = console_router()


class Model(Input):
    model: Name


def _values(provider: ProviderOut) -> Values:
    plain = {x: as_shown(getattr(provider, x)) for x in ("name", "base_url", "store_model")}
    return plain | {"models": join_names(provider.models or None), "api_key": ""}


@router.get("/settings/models")
def models(request: Request, db: DatabaseDep, llms: LlmsDep, actor: Admin) -> Response:
    known = service.list_all(db, llms.providers) if actor.is_operator else []
    own = llms.providers.store_model
    providers = [(provider, _values(provider)) for provider in known]
    exam = part(request, Examiner).latest
    return page(
        request, "models", providers=providers, learns_with=own and own[1], exam=exam, cost=cost()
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
def add(request: Request, db: DatabaseDep, llms: LlmsDep, _: Operator, form: Form) -> Response:
    model = Model.model_validate(form.typed).model
    wanted = _to_add(llms, form, model)
    provider = Provider(wanted.name, wanted.base_url, wanted.api_key, ())
    check = checking.check(llms, provider, model, as_store_model=bool(wanted.store_model))
    if not check.ok:
        raise Invalid(check.message, "Nothing was saved.")
    service.create(db, llms.providers, wanted)
    is_first_start = not request.state.frame.apps
    return go_to(request, "/settings/apps" if is_first_start else "/settings/models", "model_added")


@router.post("/settings/models/{id}")
def change_and_test(
    request: Request, db: DatabaseDep, llms: LlmsDep, _: Operator, id: str, form: Form
) -> Response:
    known = service.get(db, llms.providers, id)[1]
    if changes := form.changes_to(_values(known)):
        wanted = ProviderUpdate.model_validate(changes)
        service.update(db, llms.providers, id, wanted)
    check = checking.check_stored(db, llms, id, None)
    return PageInReply(request, checks={id: check}, was_saved=bool(changes))


@router.post("/settings/models/{id}/remove")
def remove(request: Request, db: DatabaseDep, llms: LlmsDep, _: Operator, id: str) -> Response:
    service.delete(db, llms.providers, id)
    return go_back(request, "removed")
