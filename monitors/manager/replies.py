"""The bodies of requests, and answers in the library's msgspec types, which go into the OpenAPI document too."""

from typing import Annotated, Any

import msgspec
from fastapi import Query, Response
from pydantic import BaseModel, ConfigDict, Field

_REFERENCE = "#/components/schemas/{name}"

SCHEMAS: dict[str, Any] = {}
BYTES: dict[str, object] = {"content": {"application/octet-stream": {}}}

Count = Annotated[int, Field(ge=0, lt=1 << 62)]
Duration = Annotated[int, Field(ge=0, le=100 * 365 * 86400)]  # In seconds.
Limit = Annotated[int, Query(ge=1, le=1000)]
Seconds = Annotated[float, Query(ge=0, le=1 << 33)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, str_max_length=1024)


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
