"""Every operation of the OpenAPI description, with its example."""

import uuid
from dataclasses import dataclass

from tests.support.service import REFUND, REWORDED


@dataclass
class Operation:
    method: str
    path: str
    example: dict


def operations(service):
    spec = service.operator.read("/openapi.json")
    for path, methods in spec["paths"].items():
        for method, operation in methods.items():
            example = {}
            for media_type, content in list(
                operation.get("requestBody", {}).get("content", {}).items()
            )[:1]:
                # A body that may be left out is "any of" its schema and null.
                schema = content["schema"].get("anyOf", [content["schema"]])[0]
                name = schema.get("$ref", "").rpartition("/")[2]
                value = spec["components"]["schemas"].get(name, content["schema"])["examples"][0]
                is_json = media_type == "application/json"
                example = (
                    {"json": value}
                    if is_json
                    else {"content": value, "headers": {"Content-Type": media_type}}
                )
            yield Operation(method.upper(), path, example)


def request_for(service, admin, operation):
    """The arguments for `request`, with the ids of new things in the admin's workspace."""
    example = operation.example
    if "other_id" in example.get("json", {}):
        example = {"json": example["json"] | {"other_id": admin.write(problem="Another")["id"]}}
    if "other_ids" in example.get("json", {}):
        example = {"json": {"other_ids": [admin.write(problem="Yet another")["id"]]}}
    return {"method": operation.method, "url": _with_ids(service, admin, operation.path), **example}


def _with_ids(service, admin, path):
    if "{" not in path:
        return path
    if path.startswith("/runs"):
        return path.format(run_id=admin.reflect(run_id="r")["run_id"])
    if path.startswith("/conversations/imports"):
        log = f"input,output\nHello,{uuid.uuid4().hex[:8]}"
        return path.format(id=admin.ok("POST", "/conversations/import", content=log)["import_id"])
    if path.startswith(("/conversations", "/users")):
        admin.retrieve("Hello", conversation_id="c", user="u")
        return path.format(conversation_id="c", user="u")
    if path.startswith("/providers"):
        scripted = {"name": uuid.uuid4().hex, "base_url": service.rt.settings.gateway_base_url}
        return path.format(id=service.operator.send_json("/providers", **scripted)["id"])
    if path.startswith("/changes"):
        return path.format(id=admin.fact(uuid.uuid4().hex[:8])["change_id"])
    if path.startswith("/cases"):
        return path.format(id=admin.send_json("/cases", messages="Why?", expected="So.")["id"])
    if path.startswith("/replays"):
        return path.format(id=admin.send_json("/replays")["id"])
    if "{trial_id}" in path:
        id = admin.write()["id"]
        return path.format(id=id, trial_id=admin.send_json(f"/experiences/{id}/trials")["id"])
    if "{name}" in path:
        return path.format(name="chatflow")
    if path.startswith("/dify/connections"):
        own_address = {"base_url": admin.url, "api_key": "app-none"}
        return path.format(id=admin.send_json("/dify/connections", **own_address)["id"])
    if path.startswith("/suggestions"):
        for number in range(3):
            admin.write(problem=f"Case {number}")
        return path.format(id=admin.send_json("/suggestions")["items"][0]["id"])
    if path.startswith("/look-alikes"):
        domain = uuid.uuid4().hex
        for fields in (REFUND, REWORDED):
            admin.write(**fields | {"domain": domain})
        admin.send_json("/hygiene")
        return path.format(id=admin.read("/look-alikes")["items"][0]["id"])
    if path.startswith("/apps"):
        return path.format(id=admin.send_json("/apps", name="spare")["id"])
    if path.startswith("/reflections"):
        return path.format(id=admin.reflect()["id"])
    lesson = admin.send_json(f"/experiences/{admin.write()['id']}/triggers", text="Any news?")
    return path.format(id=lesson["id"], trigger_id=lesson["triggers"][0]["id"])
