"""Routes for block images."""

import msgspec
from fastapi import APIRouter, Response

from crushstore.block import Images
from monitors.manager.callers import TheNamespace
from monitors.manager.replies import reply, returns

router = APIRouter(prefix="/api", tags=["Images"])


class ImageRow(msgspec.Struct):
    name: str
    size: int
    created: float
    parent: str
    complete: bool
    holders: list[str]


class ImageUsage(msgspec.Struct):
    used_bytes: int
    inherited_bytes: int


@router.get("/images", responses=returns(list[ImageRow]))
async def list_images(namespace: TheNamespace) -> Response:
    """Every block image, each followed by its snapshots."""
    volumes = await Images(namespace.client).volumes()
    volumes.sort(key=lambda volume: (volume.image, volume.is_snapshot, volume.created_ns))
    return reply(
        [
            ImageRow(one.name, one.size, one.created_ns / 1e9, one.parent, one.complete, list(map(str, one.holders)))
            for one in volumes
        ]
    )


@router.get("/images/usage", responses=returns(ImageUsage))
async def measure_image(namespace: TheNamespace, name: str) -> Response:
    """What an image and its snapshots store, before copies. This reads the key of each of their records."""
    (usage,) = await Images(namespace.client).usage(name)
    return reply(ImageUsage(usage.used_bytes, usage.inherited_bytes))
