"""Whether the lessons on an agent's tools are in its prompt in time, and what that costs.

    python -m benchmarks.guards DATA

DATA has moments/tau_airline and traces/tau_airline.jsonl. The airline's lessons are stored without
hints, among 200 on other tools. Each conversation goes through the gateway call by call, with and
without the tools that the recorded conversations call. The provider is scripted.

The bill is the cost of the input through the store, over its cost without. Text that an earlier
request began with costs a tenth, and characters stand for tokens. The tools' definitions are left
out of both, which makes the store's share look larger.
"""

import argparse
import os
import tempfile
import uuid
from itertools import product
from pathlib import Path

from app.core.knowledge import kinds
from app.core.knowledge.prompt import inert
from app.kit import logs
from benchmarks.sets import read_rows
from tests.support.agent_model import KEY, AgentModel, says
from tests.support.service import ADMIN_KEY, in_thread

FIELDS = ("problem", "wrong_action", "right_action", "tool")
CACHED_PRICE = 0.1
SHORT, IN_A_LONG_SESSION = 20, 10
GUARDS = "## Lessons on your tools"
# With the nouns, they make near misses such as update_reservation and get_flight.
VERBS = {
    "get": "look up",
    "update": "change",
    "search_for": "find",
    "hotel_book": "book a hotel with",
    "hotel_cancel": "cancel a hotel's",
    "export": "download",
    "archive": "put away",
    "share": "pass on",
    "audit": "check the history of",
    "mcp__rail__get": "see the railway's",
}
NOUNS = [
    "reservation",
    "flight",
    "user",
    "baggage",
    "certificate",
    "invoice",
    "seat",
    "voucher",
    "ticket",
    "receipt",
    "itinerary",
    "passenger",
    "payment",
    "profile",
    "review",
    "upgrade",
    "lounge_pass",
    "visa",
    "meal",
    "transfer",
]


def other_lessons():
    for (verb, wish), noun in product(VERBS.items(), NOUNS):
        tool, thing = f"{verb}_{noun}", noun.replace("_", " ")
        yield {
            "problem": f"A partner's clerk wants to {wish} a {thing} in the back office.",
            "wrong_action": f"Called {tool} with a guessed number.",
            "right_action": f"Ask the clerk for the {thing}'s number before calling {tool}.",
            "tool": tool,
        }


def cleaned(messages):
    names = ("role", "content", "tool_calls", "tool_call_id")
    return [{x: m.get(x) for x in names if m.get(x) or x == "content"} for m in messages]


def flat(messages):
    return "".join(
        f"<{m['role']}>{m['content'] or ''}{m.get('tool_calls') or ''}</>" for m in messages
    )


class Meter:
    def __init__(self):
        self.cost, self.seen = 0.0, []

    def add(self, prompt):
        starts = (os.path.commonprefix([prompt, x]) for x in self.seen)  # noqa: RUF071
        cached = max(map(len, starts), default=0)
        self.cost += len(prompt) - cached * (1 - CACHED_PRICE)
        self.seen = [x for x in self.seen if not prompt.startswith(x)] + [prompt]


class Store:
    def __init__(self, service, model, lessons, tools):
        self.admin, self.model = service.new_workspace(), model
        self.admin.rules(write_hints=False, reader_sample_rate=0)
        self.agent = service.gateway_key(self.admin.workspace)
        for lesson in lessons:
            fields = {x: lesson[x] for x in FIELDS if lesson.get(x)}
            stored = self.admin.send_json("/experiences", **fields)
            assert (stored["status"], stored["problem"]) == ("active", lesson["problem"])
        listed = [{"type": "function", "function": {"name": name}} for name in tools]
        self.offer = {"tools": listed} if tools else {}

    def play(self, messages):
        """For each call, what the app sent and what the provider got."""
        user = uuid.uuid4().hex
        for at, message in enumerate(messages):
            if message["role"] == "assistant":
                self.model.reply = lambda request, message=message: message
                self.agent.complete(messages[:at], user=user, **self.offer).raise_for_status()
                yield flat(messages[:at]), flat(self.model.requests.pop()["messages"])

    def bill(self, conversations):
        direct, through, extended = Meter(), Meter(), []
        for messages in conversations:
            before = None
            for sent, got in self.play(messages):
                direct.add(sent)
                through.add(got)
                extended += [got.startswith(before)] if before else []
                before = got
        ratio = through.cost / direct.cost
        return f"{ratio:.2f} ({sum(extended)} of {len(extended)} later calls extend the last)"


def report_moments(store, moments, entries, others):
    by_id, had, strays = {x["id"]: x for x in entries}, {True: [], False: []}, set()
    for moment in moments:
        *_, (_, prompt) = store.play([*cleaned(moment["messages"]), says("Done.")])
        for lesson in map(by_id.get, moment["relevant"]):
            names_tool = bool(kinds.tools_named(*(lesson.get(x) for x in ("tool", *FIELDS[:3]))))
            had[names_tool].append(inert(lesson["right_action"]) in prompt)
        for block in prompt.split(GUARDS)[1:]:
            listed = block.partition("\n\n")[0]
            strays.update(x["tool"] for x in others if x["right_action"] in listed)
    for names_tool, words in ((True, "that name a tool"), (False, "that name none")):
        print(f"  needed lessons {words}: {sum(had[names_tool])} of {len(had[names_tool])}")
    print(f"  of the {len(others)} others, given for their tool's sake: {len(strays)}", flush=True)


def report_bill(store, recorded):
    def until_last_answer(messages):
        answers = (x["role"] == "assistant" and not x.get("tool_calls") for x in messages)
        return messages[1 : 1 + max(at for at, is_one in enumerate(answers) if is_one)]

    for n in range(20):
        store.admin.fact(f"Counter {n} of the service desk has the code D{700 + 13 * n}")
    long = [x for messages in recorded[:IN_A_LONG_SESSION] for x in until_last_answer(messages)]
    print(f"  bill with 20 facts, {SHORT} short conversations: {store.bill(recorded[:SHORT])}")
    print(f"  bill with 20 facts, one long: {store.bill([[recorded[0][0], *long]])}", flush=True)


def main():
    logs.configure("error")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    entries = read_rows(data / "moments/tau_airline/entries.jsonl")
    moments = read_rows(data / "moments/tau_airline/moments.jsonl")
    recorded = [cleaned(row["traj"]) for row in read_rows(data / "traces/tau_airline.jsonl")]

    def called_in(conversations):
        calls = (call for said in conversations for x in said for call in x.get("tool_calls") or ())
        return sorted({call["function"]["name"] for call in calls})

    # A moment ends before its call, so the moments alone lack some of the agent's tools.
    before_moments = called_in(moment["messages"] for moment in moments)
    offers = {
        "no tools on offer": [],
        "the tools that the conversations call": sorted({*called_in(recorded), *before_moments}),
        "only those called before the moments": before_moments,
    }
    others, model = list(other_lessons()), AgentModel()
    settings = {"admin_key": ADMIN_KEY, "gateway_base_url": model.url, "gateway_api_key": KEY}
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        in_thread(settings | {"data_dir": scratch}) as service,
    ):
        for name, tools in offers.items():
            print(f"= {name} ({len(tools)})")
            store = Store(service, model, [*entries, *others], tools)
            report_moments(store, moments, entries, others)
            if tools != before_moments:
                report_bill(store, recorded)


if __name__ == "__main__":
    main()
