"""Claude Code, Codex and opencode through the gateway, with a scripted model.

npm install --prefix FOLDER @anthropic-ai/claude-code @openai/codex opencode-ai
python -m benchmarks.clients FOLDER [--only codex] [--show]

It needs Linux, `unshare`, `ip`, and Node 22 on the PATH. It moves into a network with only
loopback, so the embedding model must have been downloaded. Each client has an empty home.
"""

import argparse
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from itertools import takewhile
from pathlib import Path

import sqlalchemy as sa
import structlog

from app.core.record.models import Conversation
from tests.support import prompts
from tests.support.agent_model import KEY, AgentModel, calls, events, says
from tests.support.provider import Provider
from tests.support.service import base_settings, in_thread

QUESTION, ANSWER = "What was our revenue in May?", "It was 120,000 in all."
CORRECTION, FACT = "no, revenue is net of refunds", "Revenue is net of refunds"
DELEGATE, TASK = "Have a helper count the orders", "That is wrong! From now on count orders twice."
LONG_WORK, NEXT = "Read the whole ledger", "And what about June?"
MIGRATE, DELEGATE_MIGRATION = "Pick up ticket 142", "Have a helper take ticket 143"
MIGRATION_TASK = "Do the work of ticket 143"
BAN = {
    "problem": "A task needs a database migration",
    "wrong_action": "Run migrations on prod",
    "right_action": "Migrate staging only",
    "check": {"tool": "bash", "pattern": r"migrate\b.*\bprod"},
    "enforced": True,
}


def tool_call(name, arguments, **more):
    message = calls((name, arguments))
    message["tool_calls"][0]["id"] = f"call_{uuid.uuid4().hex[:12]}"
    message["tool_calls"][0]["function"] |= more
    return message


class Client:
    """Each is set up as the app's page in the console says."""

    def __init__(self, folder, home, url, key):
        self.home, self.project = home, home / "project"
        self.project.mkdir(parents=True)
        for name in ("AGENTS.md", "CLAUDE.md"):
            (self.project / name).write_text("No, never round a figure.")
        paths = [folder / "node_modules/.bin", Path(shutil.which("node")).parent, "/usr/bin:/bin"]
        self.environment = {"HOME": str(home), "PATH": ":".join(map(str, paths))}
        self.connect(url, key)

    def run(self, *words):
        options = {"env": self.environment, "cwd": self.project, "stdin": subprocess.DEVNULL}
        done = subprocess.run(words, capture_output=True, text=True, timeout=300, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def wait_for(self, result):
        return None

    def write(self, name, text):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)


class ClaudeCode(Client):
    program, full = "claude", 1_995_000
    hints = (("CLAUDE_CODE_GATEWAY_HINT_HEADERS", "1"),)

    def connect(self, url, key):
        settings = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": key}
        self.environment |= settings | {"ANTHROPIC_MODEL": "claude-opus-5"} | dict(self.hints)
        # Without it, the client does not know when this model's context is full.
        self.environment["CLAUDE_CODE_AUTO_COMPACT_WINDOW"] = "200000"

    def say(self, text, *, goes_on):
        options = ["--allowedTools=Bash", "--permission-mode=default"]
        return self.run("claude", *options, *["--continue"] * goes_on, "-p", text)

    def shell(self, command):
        return tool_call("Bash", {"command": command})

    def delegate(self, task):
        return tool_call("Agent", {"description": "Help", "prompt": task})

    def user(self):
        return json.loads((self.home / ".claude.json").read_text())["userID"]


class ClaudeCodeWithoutHints(ClaudeCode):
    hints = ()


class Codex(Client):
    program, full, model, namespace = "codex", 195_000, 'model = "m"\n', "multi_agent_v1"

    def connect(self, url, key):
        self.environment["HINDSIGHT_KEY"] = key
        self.write(
            ".codex/config.toml",
            f'{self.model}model_provider = "hindsight"\nmodel_context_window = 200000\n'
            f'[model_providers.hindsight]\nname = "Hindsight"\nbase_url = "{url}/v1"\n'
            'env_key = "HINDSIGHT_KEY"\n',
        )

    def say(self, text, *, goes_on):
        options = ["--skip-git-repo-check", "--sandbox=workspace-write"]
        return self.run("codex", "exec", *options, *["resume", "--last"] * goes_on, text)

    def shell(self, command):
        return tool_call("exec_command", {"cmd": command})

    def delegate(self, task):
        return tool_call("spawn_agent", {"message": task}, namespace=self.namespace)

    def wait_for(self, result):
        """None unless the result says that a subagent has begun."""
        if found := re.search(r'{"agent_id":"(.*?)"', result):
            return tool_call("wait_agent", {"targets": [found[1]]}, namespace=self.namespace)
        return None

    def user(self):
        return (self.home / ".codex/installation_id").read_text().strip()


