"""Does a real model make fewer mistakes with lessons? An agent routes requests through the gateway.

    python -m benchmarks.agent_gain BASE_URL MODEL CSV... [--part tune] [--lessons template]

The CSV files give each request and its right queue. One seeded split makes three parts: the store
learns on the first, the second is for tuning, and the third is to be scored once.
The model's key is read from MODEL_API_KEY.
"""

import argparse
import csv
import json
import os
import random
import re
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean, quantiles

from app.adapters.embeddings.embedder import open_embedder
from app.core.knowledge import kinds
from app.core.knowledge.models import Item
from app.core.knowledge.prompt import stable_block
from tests.support.service import ADMIN_KEY, chat, in_thread

NEAREST = 3


def read_tasks(args):
    """Distinct requests of the chosen queues, shuffled."""
    tasks = {}
    for path in args.files:
        with path.open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file, delimiter=args.delimiter):
                tasks[" ".join(re.findall(r"[\w']+", row[args.text].lower()))] = row[args.label]
    queues = sorted(args.queues or set(tasks.values()))
    kept = sorted((text, queue) for text, queue in tasks.items() if text and queue in queues)
    random.Random(0).shuffle(kept)
    return queues, kept


class Agent:
    def __init__(self, model, queues, memory):
        self._model, self._queues, self._memory = model, queues, memory
        self._prompt = (
            f"You route each request to one of these queues: {', '.join(queues)}. "
            "Don't answer the request. Reply with the name of the queue and nothing else."
        )

    def ask(self, client, *said, block=""):
        """The reply's text, and the tokens that it took."""
        system = {"role": "system", "content": f"{self._prompt}\n\n{block}".strip()}
        options = {"model": self._model, "temperature": 0, "max_tokens": 4}
        reply = client.complete([system, *chat(*said)], **options).raise_for_status().json()
        return reply["choices"][0]["message"]["content"], reply["usage"]["total_tokens"]

    def route(self, client, text, block=""):
        answer, tokens = self.ask(client, text, block=block)
        named = (word for word in re.findall(r"\w+", answer.lower()) if word in self._queues)
        return next(named, answer), tokens

    def route_alone(self, client, text):
        """Without lessons the model's answer never changes, so it is kept from one run to the next."""
        known = json.loads(self._memory.read_text()) if self._memory.exists() else {}
        if (key := f"{self._model} {self._prompt} {text}") not in known:
            known[key] = self.route(client, text)
            self._memory.write_text(json.dumps(known))
        return known[key]


def learn_by_reflection(agent, store, tasks):
    for text, queue in tasks:
        if (answer := agent.route(store, text)[0]) != queue:
            agent.ask(store, text, answer, f"That's wrong. It belongs in the {queue} queue.")
            wait_for_reflections(store)


def wait_for_reflections(store):
    time.sleep(2)
    while any(
        store.read("/reflections", status=status)["items"] for status in ("queued", "running")
    ):
        time.sleep(2)


def learn_by_template(agent, empty, store, tasks):
    """For a model that can't write lessons: one a queue, with its corrected requests as triggers."""
    corrected, cap = defaultdict(list), store.read("/settings")["max_triggers"]
    for text, queue in tasks:
        if agent.route_alone(empty, text)[0] != queue:
            corrected[queue].append(text)
    for queue, texts in corrected.items():
        lesson = {
            "problem": f"The request is about {queue}",
            "right_action": f"Reply with the word {queue}",
        }
        store.send_json("/experiences", **lesson, triggers=texts[-cap:])


def nearest_by_vector(service, lessons):
    """Returns a function from a request to the block of its three nearest lessons, triggers included."""
    embedder = open_embedder(service.rt.settings, service.rt.settings.embedding_model)
    embedder.wait_until_loaded()
    vectors = {
        Item(
            id=lesson["id"], body=kinds.body_of("lesson", lesson), believed=lesson["believed"]
        ): embedder.embed([lesson["problem"], *(trigger["text"] for trigger in lesson["triggers"])])
        for lesson in lessons
    }

    def block(text):
        asked = embedder.embed([text])[0]
        return stable_block(sorted(vectors, key=lambda x: -max(vectors[x] @ asked))[:NEAREST])

    return block


