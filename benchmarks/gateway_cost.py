"""The delay and the CPU that the gateway adds to a call, beside LiteLLM's proxy.

    python -m benchmarks.gateway_cost --litellm PATH [--calls 60] [--turns 150]

PATH is the `litellm` command, in an environment of its own. The model is scripted and answers at
once. The two take turns call by call, so that the machine's drift falls on both.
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
from functools import partial
from pathlib import Path
from statistics import mean, median

import httpx2
import wordfreq

from benchmarks import corpus
from tests.support.agent_model import KEY, AgentModel, says
from tests.support.service import ADMIN_KEY, eventually, free_port, in_process

SYSTEM = {"role": "system", "content": "You are the assistant of a shop. Be brief and kind. " * 40}
WORDS = wordfreq.top_n_list("en", 20_000)
# About 930 tokens.
WORDS_A_TURN = 730
# Long enough for what either does after its reply.
PAUSE_SECONDS = 0.12


def prose(seed, words):
    chosen = random.Random(seed).choices(WORDS, [1 / n for n in range(1, 20_001)], k=words)
    return " ".join(chosen)


def answer_to(question):
    return prose(question, max(200, WORDS_A_TURN - len(question.split())))


def serve_model(urls):
    model, answers = AgentModel(), {}

    def reply(asked):
        model.requests.clear()
        question = asked["messages"][-1]["content"]
        return says(answers.get(question) or answers.setdefault(question, answer_to(question)))

    model.reply = reply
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
        """Milliseconds to the first byte and to the last, and of CPU."""
        before, started = self.cpu_ms(), time.perf_counter()
        with self.client.stream("POST", "/chat/completions", content=body) as reply:
            times = [time.perf_counter() - started for _ in reply.raise_for_status().iter_raw()]
        time.sleep(PAUSE_SECONDS if self.pid else 0)
        return times[0] * 1000, times[-1] * 1000, self.cpu_ms() - before


def measure(ways, conversations, *, stream):
    rows = {name: [] for name in ways}
    for messages in conversations:
        body = json.dumps({"model": "m", "messages": messages, "stream": stream}).encode()
        ways["direct"].call(body)  # The model makes its answer up only once.
        for name, way in ways.items():
            rows[name].append(way.call(body))
    first, last, _ = (median(column) for column in zip(*rows.pop("direct"), strict=True))
    for name, own in rows.items():
        firsts, lasts, cpu = zip(*own, strict=True)
        print(
            f"  {name:8} adds {median(firsts) - first:6.1f} ms to the first byte and "
            f"{median(lasts) - last:6.1f} to the last; CPU {mean(cpu):6.1f} ms",
            flush=True,
        )


def growing(questions, messages, turns, more_words):
    """Each next call of one conversation."""
    for _ in range(turns):
        question = f"{next(questions)} {prose(len(messages), more_words)}".strip()
        messages.append({"role": "user", "content": question})
        yield messages
        messages.append(says(answer_to(question)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--litellm")
    parser.add_argument("--calls", type=int, default=60)
    parser.add_argument("--turns", type=int, default=150)
    parser.add_argument("--pasted-words", type=int, default=0, help="added to each later question")
    args = parser.parse_args()
    urls, questions = multiprocessing.Queue(), iter(corpus.queries(5000))
    multiprocessing.Process(target=serve_model, args=(urls,), daemon=True).start()
    url = urls.get()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        settings = {"admin_key": ADMIN_KEY, "gateway_base_url": url, "gateway_api_key": KEY}
        service = stack.enter_context(in_process(settings | {"data_dir": folder / "data"}))
        lessons = "\n".join(map(json.dumps, corpus.lessons(50)))
        service.operator.ok("POST", "/import", content=lessons)
        eventually(lambda: not service.operator.retrieve("warm up")["degraded"], 120)
        ours = Way(f"{service.url}/v1", service.gateway_key().key, service.process.pid)
        ways = {"direct": Way(url, KEY), "ours": ours}
        if args.litellm:
            ways["LiteLLM"] = stack.enter_context(litellm(args.litellm, url, folder))

        def first_turns(count):
            return ([SYSTEM, {"role": "user", "content": next(questions)}] for _ in range(count))

        print("Warming up")
        measure(ways, first_turns(10), stream=False)
        for stream in (False, True):
            kind = "streamed" if stream else "whole"
            print(f"A first turn, {kind}")
            measure(ways, first_turns(args.calls), stream=stream)
            history = [SYSTEM]
            grown = partial(growing, questions, history, more_words=args.pasted_words)
            # The first call brings the whole history, which is all new.
            list(grown(args.turns - args.calls // 4))
            print(f"A history that is new to the store, {kind}")
            measure(ways, grown(1), stream=stream)
            print(f"About {args.turns} turns, {kind}")
            measure(ways, grown(args.calls // 2), stream=stream)
            print(f"  It ended at {len(json.dumps(history)):,} bytes.")


if __name__ == "__main__":
    main()
