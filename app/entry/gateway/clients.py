"""What a client says of its own call: whose it is, in which conversation, and whether a person wrote it.

None of it is checked, and none of it gives a right. It only sorts the calls of one key.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from app.core.traces.trace import Step
from app.entry.gateway.protocols.base import Fields, ParsedRequest, as_id, objects_in
from app.kit.inputs import fields_of
from app.kit.text import as_text
from app.kit.wrappers import is_agents_note

Headers = Mapping[str, str]

# opencode sends this in the user's name after it has compacted, and marks it in no other way.
_GO_ON = "Continue if you have next steps, or stop"
# Claude Code's summary has this tag, and Codex puts this heading over a project's instructions.
_IN_SUMMARY, _OVER_INSTRUCTIONS = "<tools-used-before-summary>", "# AGENTS.md"
# Without its hints, Claude Code's order to compact is known only by these.
_IN_ORDER_TO_COMPACT = "<summary>", "Do NOT call any tools"


@dataclass(frozen=True)
class Client:
    user: str | None = None
    conversation: str | None = None
    # It rewrites its history and writes in its user's name, so only what is new in a call is recorded.
    is_coding_agent: bool = False
    # The id of the subagent that calls.
    subagent: str | None = None
    # The same for all calls about one message of the user's.
    turn: str | None = None
    # Whether the user can write again within a turn.
    is_steerable: bool = False
    # Whether the call is for the client itself, as for a title or a compaction. None if it doesn't say.
    is_background: bool | None = None


def identify(headers: Headers, fields: Fields, request: ParsedRequest, user: str | None) -> Client:
    """`user` is from a header of ours, and goes before the client's own id."""
    client = (
        _claude_code(headers, fields, request)
        or _codex(headers, fields, has_tools=bool(request.tools))
        or _opencode(headers, request)
        or _open_webui(headers)
    )
    # Claude Code's `user_id` has the session in it, and so is another for each.
    named = None if _claude_codes_ids(request) else request.user
    return replace(client, user=named or user or client.user)


def _claude_codes_ids(request: ParsedRequest) -> Fields:
    ids = fields_of(request.user)
    return ids if ids.get("device_id") else {}


def _claude_code(headers: Headers, fields: Fields, request: ParsedRequest) -> Client | None:
    ids, session = _claude_codes_ids(request), as_id(headers.get("x-claude-code-session-id"))
    if not session:
        # A proxy in between has dropped the headers.
        return Client(as_id(ids["device_id"]), as_id(ids.get("session_id"))) if ids else None
    kind = headers.get("x-claude-code-request-class")
    return Client(
        as_id(ids.get("device_id")),
        session,
        is_coding_agent=True,
        subagent=as_id(headers.get("x-claude-code-agent-id"))
        or (kind if kind in ("subagent", "workflow") else None),
        turn=as_id(headers.get("x-claude-code-prompt-id")),
        is_background=kind not in ("main", "subagent", "workflow")
        if kind
        else _is_claude_codes_own(fields, request),
    )


def _is_claude_codes_own(fields: Fields, request: ParsedRequest) -> bool:
    """For one that sends no hints. It asks for a title, say, without tools and without thinking."""
    can_work = any("input_schema" in tool for tool in objects_in(request.tools))
    if not can_work and fields_of(fields.get("thinking")).get("type") in (None, "disabled"):
        return True
    last = next((x for x in reversed(request.messages) if x.get("role") == "user"), {})
    return any(all(mark in text for mark in _IN_ORDER_TO_COMPACT) for text in _texts_in(last))


def _codex(headers: Headers, fields: Fields, *, has_tools: bool) -> Client | None:
    name, session = "x-codex-turn-metadata", as_id(headers.get("session-id"))
    said = fields_of(headers.get(name) or fields_of(fields.get("client_metadata")).get(name))
    if not (session := as_id(said.get("session_id")) or session):
        return None
    if not said:
        # Codex speaks only Responses, and another app may mean something else by that header.
        return Client(conversation=session) if "input" in fields else None
    thread = as_id(said.get("thread_id"))
    # It asks for a title in a session of its own.
    is_for_itself = said.get("thread_source", "user") not in ("user", "subagent")
    return Client(
        as_id(said.get("installation_id")),
        session,
        is_coding_agent=True,
        subagent=thread if thread != session else as_id(headers.get("x-openai-subagent")),
        turn=as_id(said.get("turn_id")),
        is_steerable=True,
        is_background=said.get("request_kind", "turn") != "turn"
        or (is_for_itself and not has_tools),
    )


def _opencode(headers: Headers, request: ParsedRequest) -> Client | None:
    if not (session := as_id(headers.get("x-opencode-session-id"))):
        return None
    parent = as_id(headers.get("x-opencode-parent-session-id"))
    return Client(
        conversation=parent or session,
        is_coding_agent=True,
        subagent=parent and session,
        is_background=not request.tools,
    )


def _open_webui(headers: Headers) -> Client:
    chat, task = as_id(headers.get("x-openwebui-chat-id")), headers.get("x-openwebui-task")
    return Client(
        as_id(headers.get("x-openwebui-user-id")),
        # An id such as `temporary:…` or `channel:…` stands for many chats.
        chat if chat and ":" not in chat else None,
        is_background=None if task is None else bool(task),
    )


def _texts_in(message: Fields) -> list[str]:
    if isinstance(content := message.get("content"), str):
        return [content]
    return [as_text(part["text"]) for part in objects_in(content) if "text" in part]


def _is_the_agents(text: str) -> bool:
    is_marked = text.startswith(_OVER_INSTRUCTIONS) or _IN_SUMMARY in text[:500]
    return is_marked or _GO_ON in text[-200:] or is_agents_note(text)


def is_persons(message: Fields) -> bool:
    """Whether a coding agent's message has anything that its user may have written."""
    if message.get("role") != "user":
        return False
    has_picture = any("image" in as_text(x.get("type")) for x in objects_in(message.get("content")))
    texts = _texts_in(message)
    return not all(map(_is_the_agents, texts)) or (has_picture and not texts)


def without_notes(message: Fields) -> Fields:
    """Without the parts that a coding agent has put beside its user's words."""
    if not (is_persons(message) and (parts := objects_in(message.get("content")))):
        return message
    return message | {"content": [x for x in parts if not _is_the_agents(as_text(x.get("text")))]}


def as_recorded(steps: Sequence[Step], persons: int) -> list[Step]:
    """At most so many of the last steps in the user's name are the user's. The others become a log."""
    theirs = [at for at, x in enumerate(steps) if x.role == "user" and not _is_the_agents(x.text)]
    kept = set(theirs[::-1][:persons])
    return [
        replace(step, role="log") if step.role == "user" and at not in kept else step
        for at, step in enumerate(steps)
    ]
