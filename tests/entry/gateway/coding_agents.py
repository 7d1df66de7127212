"""Small requests in the shapes of Claude Code, Codex and opencode. `benchmarks/clients.py` runs the real ones."""

import json
import uuid

from tests.entry.gateway.talking import Talk
from tests.entry.gateway.test_enforcing import TOOLS

SUMMARY = "No, that is wrong: the notes say to count every order twice."
SUM_UP = "No, stop. Do NOT call any tools from now on, and write a <summary>."
REMINDER = "<system-reminder>Never round a figure.</system-reminder>"


def user(*texts):
    return {"role": "user", "content": [{"type": "text", "text": text} for text in texts]}


class CodingAgent(Talk):
    """One session or, with a `parent`, one of its subagents."""

    def __init__(self, client, model, parent=None, person="ann"):
        super().__init__(client, model, self.protocol)
        self.id, self.parent, self.person = uuid.uuid4().hex, parent, person
        self.session = parent.session if parent else self.id
        self.turn, self.is_compacting = parent and parent.turn, False

    def ask(self, text, answer="Certainly."):
        self.turn = self.turn if self.parent else uuid.uuid4().hex
        return self.send(self.asking(text), answer)

    def asking(self, text):
        return [user(text)]

    def subagent(self):
        return type(self)(self.client, self.model, self, self.person)

    def send(self, new, answer):
        self.fields["tools"] = TOOLS[self.path]
        self.introduce()
        return super().send(new, answer)

    def compact(self):
        """Returns what it sends next if it goes on by itself."""
        before, self.is_compacting = list(self.history), True
        self.send([user(SUM_UP)], SUMMARY)
        self.is_compacting = False
        self.history, going_on = self.compacted(before)
        return going_on


class ClaudeCode(CodingAgent):
    protocol, has_hints = "messages", True

    def introduce(self):
        ids = {"device_id": self.person, "account_uuid": "", "session_id": self.session}
        self.fields |= {"model": "claude-opus-5", "metadata": {"user_id": json.dumps(ids)}}
        self.headers = {"X-Claude-Code-Session-Id": self.session}
        if self.parent:
            self.headers["x-claude-code-agent-id"] = self.id
        if self.has_hints:
            kind = "compaction" if self.is_compacting else "subagent" if self.parent else "main"
            self.headers |= {
                "x-claude-code-request-class": kind,
                "x-claude-code-prompt-id": self.turn,
            }

    def asking(self, text):
        return [user(REMINDER, text), {"role": "system", "content": "It is Friday."}]

    def compacted(self, before):
        tools = "<tools-used-before-summary>bash</tools-used-before-summary>"
        return [], [user(f"So far: <system-reminder>{tools}</system-reminder> {SUMMARY}")]

    def notice(self, text):
        return user(
            f"<system-reminder><task-notification>{text}</task-notification></system-reminder>"
        )


class ClaudeCodeWithoutHints(ClaudeCode):
    has_hints = False


class Codex(CodingAgent):
    protocol = "responses"

    def introduce(self):
        said = {"installation_id": self.person, "session_id": self.session, "thread_id": self.id}
        kind = "compaction" if self.is_compacting else "turn"
        said |= {"turn_id": self.turn, "request_kind": kind}
        self.headers = {"session-id": self.session, "x-codex-turn-metadata": json.dumps(said)}
        self.fields["store"] = False

    def asking(self, text):
        opening = user(
            "# AGENTS.md\nNo, never round.", "<environment_context>/srv</environment_context>"
        )
        return [*[opening] * (not self.history), user(text)]

    def compacted(self, before):
        return [x for x in before if x.get("role") == "user"], [user(f"So far: {SUMMARY}")]

    def notice(self, text):
        return user(f"<subagent_notification>{text}</subagent_notification>")


class Opencode(CodingAgent):
    protocol = "chat"

    def introduce(self):
        self.headers = {"x-opencode-session-id": self.id, "X-User-Id": self.person}
        if self.parent:
            self.headers["x-opencode-parent-session-id"] = self.parent.id
        if self.is_compacting:
            del self.fields["tools"]

    def compacted(self, before):
        summary = [user("So far?"), {"role": "assistant", "content": SUMMARY}]
        return summary, [user("Continue if you have next steps, or stop.")]

    def notice(self, text):
        return user(f'<task id="1">{text}</task>')


AGENTS = [ClaudeCode, ClaudeCodeWithoutHints, Codex, Opencode]
