"""The store's LLM for a benchmark: a real one, or replies that any model wrote beforehand.

A prompt that has no reply yet is added to FOLDER/prompts/ROLE.jsonl, as `name`, `system` and `user`.
Answer each in any file FOLDER/replies/*.jsonl, as `name` and `reply`, and run the benchmark again.
FOLDER/unanswered/ROLE.jsonl has only those that the latest run still lacked.
"""

import json
import re
import shutil
import tempfile
from collections import defaultdict
from contextlib import closing, contextmanager, suppress
from datetime import date
from pathlib import Path

from app.kit import logs
from app.kit.clock import now
from app.kit.text import digest, estimate_tokens
from tests.support.agent_model import KEY, AgentModel
from tests.support.provider import Provider, verdicts
from tests.support.service import base_settings, in_thread

# By the key that its prompt asks for: a role, and what keeps the run going while it has no reply.
ROLES = {
    # A reply to an answer is taken for a correction, so its reflection is asked in the same round.
    '"corrects"': ("reader", lambda said: {"corrects": bool(json.loads(said).get("answer"))}),
    '"verdicts"': ("second_look", verdicts(basis="user_claim")),
    '"experiences"': ("reflection", lambda _: {"experiences": []}),
    '"contradictions"': ("comparing", lambda _: {"contradictions": []}),
    '"near_misses"': ("hints", lambda _: {"english": []}),
    '"apply"': ("selector", lambda _: {"apply": []}),
}
_STORED = re.compile(r"^Stored (?:lessons|items):", re.M)
_DATE = r"\d{4}-\d\d-\d\d"
# What differs from one run to the next: dates, weekdays and ids.
_PASSING = re.compile(
    rf"{_DATE}(?:[T ]\d\d:\d\d[\d:.+Z]*)?|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day"
    r"|(?:星期|周)[一二三四五六日天]|\b[0-9a-f]{32}\b",
    re.A,
)


def rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


def _append(path, row):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        print(json.dumps(row, ensure_ascii=False), file=file)


def _parts(prompt):
    """What comes before its stored items, and those by letter."""
    before, *stored = _STORED.split(_PASSING.sub("*", prompt), maxsplit=1)
    return before.rstrip(), dict(re.findall(r"^([A-Z])\. (.*)", "".join(stored), re.M))


def _updated(reply, then, user):
    """An item may have had another letter when the reply was written, and it was another day."""
    letters = {text: letter for letter, text in _parts(user)[1].items()}
    moved = {old: letters[text] for old, text in _parts(then["user"])[1].items() if text in letters}
    since = now().date() - date.fromisoformat(then["day"])

    def walk(value, key=""):
        if isinstance(value, dict):
            return {name: walk(x, name) for name, x in value.items()}
        if isinstance(value, list):
            return [new for x in value if (new := walk(x, key)) is not None]
        if isinstance(value, str) and key in ("repeats", "contradicts", "replaces", "stored"):
            return moved.get(value.strip(" .").upper())
        if isinstance(value, str) and key in ("until", "expires_at") and re.match(_DATE, value):
            return f"{date.fromisoformat(value[:10]) + since}{value[10:]}"
        return value

    # What is no JSON goes to the store as it is.
    with suppress(ValueError):
        reply = walk(json.loads(reply) if isinstance(reply, str) else reply)
    return reply


class Replayed(Provider):
    def __init__(self, folder, *, whatever_is_stored=False):
        """Where one workspace learns many things, each would otherwise take a round of its own."""
        super().__init__()
        self.folder, self.whatever_is_stored = folder, whatever_is_stored
        self.unanswered = defaultdict(set)
        shutil.rmtree(folder / "unanswered", ignore_errors=True)
        self.asked = {x["name"]: x for path in folder.glob("prompts/*.jsonl") for x in rows(path)}
        self.replies = {
            x["name"]: x["reply"] for path in folder.glob("replies/*.jsonl") for x in rows(path)
        }

    def _chat(self, body):
        system, user = (body["messages"][at]["content"] for at in (0, -1))
        if any(key in system for key in ('"overruled"', '"standalone"', '"followed"')):
            # No benchmark measures these, so they find nothing.
            return super()._chat(body)
        (before, stored), rules = _parts(user), _PASSING.sub("*", system)
        unknown = f"other_{digest(rules)[:6]}", lambda _: {}
        role, default = next((found for key, found in ROLES.items() if key in system), unknown)
        name = digest(rules, before, *([] if self.whatever_is_stored else sorted(stored.values())))
        name = name[:8]
        asked = {"name": name, "day": str(now().date()), "system": system, "user": user}
        with self._lock:
            if name in self.replies:
                reply = _updated(self.replies[name], self.asked.get(name, asked), user)
            else:
                reply = default(user)
                if name not in self.asked:
                    self.asked[name] = asked
                    _append(self.folder / "prompts" / f"{role}.jsonl", asked)
                if name not in self.unanswered[role]:
                    self.unanswered[role].add(name)
                    _append(self.folder / "unanswered" / f"{role}.jsonl", self.asked[name])
        # As text, so that the scripted provider adds nothing to it.
        text = reply if isinstance(reply, str) else json.dumps(reply, ensure_ascii=False)
        spent = {"prompt_tokens": system + user, "completion_tokens": text}
        return text, {kind: estimate_tokens(text) for kind, text in spent.items()}


def add_arguments(parser):
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--replies", type=Path, metavar="FOLDER")
    source.add_argument("--llm", metavar="BASE_URL", help="a real model. Without either, no LLM")
    parser.add_argument("--model", default="any")


@contextmanager
def model_for(args, **options):
    """The settings that give a store its LLM."""
    logs.configure("error")
    if not args.replies:
        model = args.llm and args.model
        yield {"llm_base_url": args.llm, "llm_model": model, "llm_timeout_seconds": 3600}
        return
    with closing(Replayed(args.replies, **options)) as llm:
        yield {"llm_base_url": llm.url, "llm_model": "replayed", "retry_seconds": 0.05}
    if lacking := {role: len(names) for role, names in llm.unanswered.items()}:
        print("The figures above do not count. Prompts without a reply:", lacking)


@contextmanager
def service_for(args):
    """The service, and the scripted agent behind its gateway."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        model_for(args, whatever_is_stored=True) as llm,
        closing(AgentModel()) as agent,
    ):
        gateway = {"gateway_base_url": agent.url, "gateway_api_key": KEY}
        settings = base_settings(Path(scratch), None, agent) | llm | gateway
        with in_thread(settings | {"gateway_retrieval_seconds": 30}) as service:
            yield service, agent