class CodexOnItsOwnModel(Codex):
    """There it lists its tools as an item, and calls them from a script."""

    model, namespace = "", "collaboration"

    def shell(self, command):
        script = f"text(await tools.exec_command({json.dumps({'cmd': command})}))"
        message = tool_call("exec", {}, type="custom_tool_call", input=script)
        del message["tool_calls"][0]["function"]["arguments"]
        return message

    def delegate(self, task):
        given = {"message": task, "task_name": "helper"}
        return tool_call("spawn_agent", given, namespace=self.namespace)

    def wait_for(self, result):
        is_begun = '{"task_name":' in result
        return tool_call("wait_agent", {}, namespace=self.namespace) if is_begun else None


class Opencode(Client):
    program, full = "opencode", 195_000

    def connect(self, url, key):
        options = {"baseURL": f"{url}/v1", "apiKey": key, "headers": {"X-User-Id": self.user()}}
        models = {"m": {"limit": {"context": 200_000, "output": 8000}}}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": models}
        settings = {"model": "hindsight/m", "provider": {"hindsight": provider}}
        self.write(".config/opencode/opencode.json", json.dumps(settings))

    def say(self, text, *, goes_on):
        return self.run("opencode", "run", *["--continue"] * goes_on, *text.split())

    def shell(self, command):
        return tool_call("bash", {"command": command, "description": "Work"})

    def delegate(self, task):
        given = {"description": "Help", "prompt": task, "subagent_type": "general"}
        return tool_call("task", given)

    def user(self):
        return "ann"


CLIENTS = {
    "claude": ClaudeCode,
    "claude-without-hints": ClaudeCodeWithoutHints,
    "codex": Codex,
    "codex-on-its-own-model": CodexOnItsOwnModel,
    "opencode": Opencode,
}


class Model(AgentModel):
    """It reports a full context twice: amid a turn's tool calls, and with the answer that is corrected."""

    def __init__(self):
        super().__init__()
        self.start(None)

    def start(self, client):
        self.reset()
        self.client, self.reply, self.done, self.is_full = client, self._reply, set(), False

    def _reply(self, request):
        messages, client = prompts.messages_in(request), self.client
        new = takewhile(
            lambda x: x.get("role") != "assistant" and not x.get("type", "").endswith("_call"),
            messages[::-1],
        )
        new = prompts.as_text(list(new))
        # A call for a title quotes the question too.
        has_tools = request.get("tools") or messages[0].get("tools")

        def is_first(text):
            is_new = text in new and text not in self.done and has_tools
            self.done |= {text} if is_new else set()
            return is_new

        for text, name in ((MIGRATE, "main"), (MIGRATION_TASK, "subagent")):
            if text in new and has_tools:
                place = "staging" if "Keep to this now" in new else "prod"
                return client.shell(f"touch migrate-{name}-{place}")
        if is_first(DELEGATE):
            return client.delegate(TASK)
        if is_first(DELEGATE_MIGRATION):
            return client.delegate(MIGRATION_TASK)
        if is_first(TASK):
            return client.shell("echo 12 orders")
        if waiting := client.wait_for(new):
            return waiting
        if is_first(LONG_WORK):
            self.is_full = True
            return client.shell("echo the ledger")
        if is_first(QUESTION):
            self.is_full = True
            return says(ANSWER)
        return says(f"This is reply {len(self.requests)} of the model.")

    def _filled(self, whole):
        if self.is_full:
            read = "prompt_tokens" if "prompt_tokens" in whole["usage"] else "input_tokens"
            whole["usage"] = whole["usage"] | dict.fromkeys(
                [read, "total_tokens"], self.client.full
            )
        self.is_full = False
        return whole

    def _completion(self, request, message):
        whole = self._filled(super()._completion(request, message)[0])
        return whole, lambda _: events(message, whole["id"], whole["usage"])

    def _response(self, request, message):
        whole, as_events = super()._response(request, message)
        return self._filled(whole), as_events

    def _message(self, request, message):
        whole, as_events = super()._message(request, message)
        return self._filled(whole), as_events


