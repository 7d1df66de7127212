"""Runs the loop on an installed package, from outside the checkout.

python -m tests.installed_loop PATH_TO_THE_HINDSIGHT_STORE_COMMAND
"""

import sys
import tempfile
from pathlib import Path

from tests.support.provider import Provider
from tests.support.service import REFUND, base_settings, in_process

provider = Provider()
provider.script({"experiences": [REFUND | {"confidence": 0.9}]}, {"passed": True, "score": 90})
with (
    tempfile.TemporaryDirectory() as folder,
    in_process(
        base_settings(Path(folder) / "data", None, provider), program=sys.argv[1:]
    ) as service,
):
    client = service.operator
    [lesson] = client.reflect()["experiences"]
    client.send_json(f"/review/{lesson['id']}", decision="approve")
    assert client.run("success")["changes"][0]["confidence"] == 0.92
    assert client.send_json("/evaluate", query="Why?", answer="Because.")["passed"]
    for path in (
        "/docs",
        "/dify/apps/chatflow.yml",
        "/console/sign-in",
        "/console/static/console.css",
    ):
        client.get(path).raise_for_status()
print("The installed package closed the loop.")
