"""What the speed, fairness and growth benchmarks share."""

import asyncio
import http.client
import json
import re
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import corpus
from tests.support import service as harness

QUERIES = iter(corpus.queries(60_000))


def connect(service):
    return http.client.HTTPConnection(service.url.removeprefix("http://"))


def timed_retrieve(connection, query, key=harness.ADMIN_KEY, **fields):
    """Milliseconds, and whether the answer was whole."""
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    started = time.perf_counter()
    connection.request("POST", "/retrieve", json.dumps({"query": query} | fields).encode(), headers)
    reply = connection.getresponse()
    body = json.loads(reply.read())
    return (time.perf_counter() - started) * 1000, reply.status == 200 and not body["degraded"]


def crowd(service, clients, seconds):
    """Clients that ask again at once, whatever the answer. Returns statuses, times and the rate.

    They use bare sockets, since a full HTTP client would take a core from the service.
    """
    statuses, times, started = Counter(), [], time.perf_counter()

    async def client():
        reader, writer = await asyncio.open_connection(*service.url[len("http://") :].split(":"))
        while (sent := time.perf_counter()) < started + seconds:
            body = json.dumps({"query": next(QUERIES)}).encode()
            writer.write(
                b"POST /retrieve HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer %s\r\n"
                b"Content-Length: %d\r\n\r\n%s" % (harness.ADMIN_KEY.encode(), len(body), body)
            )
            head = await reader.readuntil(b"\r\n\r\n")
            reply = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            statuses["degraded" if b'"degraded":"' in reply else int(head[9:12])] += 1
            times.append((time.perf_counter() - sent) * 1000)
        writer.close()

    async def everyone():
        await asyncio.gather(*(client() for _ in range(clients)))

    asyncio.run(everyone())
    return statuses, times, statuses[200] / (time.perf_counter() - started)


def memory_mb(service, field="VmRSS"):
    status = Path(f"/proc/{service.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024


def settle(service):
    harness.eventually(
        lambda: time.sleep(1) or service.operator.get("/readyz").json()["index"] == "ok", 7200
    )


def fill(service, lessons, client=None):
    """Import them. Returns how many were new each second."""
    client, started = client or service.operator, time.perf_counter()
    # The scripted model would write hints all through the measurement.
    client.rules(write_hints=False, selector="off")
    reply = client.ok("POST", "/import", content="\n".join(map(json.dumps, lessons)), timeout=7200)
    rate = reply["imported"] / (time.perf_counter() - started)
    settle(service)
    return rate


@contextmanager
def stores_folder(kept):
    """`kept` is a folder whose stores are used again by later runs."""
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(kept or name)).mkdir(exist_ok=True)
        yield folder


def report(measure, **figures):
    rounded = {k: round(x, 2) if isinstance(x, float) else x for k, x in figures.items()}
    print(json.dumps({"measure": measure} | rounded), flush=True)
