"""Every operation of the OpenAPI description, with its example."""

from dataclasses import dataclass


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
                name = content["schema"].get("$ref", "").rpartition("/")[2]
                value = spec["components"]["schemas"].get(name, content["schema"])["examples"][0]
                is_json = media_type == "application/json"
                example = (
                    {"json": value}
                    if is_json
                    else {"content": value, "headers": {"Content-Type": media_type}}
                )
            yield Operation(method.upper(), path, example)


def with_ids(admin, path):
    """Fill the path with the id of something new in the admin's workspace."""
    if "{" not in path:
        return path
    if "{name}" in path:
        return path.format(name="chatflow")
    if path.startswith("/dify/connections"):
        own_address = {"base_url": admin.url, "api_key": "app-none"}
        return path.format(id=admin.send_json("/dify/connections", **own_address)["id"])
    if path.startswith("/apps"):
        return path.format(id=admin.send_json("/apps", name="spare")["id"])
    if path.startswith("/reflections"):
        return path.format(id=admin.reflect()["id"])
    lesson = admin.send_json(f"/experiences/{admin.write()['id']}/triggers", text="Any news?")
    return path.format(id=lesson["id"], trigger_id=lesson["triggers"][0]["id"])
