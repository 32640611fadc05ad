"""The route that says where a file is."""

import msgspec
from fastapi import APIRouter, Response

from monitors.manager.callers import OwnBucket, TheNamespace
from monitors.manager.replies import reply, returns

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


@router.get("/locate", responses=returns(list[Place]))
async def locate(namespace: TheNamespace, found: OwnBucket, key: str) -> Response:
    """Each object on the way to a file's bytes, with its hash, its PG and its OSDs. The file need not exist."""
    steps, layout = await found.locate(key), namespace.client.layout

    def on(osd: int) -> Copy:
        known = layout.map.osds.get(osd)
        return Copy(osd, known.host, known.up) if known else Copy(osd, "", False)

    places = []
    for step in steps:
        copies, fragments = [*map(on, step.osds)], [*map(on, step.fragments)]
        missing = [on(osd) for osd in layout.wanted(step.pg) if osd not in step.osds]
        places.append(
            Place(step.role, step.why, step.object, step.hash, step.pg, copies, missing, step.scheme, fragments)
        )
    return reply(places)