def paired_interval(first, second):
    """The mean difference, with a 95% bootstrap interval over the tasks."""
    differences, chance = [a - b for a, b in zip(first, second, strict=True)], random.Random(0)
    means = [mean(chance.choices(differences, k=len(differences))) for _ in range(2000)]
    low, *_, high = quantiles(means, n=40)
    return f"{mean(differences):+.3f} ({low:+.3f} to {high:+.3f})"


def report(results):
    wrong = {arm: [float(not right) for right, _ in rows] for arm, rows in results.items()}
    for arm, rows in results.items():
        tokens = mean(tokens for _, tokens in rows)
        others = "; ".join(
            f"less {o}: {paired_interval(wrong[arm], wrong[o])}" for o in wrong if o != arm
        )
        print(
            f"= {arm}: {sum(wrong[arm]):.0f} mistakes of {len(rows)}, {tokens:.0f} tokens a task; {others}"
        )


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base_url")
    parser.add_argument("model")
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--text", default="text", help="the column with the request")
    parser.add_argument("--label", default="label", help="the column with its queue")
    parser.add_argument("--delimiter", default=",")
    parser.add_argument("--queues", nargs="+", help="by default, all")
    parser.add_argument(
        "--sizes", type=int, nargs=3, default=[400, 50, 150], help="of the three parts"
    )
    parser.add_argument("--part", choices=["tune", "test"], default="test")
    parser.add_argument("--lessons", choices=["reflection", "template"], default="reflection")
    parser.add_argument(
        "--memory", type=Path, default=Path(tempfile.gettempdir(), "agent_gain.json")
    )
    return parser.parse_args()


def main():
    args = arguments()
    queues, tasks = read_tasks(args)
    learned, tuned, tested = args.sizes
    # Counted from the two ends, so that the size of one part does not move another.
    scored = tasks[-tested:] if args.part == "test" else tasks[len(tasks) // 2 :][:tuned]
    agent, key = Agent(args.model, queues, args.memory), os.environ.get("MODEL_API_KEY")
    settings = {"admin_key": ADMIN_KEY, "gateway_base_url": args.base_url, "gateway_api_key": key}
    if args.lessons == "reflection":
        settings |= {"llm_base_url": args.base_url, "llm_api_key": key, "llm_model": args.model}
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        in_thread(settings | {"data_dir": scratch, "gateway_retrieval_seconds": 30}) as service,
    ):
        store, empty = service.operator, service.gateway_key("empty", role="admin")
        for client in (store, empty):
            client.timeout = 600
            client.rules(reflect_sample_rate=0, selector="off", write_hints=False)
        if args.lessons == "template":
            learn_by_template(agent, empty, store, tasks[:learned])
        else:
            learn_by_reflection(agent, store, tasks[:learned])
            for reflection in store.read("/reflections", limit=500)["items"]:
                if reflection["status"] != "skipped":
                    print("=", reflection["status"], reflection["reason"], reflection["findings"])
        lessons = store.lessons(status="active", limit=500)
        print(
            f"\n= {len(lessons)} lessons are live, from {learned} requests in {queues}", flush=True
        )
        nearest, results = nearest_by_vector(service, lessons), defaultdict(list)
        for text, queue in scored:
            answers = {
                "none": agent.route_alone(empty, text),
                "ours": agent.route(store, text),
                "nearest": agent.route(empty, text, nearest(text)),
            }
            for arm, (answer, tokens) in answers.items():
                results[arm].append((answer == queue, tokens))
        report(results)


if __name__ == "__main__":
    main()
