"""What production would put into the prompt at a recorded moment. Nothing is logged or withheld."""

from collections.abc import Sequence
from dataclasses import replace

from app.adapters.llm.errors import LlmUnavailable
from app.core.knowledge.models import Item
from app.core.knowledge.prompt import stable_block, whole_block
from app.core.knowledge.steps import SystemPrompt
from app.core.knowledge.tool_names import Tools
from app.core.record.addresses import Address
from app.core.traces.trace import Trace
from app.core.workspaces.actor import Actor
from app.features.evaluation.schemas import Moment
from app.features.serving.choosing import choose
from app.features.serving.knowledge import goes_with_facts
from app.features.serving.service import Retriever
from app.features.serving.situations import situation_of


def served_at(
    retriever: Retriever, actor: Actor, moment: Moment, user: str | None = None
) -> list[Item]:
    """Raises LlmUnavailable while the search is not whole, which would fail a sound case."""
    trace = Trace.from_json(moment.trace or {})
    rules = actor.rules.model_copy(update={"shadow_mode": False})
    as_app = replace(actor, name=moment.app or "", rules=rules)
    situation = situation_of(trace.steps[:-1], tools=[tool.name for tool in trace.offered])
    search = retriever.searcher.search(as_app, situation)
    found = choose(
        search,
        Address(end_user=user, domain=moment.domain),
        prompt=SystemPrompt.of(trace.steps),
        selector=retriever.selector,
    )
    if search.degraded:
        raise LlmUnavailable(search.degraded[0])
    return found.items


def block_of(items: Sequence[Item], moment: Moment) -> str:
    """As the gateway would word them in an opening."""
    offered = Tools(tool["name"] for tool in (moment.trace or {}).get("offered", ()))
    facts = list(filter(goes_with_facts, items))
    examples = [x for x in items if x.kind == "example" and x not in facts]
    lessons = [x for x in items if x not in (*facts, *examples)]
    guards = [x for x in lessons if any(map(offered.has, x.guarded_tools))]
    matched = stable_block([x for x in lessons if x not in guards])
    return whole_block(facts, matched, examples, guards=guards)
