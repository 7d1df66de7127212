import re

import httpx2
import pytest

from tests.support.fake_dify import KEY
from tests.support.routes import operations, request_for

pytestmark = pytest.mark.database


def test_the_docs_page_needs_no_key_and_no_other_host(service):
    page = httpx2.get(f"{service.url}/docs").text
    assert "://" not in page
    assets = re.findall(r'(?:src|href)="(.+?)"', page)
    assert len(assets) == 3 and all(
        httpx2.get(f"{service.url}/{asset}").is_success for asset in assets
    )


def test_every_example_works(service, llm, dify):
    llm.script({"experiences": [], "passed": True, "score": 90})
    for operation in operations(service):
        is_operators = operation.path.startswith(("/metrics", "/v1/", "/providers"))
        admin = service.operator if is_operators else service.new_workspace()
        request = request_for(service, admin, operation)
        if operation.path.endswith("/annotations"):
            connection = admin.send_json("/dify/connections", base_url=dify.url, api_key=KEY)
            request["url"] = operation.path.format(id=connection["id"])
        reply = admin.request(**request)
        assert reply.is_success, (operation, reply.text)
