"""Routes for block images."""

import asyncio
import io
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import BinaryIO, cast

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from crushstore.block import Images
from crushstore.block.incremental import apply_changes, export_changes
from monitors.manager.callers import TheNamespace
from monitors.manager.replies import BYTES, attachment, reply, returns
from monitors.manager.streams import Inlet, Outlet

router = APIRouter(prefix="/api", tags=["Images"])


class ImageRow(msgspec.Struct):
    name: str
    size: int
    created: float
    parent: str
    complete: bool
    holders: list[str]


class Applied(msgspec.Struct):
    snapshot: str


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


async def _changes(images: Images, name: str, since: str) -> AsyncGenerator[bytes]:
    with Outlet() as outlet:
        exporting = asyncio.create_task(export_changes(images, name, since, cast(BinaryIO, outlet), lambda _: None))
        exporting.add_done_callback(lambda _: outlet.close())
        try:
            while piece := await outlet.take():
                yield piece
            await exporting
        finally:
            exporting.cancel()


@router.get(
    "/images/changes",
    response_class=StreamingResponse,
    responses=returns(None) | {200: {"description": "The file of changes", **BYTES}},
)
async def export_image_changes(namespace: TheNamespace, name: str, since: str) -> Response:
    """What changed from the snapshot `since` to the snapshot `name`, as `crushstore image export --since` writes it."""
    pieces = _changes(Images(namespace.client), name, since)
    first = await anext(pieces)  # A refusal comes before it, while the status can still tell of one.

    async def body() -> AsyncIterator[bytes]:
        async with aclosing(pieces):
            yield first
            async for piece in pieces:
                yield piece

    return StreamingResponse(body(), headers=attachment(f"{name}.changes"), media_type="application/octet-stream")


@router.put("/images/changes", responses=returns(Applied), openapi_extra={"requestBody": BYTES})
async def apply_image_changes(request: Request, namespace: TheNamespace, name: str) -> Response:
    """Apply such a file to an image that equals its base, and snapshot the result. An error puts the image back."""
    file = io.BufferedReader(Inlet(request.stream()))
    return reply(Applied((await apply_changes(Images(namespace.client), file, name, lambda _: None)).name))
