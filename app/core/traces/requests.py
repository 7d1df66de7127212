"""What is kept of a gateway request besides its messages, so that a replay can send it again."""

from collections.abc import Mapping
from typing import Any, TypedDict

from app.core.traces.trace import hidden
from app.kit.inputs import fields_of
from app.kit.redaction import redact_data
from app.kit.text import as_text

# The options that shape a reply, in any protocol: those for any provider, and then for the app's own.
NEUTRAL_OPTIONS = (
    *("temperature", "top_p", "stop", "stop_sequences", "tool_choice"),
    *("response_format", "text", "output_config", "output_format"),
)
OPTIONS = (
    *NEUTRAL_OPTIONS,
    *("reasoning_effort", "reasoning", "verbosity", "thinking", "enable_thinking"),
    *("thinking_budget", "chat_template_kwargs", "extra_body", "top_k", "min_p"),
    *("parallel_tool_calls", "max_tool_calls", "web_search_options", "truncation", "prompt"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "logit_bias"),
)
# Apps often compute these anew for each call, so they are stored with the call.
PER_CALL = ("max_tokens", "max_completion_tokens", "max_output_tokens", "seed")
# The provider would run these on the app's own servers, and they hold its credentials.
_REMOTE_TOOLS = ("mcp", "mcp_toolset")


class SentRequest(TypedDict, total=False):
    protocol: str
    # Both in the protocol's own form.
    options: dict[str, Any]
    tools: list[Any]
    # Of the messages of its system prompt. Responses' `instructions` count as the first.
    roles: list[str]
    # Anthropic's header, without which some tools and options are refused.
    beta: str


def options_in(request: Mapping[str, Any]) -> dict[str, Any]:
    return {x: request[x] for x in (*OPTIONS, *PER_CALL) if request.get(x) is not None}


def _in_new_container(tool: dict[str, Any]) -> dict[str, Any]:
    """A replay must not change the files in the app's own."""
    if isinstance(tool.get("container"), str):
        return tool | {"container": {"type": "auto"}}
    if "container_id" in fields_of(tool.get("environment")):
        return tool | {"environment": {"type": "container_auto"}}
    return tool


def replayable(tools: Any) -> list[Any]:
    listed = tools if isinstance(tools, list) else []
    kept = (x for x in listed if fields_of(x).get("type") not in _REMOTE_TOOLS)
    return [_in_new_container(x) if isinstance(x, dict) else x for x in kept]


def redacted(value: Any, user_ids: frozenset[str], key: str = "") -> Any:
    """Only texts change, so a schema stays valid. A part with nothing to hide is searched once."""
    if isinstance(value, str):
        return hidden(redact_data(value, key), user_ids)
    if not isinstance(value, dict | list) or hidden(text := as_text(value), user_ids) == text:
        return value
    if isinstance(value, list):
        return [redacted(item, user_ids) for item in value]
    # A hosted shell's secrets may have any form.
    kept = {name: item for name, item in value.items() if name != "domain_secrets"}
    return {hidden(name, user_ids): redacted(item, user_ids, name) for name, item in kept.items()}
