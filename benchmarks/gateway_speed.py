"""What the gateway adds before the first token, and what open streams cost.

    python -m benchmarks.gateway_speed [--lessons 1000] [--streams 200]

The model is scripted and answers at once. Each conversation is new, so nothing is cached.
"""

import argparse
import asyncio
import json
import multiprocessing
import re
import sys
import tempfile
import time
from itertools import count
from pathlib import Path
from statistics import median

import httpx2

from tests.support.agent_model import KEY, AgentModel, events, says
from tests.support.loopback import Http
from tests.support.service import ADMIN_KEY, chat, in_process

sys.path.append(str(Path(__file__).parent))
import corpus

PATH = "/v1/chat/completions"
SYSTEM = {"role": "system", "content": "You are the assistant of a shop. Be brief and kind. " * 40}


def slowly(seconds_apart):
    while True:
        yield events(says("On and on"))[1]
        time.sleep(seconds_apart)


def serve_model(urls):
    model = AgentModel()
    model.reply = lambda asked: (
        Http(body=slowly(asked["pace"])) if "pace" in asked else says("Soon.")
    )
    urls.put(model.url)
    time.sleep(3600)


def hold_streams(url, number, pace, opened):
    async def hold(client, n):
        body = {
            "model": "m",
            "messages": [SYSTEM, *chat(f"Story {n}")],
            "stream": True,
            "pace": pace,
        }
        async with client.stream("POST", PATH, json=body) as reply:
            opened.put(reply.status_code)
            async for _ in reply.aiter_raw():
                pass

    async def hold_all():
        headers, limits = (
            {"Authorization": f"Bearer {ADMIN_KEY}"},
            httpx2.Limits(max_connections=None),
        )
        async with httpx2.AsyncClient(
            base_url=url, headers=headers, limits=limits, timeout=120
        ) as client:
            await asyncio.gather(*(hold(client, n) for n in range(number)))

    asyncio.run(hold_all())


def first_token_ms(client, path, messages):
    started = time.perf_counter()
    with client.stream(
        "POST", path, json={"model": "m", "messages": messages, "stream": True}
    ) as reply:
        chunks = reply.raise_for_status().iter_raw()
        next(chunks)
        waited = time.perf_counter() - started
        list(chunks)
    return waited * 1000


def retrieve_ms(client, messages):
    started = time.perf_counter()
    client.send_json("/retrieve", messages=messages)
    return (time.perf_counter() - started) * 1000


def resident_mb(process):
    return (
        int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lessons", type=int, default=1000)
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--pace", type=float, default=0.2, help="seconds between a stream's chunks")
    args = parser.parse_args()
    questions, numbers = corpus.queries(2000), count()

    def conversation():
        return [SYSTEM, *chat(questions[next(numbers)], "Which one?", questions[next(numbers)])]

    results = multiprocessing.Queue()
    multiprocessing.Process(target=serve_model, args=(results,), daemon=True).start()
    settings = {
        "admin_key": ADMIN_KEY,
        "gateway_base_url": (url := results.get()),
        "gateway_api_key": KEY,
    }
    direct = httpx2.Client(base_url=url, headers={"Authorization": f"Bearer {KEY}"})
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        in_process(settings | {"data_dir": Path(scratch) / "data"}) as service,
    ):
        client = service.operator
        client.ok(
            "POST", "/import", content="\n".join(map(json.dumps, corpus.lessons(args.lessons)))
        )
        while client.retrieve("warm up")["degraded"]:
            time.sleep(0.5)
        rounds = []
        for _ in range(150):
            alone = first_token_ms(direct, "/chat/completions", conversation())
            added = first_token_ms(client, PATH, conversation()) - alone
            # The run is stored meanwhile, which is no part of either figure.
            time.sleep(0.05)
            rounds.append((added, retrieve_ms(client, conversation())))
        added, idle = (median(column) for column in zip(*rounds, strict=True))
        print(
            f"Added before the first token: {added:.1f} ms, {added / idle:.2f} times a /retrieve ({idle:.1f} ms)"
        )

        before = resident_mb(service.process)
        holder = multiprocessing.Process(
            target=hold_streams, args=(service.url, args.streams, args.pace, results)
        )
        holder.start()
        assert {results.get() for _ in range(args.streams)} == {200}
        busy = median(retrieve_ms(client, conversation()) for _ in range(150))
        grown = resident_mb(service.process) - before
        holder.kill()
        print(
            f"{args.streams} open streams: {grown:+.0f} MB, /retrieve {busy / idle:.2f} times as slow"
        )


if __name__ == "__main__":
    main()
