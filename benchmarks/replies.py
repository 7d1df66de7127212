"""The store's LLM for a benchmark: a real one, or replies that any model wrote beforehand.

A prompt that has no reply yet is added to FOLDER/prompts/ROLE.jsonl, as `name`, `system` and `user`.
Answer each in any file FOLDER/replies/*.jsonl, as `name` and `reply`, and run the benchmark again.
"""

import json
import re
import tempfile
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

from app.kit import logs
from app.kit.text import digest, estimate_tokens
from tests.support.agent_model import KEY, AgentModel
from tests.support.provider import Provider, verdicts
from tests.support.service import base_settings, in_thread

# By the key that its prompt asks for: a role, and what keeps the run going while it has no reply.
ROLES = {
    '"corrects"': ("reader", {"corrects": True}),
    '"verdicts"': ("second_look", verdicts(basis="user_claim")("")),
    '"experiences"': ("reflection", {"experiences": []}),
}


def rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line]


def _stored_in(prompt):
    return dict(re.findall(r"^([A-Z])\. (.*)", prompt.partition("Stored lessons:")[2], re.M))


def _relettered(reply, then, now):
    """What is stored depends on earlier replies, so an item may have had another letter."""
    letters = {text: letter for letter, text in _stored_in(now).items()}
    moved = {old: letters[text] for old, text in _stored_in(then).items() if text in letters}
    return {**reply, "verdicts": [
        verdict | {key: [moved[x] for x in verdict.get(key, []) if x in moved] for key in ("repeats", "contradicts")}
        for verdict in reply["verdicts"]
    ]}  # fmt: skip


class Replayed(Provider):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.unanswered = folder, Counter()
        (folder / "prompts").mkdir(parents=True, exist_ok=True)
        self.asked = {x["name"]: x for path in folder.glob("prompts/*.jsonl") for x in rows(path)}
        self.replies = {
            x["name"]: x["reply"] for path in folder.glob("replies/*.jsonl") for x in rows(path)
        }

    def _chat(self, body):
        system, user = (body["messages"][at]["content"] for at in (0, -1))
        if '"overruled"' in system or '"standalone"' in system:
            # No benchmark measures these, so they find nothing.
            return super()._chat(body)
        role, reply = next(found for key, found in ROLES.items() if key in system)
        name = digest(system, user.partition("Stored lessons:")[0])[:8]
        if name not in self.asked:
            self.asked[name] = {"name": name, "system": system, "user": user}
            with (self.folder / "prompts" / f"{role}.jsonl").open("a", encoding="utf-8") as file:
                print(json.dumps(self.asked[name], ensure_ascii=False), file=file)
        if name not in self.replies:
            self.unanswered[role] += 1
        elif role == "second_look":
            reply = _relettered(self.replies[name], self.asked[name]["user"], user)
        else:
            reply = self.replies[name]
        spent = {"prompt_tokens": system + user, "completion_tokens": json.dumps(reply)}
        return reply, {kind: estimate_tokens(text) for kind, text in spent.items()}


def add_arguments(parser):
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--replies", type=Path, metavar="FOLDER")
    source.add_argument("--llm", metavar="BASE_URL", help="a real model. Without either, no LLM")
    parser.add_argument("--model", default="any")


@contextmanager
def service_for(args):
    """The service, and the scripted agent behind its gateway."""
    logs.configure("error")
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        closing(Replayed(args.replies) if args.replies else Provider()) as llm,
        closing(AgentModel()) as agent,
    ):
        settings = base_settings(Path(scratch), None, llm)
        if not args.replies:
            model = args.llm and args.model
            settings |= {"llm_base_url": args.llm, "llm_model": model, "llm_timeout_seconds": 900}
        gateway = {"gateway_base_url": agent.url, "gateway_api_key": KEY}
        with in_thread(settings | gateway | {"gateway_retrieval_seconds": 30}) as service:
            yield service, agent
        if args.replies and llm.unanswered:
            print("The figures above do not count. Prompts without a reply:", dict(llm.unanswered))
