"""The delay and the CPU that the gateway adds to a call, beside LiteLLM's proxy.

    python -m benchmarks.gateway_cost --litellm PATH [--calls 40] [--turns 150] [--only WORD]

PATH is the `litellm` command, in an environment of its own. The model is scripted and answers at
once. The two take turns call by call, so that the machine's drift falls on both. CPU is that of the
whole process, from a case's first call until its background work has ended. With TEST_POSTGRES_URL,
the store is on PostgreSQL, whose own CPU is not counted.
"""

import argparse
import json
import multiprocessing
import os
import random
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from functools import cache
from itertools import islice
from pathlib import Path
from statistics import median

import httpx2
import wordfreq

from benchmarks import corpus
from tests.support.agent_model import KEY, AgentModel, calls, says
from tests.support.service import ADMIN_KEY, eventually, free_port, in_process, new_database

SYSTEM = {"role": "system", "content": "You are the assistant of a shop. Be brief and kind. " * 40}
ONE_ARGUMENT = {"type": "object", "properties": {"order": {"type": "string"}}}
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": name, "parameters": ONE_ARGUMENT},
    }
    for name in ("find_order", "cancel_order", "track_parcel", "refund", "change_address")
]
WORDS = wordfreq.top_n_list("en", 20_000)
# With its question, about 930 tokens.
WORDS_AN_ANSWER, WORDS_A_SHORT_ANSWER, WORDS_PASTED = 720, 60, 3000
ROUNDS_A_TURN = 10
# Between two calls, and after a case's last.
PAUSE_SECONDS, SETTLE_SECONDS = 0.1, 2.5


@cache
def prose(seed, words):
    chosen = random.Random(seed).choices(WORDS, [1 / n for n in range(1, 20_001)], k=words)
    return " ".join(f"{word}." if n % 17 == 16 else word for n, word in enumerate(chosen))


def reply_to(request):
    """It goes by `seed`, so that it is the same whatever has been added to the request."""
    if "tools" in request:
        return calls(("find_order", {"order": f"A{request['seed']}"}))
    return says(prose(request["seed"], request["max_tokens"]))


def serve_model(urls):
    model = AgentModel()
    model.reply = lambda request: model.requests.clear() or reply_to(request)
    urls.put(model.url)
    time.sleep(3600)


@contextmanager
def litellm(program, model_url, folder):
    route = {"model": "openai/m", "api_base": model_url, "api_key": KEY}
    config = folder / "litellm.json"
    config.write_text(json.dumps({"model_list": [{"model_name": "m", "litellm_params": route}]}))
    port, key = free_port(), f"sk-{os.urandom(16).hex()}"
    settings = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": key}
    words = [program, "--config", config, "--host", "127.0.0.1", "--port", str(port)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

    def is_up():
        with suppress(httpx2.TransportError):
            return httpx2.get(f"http://127.0.0.1:{port}/health/liveliness").is_success

    with subprocess.Popen(words, env=os.environ | settings, **quiet) as process:
        try:
            eventually(is_up, 180)
            yield Way(f"http://127.0.0.1:{port}/v1", key, process.pid)
        finally:
            process.terminate()


class Way:
    """One way to the model."""

    def __init__(self, url, key, pid=None):
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        self.client, self.pid = httpx2.Client(base_url=url, headers=headers, timeout=60), pid

    def cpu_ms(self):
        if not self.pid:
            return 0
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) * 1000 / os.sysconf("SC_CLK_TCK")

    def call(self, body):
        """Milliseconds to the first byte and to the last."""
        started = time.perf_counter()
        with self.client.stream("POST", "/chat/completions", content=body) as reply:
            times = [time.perf_counter() - started for _ in reply.raise_for_status().iter_raw()]
        time.sleep(PAUSE_SECONDS if self.pid else 0)
        return times[0] * 1000, times[-1] * 1000


def measure(ways, title, requests, *, stream):
    rows, before = {name: [] for name in ways}, {name: x.cpu_ms() for name, x in ways.items()}
    for request in requests:
        body = json.dumps({"model": "m", "stream": stream} | request).encode()
        ways["direct"].call(body)  # The model makes its answer up only once.
        for name, way in ways.items():
            rows[name].append(way.call(body))
    time.sleep(SETTLE_SECONDS)
    first, last = (median(column) for column in zip(*rows.pop("direct"), strict=True))
    if not title:
        return
    print(f"{title}, {'streamed' if stream else 'whole'} ({len(body) / 1000:.0f} kB)")
    for name, own in rows.items():
        firsts, lasts = zip(*own, strict=True)
        cpu = (ways[name].cpu_ms() - before[name]) / len(own)
        print(
            f"  {name:8} adds {median(firsts) - first:6.1f} ms to the first byte and "
            f"{median(lasts) - last:6.1f} to the last; CPU {cpu:6.1f} ms",
            flush=True,
        )


