"""The HTTP API's description, from its endpoints and the schemas that they decode by."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from freshrank.schemas.calls import MAX_BODY_BYTES, Problem
from freshrank.serving.http.endpoints import Endpoint
from freshrank.serving.http.guard import ApiKeys
from freshrank.serving.http.replies import JSON

_Json = dict[str, Any]
_PLACE = "#/components/schemas/"
_ANY_CALL = {
    403: "The call came from a page on another origin, or its key does not allow it",
    429: "Too many calls of this endpoint are waiting",
    500: "The call failed, and the worker's log has the cause",
    503: "The worker is overloaded, or a store that the call needs is away",
}
_WITH_BODY = {
    408: "The body came too slowly",
    413: f"The body is longer than {MAX_BODY_BYTES:,} bytes",
    415: f"The body's type is not {JSON}",
}


def openapi(endpoints: Sequence[Endpoint], keys: ApiKeys) -> _Json:
    described = [it for it in endpoints if it.summary]
    kinds = [Problem, *(kind for it in described for kind in (it.takes, it.gives))]
    (problem, *shapes), schemas = msgspec.json.schema_components(
        kinds, ref_template=_PLACE + "{name}"
    )
    paths: dict[str, _Json] = {}
    for it, takes, gives in zip(described, shapes[::2], shapes[1::2], strict=True):
        operation: _Json = {
            "operationId": "_".join(re.findall(r"[a-z0-9]+", f"{it.method}{it.path}".lower())),
            "summary": it.summary,
            "tags": [it.access],
            "security": [{f"{it.access}Key": []}] if keys.needed(it.access) else [],
        }
        failures = dict(_ANY_CALL)
        if keys.needed(it.access):
            failures[401] = "The key is missing or wrong"
        if it.takes:
            failures[400] = "The call does not fit the schema"
        if it.takes and it.method == "POST":
            operation["requestBody"] = {"required": True, "content": {JSON: {"schema": takes}}}
            failures |= _WITH_BODY
        elif it.takes:
            operation["parameters"] = _parameters(schemas[takes["$ref"].removeprefix(_PLACE)])
        success = {JSON: {"schema": gives}} if it.gives else {"text/plain": {}}
        operation["responses"] = {"200": {"description": "Done", "content": success}} | {
            str(status): {"description": meaning, "content": {JSON: {"schema": problem}}}
            for status, meaning in sorted({**failures, **it.failures}.items())
        }
        paths.setdefault(it.path, {})[it.method.lower()] = operation
    bearer = {"type": "http", "scheme": "bearer"}
    schemes = {
        "publicKey": bearer | {"description": "`serve.api_key`, or the admin key"},
        "adminKey": bearer | {"description": "`serve.admin_key`"},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "freshrank", "version": "1"},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": schemes},
    }


def _parameters(query: _Json) -> list[_Json]:
    return [
        {"name": name, "in": "query", "required": name in query["required"], "schema": schema}
        | ({} if name in query["required"] else {"allowEmptyValue": True})
        for name, schema in query["properties"].items()
    ]
