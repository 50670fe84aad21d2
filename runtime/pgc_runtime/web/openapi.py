"""The OpenAPI description of the HTTP API, from the types that its operations declare."""

from collections.abc import Sequence
from typing import Any

from msgspec.json import schema_components

from pgc_runtime.web.answers import Error
from pgc_runtime.web.routes import JSON, PREFIX, Operation

VERSION = "1.0"
REFERENCE = "#/components/schemas/{name}"
FILE = {"schema": {"type": "string", "format": "binary"}}
FAILURE = (
    "A wrong argument (400), no token (403), nothing of that name (404), a body past the limit "
    "(413), a range outside the file (416), or a fault of the device (503)"
)
Schema = dict[str, Any]


def described(operations: Sequence[Operation], base_path: str) -> Schema:
    types = [Error, *(y for x in operations for y in (x.arguments, x.returns))]
    types = [x for x in types if not isinstance(x, str)]
    references, components = schema_components(types, ref_template=REFERENCE)
    schemas = dict(zip(types, references, strict=True))
    paths: dict[str, Schema] = {}
    for operation in operations:
        arguments = components[operation.arguments.__name__]
        paths.setdefault(PREFIX + operation.path, {})[operation.method.lower()] = {
            "operationId": operation.request_line.lower().replace(" /", "-").replace(".", "-"),
            "summary": operation.summary,
            "responses": _responses(operation, schemas),
        } | _request(operation, arguments, schemas[operation.arguments])
    return {
        "openapi": "3.1.0",
        "info": {"title": "pgc-edge", "version": VERSION},
        "servers": [{"url": base_path or "/"}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _request(operation: Operation, arguments: Schema, reference: Schema) -> Schema:
    fields = {x: y for x, y in arguments["properties"].items() if "base64" not in str(y)}
    query = [
        {"name": name, "in": "query", "explode": False, "schema": schema}
        | {"required": operation.method == "GET" and name in arguments["required"]}
        for name, schema in fields.items()
    ]
    if operation.method == "GET":
        return {"parameters": query}
    body: Schema = {"required": True, "content": {JSON: {"schema": reference}}}
    if not operation.takes_files:
        return {"requestBody": body}
    body["content"]["application/octet-stream"] = FILE
    body["description"] = "JSON, or one file with the other arguments in the query"
    return {"parameters": query, "requestBody": body}


def _responses(operation: Operation, schemas: dict[Any, Schema]) -> Schema:
    responses = {"default": {"description": FAILURE, "content": {JSON: {"schema": schemas[Error]}}}}
    if isinstance(operation.returns, str):
        content = {operation.returns: FILE}
        responses["206"] = {"description": "The part that Range asked for", "content": content}
    else:
        content = {JSON: {"schema": schemas[operation.returns]}}
    return {"200": {"description": "Done", "content": content}} | responses
