"""What 100 watched patterns add to a call, and whether other calls stream as before.

    python -m benchmarks.watching [--rounds 400]

Workspaces with the same 100 lessons take turns. The scripted model answers each call with a tool call.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from tests.support.agent_model import KEY, AgentModel, calls, events
from tests.support.loopback import Http
from tests.support.service import ADMIN_KEY, chat, in_process

TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]
ROUNDS_A_RUN, STREAM_SECONDS = 20, 0.05
# For each workspace: whether its lessons have checks, and the tool of an enforced one.
WORKSPACES = {
    "no checks": (False, None),
    "100 watched": (True, None),
    "enforced, other tool": (True, "run_sql"),
    "enforced, this tool": (True, "bash"),
}


def serve_model(urls):
    def stream(request):
        command = f"cd services/api && make test FILTER=case_{len(request['messages'])} | tail -40"
        first, *rest = events(calls(("bash", {"command": command})))
        yield first
        time.sleep(request["seconds"])
        yield from rest

    model = AgentModel()
    model.reply = lambda request: model.requests.clear() or Http(body=stream(request))
    urls.put(model.url)
    time.sleep(3600)


def agent_for(service, has_checks, enforced_tool):
    admin = service.new_workspace()
    admin.rules(reflect_sample_rate=0, write_hints=False)
    for n in range(100):
        check = {"tool": "bash", "pattern": rf"\b(?:deploy|release)[-_]svc{n}\b.*\b(?:prod|live)\b"}
        words = {"problem": f"Service {n} is deployed", "right_action": f"Deploy it to staging {n}"}
        admin.send_json(
            "/experiences", **words, guards=["bash"], check=(has_checks and check) or None
        )
    if enforced_tool:
        check = {"tool": enforced_tool, "pattern": "drop table"}
        words = {"problem": "A table is in the way", "right_action": "Rename it"}
        admin.send_json("/experiences", **words, check=check, enforced=True)
    return service.gateway_key(admin.workspace)


def timed(agent, messages, seconds=0):
    """Milliseconds to the first and the last byte. The call and its result join the messages."""
    body = {"model": "m", "messages": messages, "tools": TOOLS, "stream": True, "seconds": seconds}
    started = time.perf_counter()
    with agent.stream("POST", "/v1/chat/completions", json=body) as reply:
        chunks = reply.raise_for_status().iter_raw()
        next(chunks)
        first = time.perf_counter()
        list(chunks)
    last = time.perf_counter()
    command = f"cd services/api && make test FILTER=case_{len(messages)} | tail -40"
    result = {"role": "tool", "tool_call_id": "call_0", "content": "3 passed"}
    messages += [calls(("bash", {"command": command})), result]
    return 1000 * (first - started), 1000 * (last - started)


def cpu_ms(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().split()
    return 1000 * (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=400)
    rounds, urls = parser.parse_args().rounds, multiprocessing.Queue()
    multiprocessing.Process(target=serve_model, args=(urls,), daemon=True).start()
    settings = {"admin_key": ADMIN_KEY, "gateway_base_url": urls.get(), "gateway_api_key": KEY}
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        in_process(settings | {"data_dir": Path(scratch) / "data"}) as service,
    ):
        agents = {name: agent_for(service, *wanted) for name, wanted in WORKSPACES.items()}
        delays, cpu, firsts = defaultdict(list), defaultdict(list), defaultdict(list)
        for run in range(rounds // ROUNDS_A_RUN):
            for name, agent in agents.items():
                before, messages = cpu_ms(service.process), chat(f"Pick up ticket {run}")
                timed(agent, messages)
                delays[name] += [timed(agent, messages)[1] for _ in range(ROUNDS_A_RUN - 2)]
                firsts[name].append(timed(agent, messages, STREAM_SECONDS)[0])
                # The record is derived, and then watched.
                time.sleep(1.6)
                cpu[name].append((cpu_ms(service.process) - before) / ROUNDS_A_RUN)
        for name in agents:
            figures = {"round_ms": delays, "first_byte_ms": firsts, "cpu_ms_a_call": cpu}
            print(
                json.dumps(
                    {"with": name} | {k: round(median(x[name]), 2) for k, x in figures.items()}
                )
            )


if __name__ == "__main__":
    main()
