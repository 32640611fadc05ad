"""Lets routes answer with the library's msgspec types, and puts those types in the OpenAPI document."""

from typing import Any

import msgspec
from fastapi import Response

_REFERENCE = "#/components/schemas/{name}"

SCHEMAS: dict[str, Any] = {}


class Refusal(msgspec.Struct):
    code: str
    message: str


def returns(kind: Any) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`."""
    (result, refusal), named = msgspec.json.schema_components([kind, Refusal], ref_template=_REFERENCE)
    SCHEMAS.update(named)
    return {
        200: {"description": "Done", "content": {"application/json": {"schema": result}}},
        "default": {"description": "Refused", "content": {"application/json": {"schema": refusal}}},
    }


def reply(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")
