"""What a newer OpenAPI description no longer offers that an older one did.

python -m tests.contract.breaking    rewrites the snapshot, after a change that only adds
"""

import json
from pathlib import Path

SNAPSHOT = Path(__file__).with_name("openapi.json")
# Removed on purpose. Each has its step in docs/upgrades.md.
REMOVED = {"get /merges", "post /merges/{id}"}
_LIMITS = {"maxLength": max, "maximum": max, "maxItems": max, "minLength": min, "minimum": min}


def _variants(spec, schema):
    if "$ref" in schema:
        return _variants(spec, spec["components"]["schemas"][schema["$ref"].rpartition("/")[2]])
    return (
        [variant for option in schema["anyOf"] for variant in _variants(spec, option)]
        if "anyOf" in schema
        else [schema]
    )


def _changes(specs, old, new, at, *, is_input):
    olds, news = (
        {v.get("type"): v for v in _variants(spec, schema)}
        for spec, schema in zip(specs, (old, new), strict=True)
    )
    narrow, wide = (olds, news) if is_input else (news, olds)
    if None not in wide and narrow.keys() - wide.keys():
        yield f"{at}: its type changed"
    for was, now in ((olds[kind], news[kind]) for kind in olds.keys() & news.keys()):
        if is_input:
            yield from (
                f"{at}.{name}: now required"
                for name in {*now.get("required", [])} - {*was.get("required", [])}
            )
            if "enum" in now and not {*was.get("enum", [None])} <= {*now["enum"]}:
                yield f"{at}: fewer values"
            for limit, looser in _LIMITS.items():
                if limit in now and (
                    limit not in was or looser(was[limit], now[limit]) != now[limit]
                ):
                    yield f"{at}: a tighter {limit}"
        for name, field in was.get("properties", {}).items():
            if name in now.get("properties", {}):
                yield from _changes(
                    specs, field, now["properties"][name], f"{at}.{name}", is_input=is_input
                )
            else:
                yield f"{at}.{name}: removed"
        if "items" in was and "items" in now:
            yield from _changes(specs, was["items"], now["items"], f"{at}[]", is_input=is_input)


def _sides(operation):
    def body(part):
        return {
            "type": "object",
            "properties": {
                kind: content["schema"] for kind, content in part.get("content", {}).items()
            },
        }

    parameters = operation.get("parameters", [])
    given = {p["name"]: p["schema"] for p in parameters} | {
        "body": body(operation.get("requestBody", {}))
    }
    required = [p["name"] for p in parameters if p.get("required")]
    replies = {status: body(reply) for status, reply in operation["responses"].items()}
    return {"type": "object", "properties": given, "required": required}, {
        "type": "object",
        "properties": replies,
    }


def breaking_changes(old, new):
    for path, methods in old["paths"].items():
        for method, was in methods.items():
            if (now := new["paths"].get(path, {}).get(method)) is None:
                if f"{method} {path}" not in REMOVED:
                    yield f"{method} {path}: removed"
                continue
            for before, after, is_input in zip(
                _sides(was), _sides(now), (True, False), strict=True
            ):
                yield from _changes(
                    (old, new), before, after, f"{method} {path}", is_input=is_input
                )


if __name__ == "__main__":
    from app.entry.wiring.application import create_app

    SNAPSHOT.write_text(
        json.dumps(create_app(None).openapi(), indent=1, ensure_ascii=False) + "\n",
        encoding="utf-8",
    )
