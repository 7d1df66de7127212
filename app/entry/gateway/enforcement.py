"""Finds the enforced items that may apply to a call, before it goes to the model."""

from collections.abc import Sequence
from dataclasses import dataclass

from app.core.knowledge.audience import Audience
from app.core.knowledge.models import Item
from app.entry.gateway.calls import LiveCall
from app.entry.gateway.injection import Injector
from app.entry.gateway.protocols.base import objects_in
from app.features.refinement.enforcing import guarding
from app.features.serving import subjects
from app.features.serving.situations import situation_of
from app.kit.text import as_text
from app.search.stock import Stock


@dataclass(frozen=True)
class Enforced:
    """For one call. A reply is held only if there are any `items`."""

    items: Sequence[Item] = ()
    on_subject: Sequence[Item] = ()


def holding(stock: Stock, call: LiveCall) -> list[Item]:
    actor, address = call.caller.actor, call.place.address
    if actor.rules.shadow_mode or not stock.enforced:
        return []
    audience = Audience.of(actor, address.domain, address.end_user, call.system_prompt)
    return stock.holding(stock.enforced, audience)


def guards(items: Sequence[Item], call: LiveCall) -> list[Item]:
    """Those that guard a tool that the model may call."""
    request, with_tools = call.request, [x for x in items if x.guarded_tools]
    if not with_tools:
        return []
    if request.tools and not _may_load_more(request.tools):
        return guarding(with_tools, *(tool.name for tool in call.tools))
    # A thread keeps its tools, and a ReAct agent lists them in its prompt.
    is_unknown = (
        request.tools or request.is_prompt_kept or "action_input" in as_text(request.prompt)
    )
    return with_tools if is_unknown else []


def _may_load_more(tools: object) -> bool:
    """Whether the request names a way to find tools, as an MCP server or a tool search is."""
    return any(as_text(x.get("type")).startswith(("mcp", "tool_search")) for x in objects_in(tools))


def on_subject(injector: Injector, items: Sequence[Item], call: LiveCall) -> list[Item]:
    """The tools that it has called would bring every lesson that guards them, and are left out."""
    said = [step for step in injector.context(call)[0].steps if not step.tool]
    search = injector.retriever.searcher.search(call.caller.actor, situation_of(said))
    return subjects.among(search, [item.id for item in items], subjects.TO_ENFORCE)
