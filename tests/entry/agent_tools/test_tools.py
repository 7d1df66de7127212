import json

import anyio
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.service import FAILED_RUN, REFUND, REFUND_QUESTION, eventually


def over_mcp(app, act):
    async def session():
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {app.key}"}, timeout=60) as http,
            Client(streamable_http_client(f"{app.url}/mcp", http_client=http)) as client,
        ):
            return await act(client)

    return anyio.run(session)


def call(app, tool, **arguments):
    return over_mcp(app, lambda client: client.call_tool(tool, arguments))


def test_the_loop_closes_through_the_real_mcp_client(service, app, llm):
    llm.script({"experiences": [REFUND]})
    assert {"retrieve", "reflect", "feedback"} <= {
        tool.name for tool in over_mcp(app, lambda c: c.list_tools()).tools
    }
    call(app, "reflect", **FAILED_RUN)
    [lesson] = eventually(app.lessons)
    found = call(app, "retrieve", query=REFUND_QUESTION).structured_content
    result = call(
        app, "feedback", retrieval_id=found["retrieval_id"], outcome="success", adopted=lesson["id"]
    )
    assert json.loads(result.content[0].text)["changes"][0]["confidence"] == 0.62
    assert (
        call(service.new_workspace(), "retrieve", query=REFUND_QUESTION).structured_content[
            "experiences"
        ]
        == []
    )


def test_mcp_needs_a_key_and_explains_bad_arguments(app):
    assert httpx2.post(f"{app.url}/mcp", json={}).status_code == 401
    result = call(app, "retrieve", query="x", scene="nowhere")
    assert result.is_error and "tool_call" in result.content[0].text


def test_an_older_mcp_client_such_as_difys_is_served(app):
    def rpc(method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        headers = {"Accept": "application/json, text/event-stream", "Host": "hindsight-store:8000"}
        return app.ok("POST", "/mcp", json=body, headers=headers)["result"]

    hello = rpc(
        "initialize",
        protocolVersion="2025-03-26",
        capabilities={},
        clientInfo={"name": "Dify", "version": "1"},
    )
    assert hello["protocolVersion"] == "2025-03-26"
    assert rpc("tools/call", name="retrieve", arguments={"query": "x"})["isError"] is False


def test_the_flat_spec_describes_calls_that_work_as_dify_makes_them(app, llm):
    llm.script({"passed": True, "score": 90})
    spec = app.read("/dify/openapi.json")
    assert (
        spec["servers"] == [{"url": app.url}]
        and "$ref" not in str(spec)
        and "anyOf" not in str(spec)
    )
    for path, operations in spec["paths"].items():
        schema = operations["post"]["requestBody"]["content"]["application/json"]["schema"]
        body = dict.fromkeys(schema["properties"]) | dict.fromkeys(
            [*schema["required"], "run_id"], "success"
        )
        assert app.post(path, json=body).is_success, path


def test_mcp_carries_the_conversation_and_the_pending_call(app):
    lesson = app.write()
    call(app, "retrieve", query=REFUND_QUESTION, conversation_id="c")
    for arguments in ({"conversation_id": "c"}, {"tool_call": '{"name": "get_refund_status"}'}):
        found = call(app, "retrieve", query="yes please", **arguments).structured_content
        assert [x["id"] for x in found["experiences"]] == [lesson["id"]]
