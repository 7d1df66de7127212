"""The OpenAPI description and its page, served without any CDN."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from app.kit.web.problems import MEDIA_TYPE, ProblemDetails

DESCRIPTION = """Press **Authorize** and paste a key. Each example works as it stands; for an
`{id}`, take one from the matching list. A body may be JSON or a form."""
OPEN_PATHS = ("/healthz", "/readyz")
_WORKSPACE_HEADER = {
    "name": "X-Workspace",
    "in": "header",
    "description": "For the admin key: the workspace to act in, instead of `default`.",
    "schema": {"type": "string"},
}


def _complete(spec: dict[str, Any]) -> None:
    """Add what ApiRoute does behind FastAPI's back: the key, forms and problem details."""
    schemas = spec["components"]["schemas"]
    problem = ProblemDetails.model_json_schema(ref_template="#/components/schemas/{model}")
    schemas |= problem.pop("$defs") | {"ProblemDetails": problem}
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    spec["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in spec["paths"].items():
        for operation in operations.values() if path not in OPEN_PATHS else ():
            operation["security"] = [{"key": []}]
            operation.setdefault("parameters", []).append(_WORKSPACE_HEADER)
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = {
                "description": "What is wrong, and the remedy",
                "content": {
                    MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDetails"}}
                },
            }


def install(app: FastAPI) -> None:
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        spec = generate()
        if "securitySchemes" not in spec["components"]:
            _complete(spec)
        return spec

    app.openapi = openapi  # type: ignore[method-assign]
    app.mount("/docs/assets", StaticFiles(packages=[("fastapi_swagger", "resources")]))

    @app.get("/docs", include_in_schema=False)
    def docs() -> HTMLResponse:
        return get_swagger_ui_html(
            openapi_url="openapi.json",
            title=f"{app.title} API",
            swagger_js_url="docs/assets/swagger-ui-bundle.js",
            swagger_css_url="docs/assets/swagger-ui.css",
            swagger_favicon_url="docs/assets/favicon-32x32.png",
            swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
        )