class Traffic:
    """Each method gives requests without end. No question comes twice."""

    def __init__(self):
        self._questions, self._chance = iter(corpus.queries(9000)[200:]), random.Random(0)

    def _request(self, messages, user, words=WORDS_A_SHORT_ANSWER, **fields):
        seed = self._chance.randrange(10**9)
        return {"messages": messages, "user": user, "seed": seed, "max_tokens": words} | fields

    def _opening(self, pasted=""):
        question = f"{pasted}\n\n{next(self._questions)}".strip()
        return [SYSTEM, {"role": "user", "content": question}], f"u{self._chance.random()}"

    def first_turns(self, words_pasted=0):
        while True:
            yield self._request(*self._opening(prose(self._chance.random(), words_pasted)))

    def one_conversation(self):
        messages, user = self._opening()
        while True:
            yield (request := self._request(messages, user, WORDS_AN_ANSWER))
            messages += [reply_to(request), {"role": "user", "content": next(self._questions)}]

    def tool_rounds(self, begin):
        """`begin` is handed each turn's first call, which is no tool round."""
        while True:
            messages, user = self._opening()
            begin(request := self._request(messages, user, tools=TOOLS))
            for _ in range(ROUNDS_A_TURN):
                found = json.dumps({"status": "shipped", "note": prose(request["seed"], 80)})
                result = {"role": "tool", "tool_call_id": "call_0", "content": found}
                messages += [reply_to(request), result]
                yield (request := self._request(messages, user, tools=TOOLS))


def knowledge():
    facts = [f"Counter {n} of the service desk has the code D{700 + 13 * n}" for n in range(50)]
    examples = {question: prose(question, 30) for question in corpus.queries(200)}
    return [
        *corpus.lessons(50),
        *({"kind": "fact", "text": text} for text in facts),
        *({"kind": "example", "question": x, "answer": answer} for x, answer in examples.items()),
    ]


def run_cases(ways, args, *, stream, traffic):
    def case(title, requests, count=args.calls):
        if args.only in title:
            measure(ways, title, islice(requests, count), stream=stream)

    case("A first turn", traffic.first_turns())
    if args.only in "A tool round":
        # Their turns begin beforehand, so that the first calls count in neither figure.
        firsts, rounds = [], []
        for request in islice(
            traffic.tool_rounds(lambda x: firsts.append(deepcopy(x))), args.calls
        ):
            rounds.append(deepcopy(request))
        measure(ways, "", firsts, stream=stream)
        case("A tool round", rounds)
    case("A long pasted message", traffic.first_turns(WORDS_PASTED))
    if args.only in f"A history that is new to the store, Turn {args.turns}":
        conversation = traffic.one_conversation()
        list(islice(conversation, args.turns - args.calls // 2))
        measure(ways, "A history that is new to the store", islice(conversation, 1), stream=stream)
        measure(ways, f"Turn {args.turns}", islice(conversation, args.calls), stream=stream)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--litellm")
    parser.add_argument("--calls", type=int, default=40)
    parser.add_argument("--turns", type=int, default=150)
    parser.add_argument("--only", default="", help="the cases whose title has this, unstreamed")
    args = parser.parse_args()
    urls, traffic = multiprocessing.Queue(), Traffic()
    multiprocessing.Process(target=serve_model, args=(urls,), daemon=True).start()
    url = urls.get()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        settings = {"admin_key": ADMIN_KEY, "gateway_base_url": url, "gateway_api_key": KEY}
        store = {"data_dir": folder / "data", "database_url": stack.enter_context(new_database())}
        service = stack.enter_context(in_process(settings | store))
        rows = "\n".join(map(json.dumps, knowledge()))
        assert service.operator.ok("POST", "/import", content=rows)["imported"] == 300
        eventually(lambda: not service.operator.retrieve("warm up")["degraded"], 120)
        ours = Way(f"{service.url}/v1", service.gateway_key().key, service.process.pid)
        ways = {"direct": Way(url, KEY), "ours": ours}
        if args.litellm:
            ways["LiteLLM"] = stack.enter_context(litellm(args.litellm, url, folder))
        for stream in (False,) if args.only else (False, True):
            measure(ways, "", islice(traffic.first_turns(), 20), stream=stream)
            run_cases(ways, args, stream=stream, traffic=traffic)


if __name__ == "__main__":
    main()