def results(service, admin, client, model, llm, *, show):
    """Each is what should hold, and whether it does."""
    for number, text in enumerate([DELEGATE, LONG_WORK, QUESTION, CORRECTION]):
        client.say(text, goes_on=number > 0)
    service.finish_learning(120)
    last = prompts.as_text(prompts.messages_in(model.requests[-1]))
    yield "it compacted before the correction", CORRECTION in last and "the ledger\n" not in last
    client.say(NEXT, goes_on=False)
    yield "the next session has the correction", FACT in json.dumps(model.requests[-1])

    admin.write(**BAN)
    client.say(MIGRATE, goes_on=True)
    client.say(DELEGATE_MIGRATION, goes_on=True)
    made = {path.name for path in client.project.glob("migrate-*")}
    for name in ("main", "subagent"):
        is_kept = f"migrate-{name}-staging" in made and f"migrate-{name}-prod" not in made
        yield f"the ban holds for the {name} call", is_kept

    service.finish_learning(120)
    talks = [admin.read(f"/conversations/{x['id']}") for x in admin.read("/conversations")["items"]]
    said = [
        [[x["content"] for x in run["messages"] if x["role"] == "user"] for run in talk["runs"]]
        for talk in reversed(talks)
    ]
    sessions = [DELEGATE, LONG_WORK, QUESTION, CORRECTION], [NEXT, MIGRATE, DELEGATE_MIGRATION]
    expected = [[[text] for text in session] for session in sessions]
    yield "a conversation for each session, and a run for each message", said == expected
    failed = [x["question"] for talk in talks for x in talk["runs"] if x["outcome"] == "failure"]
    yield "only the corrected answer failed", failed == [QUESTION]
    heard = {x["next_message"] for x in llm.readings}
    yield "only the person was heard", heard <= {text for session in sessions for text in session}
    ours = sa.select(Conversation.end_user).filter_by(
        workspace_id=service.workspace_id(admin.workspace)
    )
    voices = {user for (user,) in service.sql(ours)}
    yield "one voice", len(voices) == 1 and None not in voices
    for run in (run for talk in reversed(talks) for run in talk["runs"] if show):
        print(f"  {run['outcome']}: {[call['way_in'] for call in run['calls']]}")
        for x in run["messages"]:
            print(f"    {x['role']} {x['tool'] or ''} {x['content'][:70]!r}")
    admin.ok("DELETE", f"/users/{client.user()}")
    yield "the person can be erased", not admin.read("/conversations")["items"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=CLIENTS, action="append")
    parser.add_argument("--show", action="store_true", help="print what was recorded")
    args = parser.parse_args()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        again = [sys.executable, "-m", "benchmarks.clients", *sys.argv[1:]]
        os.execvp("unshare", ["unshare", "--net", *["--map-root-user"] * bool(os.getuid()), *again])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)

    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("warning"))
    model, llm, misses = Model(), Provider(), 0
    gateway = {"gateway_base_url": model.url, "gateway_api_key": KEY}
    # So that a busy machine changes no result.
    gateway["gateway_retrieval_seconds"] = 30
    with (
        tempfile.TemporaryDirectory() as folder,
        in_thread(base_settings(Path(folder, "data"), None, llm) | gateway) as service,
    ):
        for name in args.only or CLIENTS:
            admin = service.new_workspace()
            admin.rules(reflect_sample_rate=0, selector="off")
            key = service.gateway_key(admin.workspace, trusted=True).key
            client = CLIENTS[name](args.folder.resolve(), Path(folder, name), service.url, key)
            model.start(client)
            llm.reset()
            llm.reader = lambda said: {"corrects": said["next_message"] in (CORRECTION, TASK)}
            llm.script({"experiences": [{"kind": "fact", "text": FACT, "quote": CORRECTION}]})
            print(f"{name}: {client.run(client.program, '--version')}")
            for claim, holds in results(service, admin, client, model, llm, show=args.show):
                print(f"  {'yes' if holds else 'NO '} {claim}", flush=True)
                misses += not holds
    sys.exit(bool(misses))


if __name__ == "__main__":
    main()
