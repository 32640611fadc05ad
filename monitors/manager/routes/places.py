"""The route that says where a file is."""

import asyncio
from contextlib import suppress

import msgspec
from fastapi import APIRouter, Response

from crushstore.errors import UnavailableError
from crushstore.namespace import tree
from crushstore.namespace.api import Namespace
from crushstore.namespace.model.names import encode_key
from crushstore.namespace.model.objects import REGISTRY
from crushstore.namespace.model.records import Step
from crushstore.placement.hashing import object_hash, pg_of
from crushstore.placement.layout import Layout
from monitors.manager.callers import TheNamespace
from monitors.manager.replies import reply, returns
from monitors.manager.state import PATIENCE_SECONDS

router = APIRouter(prefix="/api/buckets/{bucket}", tags=["Files"])


class Copy(msgspec.Struct):
    osd: int
    host: str
    up: bool


class Place(msgspec.Struct):
    role: str
    why: str
    object: str
    hash: int
    pg: int
    copies: list[Copy]  # The primary first.
    missing: list[Copy]  # A copy belongs there too, but the OSD is down or is still being filled.
    scheme: str  # Of a coded chunk, whose copies are then only of its stub.
    fragments: list[Copy]
    exists: bool | None  # Whether the file does. Null if the OSDs do not answer, and then the steps end early.


def _place(layout: Layout, step: Step, exists: bool | None) -> Place:
    def on(osd: int) -> Copy:
        known = layout.map.osds.get(osd)
        return Copy(osd, known.host, known.up) if known else Copy(osd, "", False)

    copies, fragments = [*map(on, step.osds)], [*map(on, step.fragments)]
    missing = [on(osd) for osd in layout.wanted(step.pg) if osd not in step.osds]
    return Place(step.role, step.why, step.object, step.hash, step.pg, copies, missing, step.scheme, fragments, exists)


async def _trace(namespace: Namespace, bucket: str, key: str) -> tuple[list[Step], bool | None]:
    """The map alone tells which OSDs are being waited for, and that is when one most wants to know."""
    client, shard = namespace.client, None
    with suppress(TimeoutError, UnavailableError):
        async with asyncio.timeout(PATIENCE_SECONDS):
            found = await namespace.bucket(bucket)
            shard = found.shard_of(encode_key(key))
            return await found.locate(key), await tree.head_or_none(found, key) is not None
    name = shard or REGISTRY
    why = "is where its head belongs" if shard else "lists the bucket's shards"
    pg = pg_of(hashed := object_hash(name), client.map.pg_bits)
    return [Step("shard" if shard else "registry", why, name, hashed, pg, client.members(name))], None


@router.get("/locate", responses=returns(list[Place]))
async def locate(namespace: TheNamespace, bucket: str, key: str) -> Response:
    """Each object on the way to a file's bytes, with its hash, its PG and its OSDs. The file need not exist."""
    steps, exists = await _trace(namespace, bucket, key)
    return reply([_place(namespace.client.layout, step, exists) for step in steps])
