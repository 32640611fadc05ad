"""The bodies of requests, and answers in the library's msgspec types, which go into the OpenAPI document too."""

from typing import Annotated, Any
from urllib.parse import quote

import msgspec
from fastapi import Query, Response
from pydantic import BaseModel, ConfigDict, Field

from crushstore.namespace.model.names import KEY_BYTES

_REFERENCE = "#/components/schemas/{name}"

SCHEMAS: dict[str, Any] = {}
BYTES: dict[str, object] = {"content": {"application/octet-stream": {}}}

Count = Annotated[int, Field(ge=0, lt=1 << 62)]
Duration = Annotated[int, Field(ge=0, le=100 * 365 * 86400)]  # In seconds.
Key = Annotated[str, Field(max_length=KEY_BYTES)]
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


def attachment(name: str) -> dict[str, str]:
    """The headers of a file that is saved, and never shown."""
    return {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name[-200:], safe='')}",
        # Should a browser show it all the same, it runs no script and has no origin.
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }


def reply(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")
