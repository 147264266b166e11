"""The HTTP API's description, from the same schemas as the topics."""

from typing import Any

import msgspec

from freshrank.schemas.messages import Request, Response
from freshrank.serving.http_guard import PROBES

PARAMETERS = ("user", "n", "slot")
ENDPOINTS = {
    "/v1/recommend": "A user's best ads: ?user=ID&n=10&slot=ID",
    "/healthz": "Whether the process is alive",
    "/readyz": "Whether it can answer",
    "/metrics": "Prometheus metrics",
    "/openapi.json": "This API's description",
}
_OUTCOMES = {
    "200": "Ranked ads, or a fallback that is marked as such",
    "400": "A parameter is missing, unknown, repeated or out of range",
    "401": "The API key is missing or wrong",
    "403": "The call came from a page on another origin",
    "500": "Ranking failed",
    "503": "Too many requests are waiting",
}


def openapi(needs_key: bool) -> dict[str, Any]:
    [response], schemas = msgspec.json.schema_components(
        [Response], ref_template="#/components/schemas/{name}"
    )
    request = msgspec.json.schema(Request)["$defs"]["Request"]
    operations: dict[str, dict[str, Any]] = {
        path: {
            "summary": summary,
            "security": [{"key": []}] if needs_key and path not in PROBES else [],
            "responses": {"200": {"description": "OK"}},
        }
        for path, summary in ENDPOINTS.items()
    }
    operations["/v1/recommend"] |= {
        "operationId": "recommend",
        "parameters": [
            {
                "name": name,
                "in": "query",
                "required": name in request["required"],
                "schema": request["properties"][name],
            }
            for name in PARAMETERS
        ],
        "responses": {
            status: {"description": meaning, "content": {"application/json": {"schema": response}}}
            for status, meaning in _OUTCOMES.items()
        },
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "freshrank", "version": "1"},
        "paths": {path: {"get": operation} for path, operation in operations.items()},
        "components": {
            "schemas": schemas,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }
