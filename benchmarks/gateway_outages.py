"""Calls through the gateway while PostgreSQL is stopped or frozen, and the threads of many workspaces.

python -m benchmarks.gateway_outages [--calls 100] [--workspaces 200]
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from tests.support.agent_model import KEY, AgentModel
from tests.support.postgres import Postgres
from tests.support.service import ADMIN_KEY, REFUND_QUESTION, chat, eventually, in_process


def call_during(outage, agent, count):
    answered, seconds = 0, []
    for number in range(count):
        started = time.perf_counter()
        answered += agent.complete(chat(REFUND_QUESTION), stream=number % 2 == 1).is_success
        seconds.append(time.perf_counter() - started)
    print(
        f"{outage}: {answered} of {count} answered; median {median(seconds) * 1000:.0f} ms, "
        f"slowest {max(seconds) * 1000:.0f} ms"
    )


def most_threads(service, count):
    """While each workspace, which has a lesson, makes one call, all at once."""
    agents = [service.gateway_key(f"team-{number}") for number in range(count)]
    for agent in agents:
        agent.write()
    with ThreadPoolExecutor(count) as pool:
        replies, most = [pool.submit(x.complete, chat(REFUND_QUESTION)) for x in agents], 0
        end = None
        while not end or time.monotonic() < end:
            most = max(most, len(list(Path(f"/proc/{service.process.pid}/task").iterdir())))
            end = end or (all(x.done() for x in replies) and time.monotonic() + 5)
            time.sleep(0.05)
    answered = sum(x.result().is_success for x in replies)
    print(f"{count} workspaces at once: {answered} answered, with at most {most} threads")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100)
    parser.add_argument("--workspaces", type=int, default=200)
    args, model = parser.parse_args(), AgentModel()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, Postgres() as postgres:
        settings = {"data_dir": Path(folder) / "data", "database_url": postgres.url}
        settings |= {"admin_key": ADMIN_KEY, "gateway_base_url": model.url, "gateway_api_key": KEY}
        with in_process(settings) as service:
            agent = service.gateway_key()

            def wait_until_whole():
                eventually(lambda: "x-run-id" in agent.complete(chat("Hello there")).headers)

            wait_until_whole()
            postgres.stop()
            call_during("Stopped", agent, args.calls)
            postgres.start()
            wait_until_whole()
            with postgres.frozen():
                call_during("Frozen", agent, args.calls)
            wait_until_whole()
            most_threads(service, args.workspaces)


if __name__ == "__main__":
    main()
