"""Routes for buckets and their files. A key travels in the query, since clients rewrite `..` and `//` in a path."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated
from urllib.parse import quote, urlencode

import msgspec
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from msgspec.structs import replace

from crushstore.namespace.data.reader import Reader
from crushstore.namespace.model.records import IF_ABSENT, Details
from monitors.manager.cluster_routes import Body, Count
from monitors.manager.guard import refusal
from monitors.manager.replies import reply, returns
from monitors.manager.state import BUCKETS_AT_ONCE, BucketRow, TheManager, TheNamespace

router = APIRouter(tags=["Buckets and files"])

_BYTES: dict[str, object] = {"content": {"application/octet-stream": {}}}
_FILE = {200: {"description": "The file", **_BYTES}}


class NewBucket(Body):
    name: str


class Quota(Body):
    quota_bytes: Count | None


class BucketPage(msgspec.Struct):
    buckets: list[BucketRow]
    next_after: str | None


class FileRow(msgspec.Struct):
    key: str
    size: int
    modified: float
    etag: str


class FilePage(msgspec.Struct):
    folders: list[str]
    files: list[FileRow]
    next_after: str | None


class Link(msgspec.Struct):
    url: str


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


@router.get("/api/buckets", responses=returns(BucketPage))
async def list_buckets(manager: TheManager, namespace: TheNamespace, after: str = "") -> Response:
    """Up to 100 buckets, with what they hold and their quotas."""
    infos = [info for info in await namespace.list_buckets() if info.name > after]
    rows = await asyncio.gather(*map(manager.describe, infos[:BUCKETS_AT_ONCE]))
    return reply(BucketPage(rows, rows[-1].name if len(infos) > len(rows) else None))


@router.post("/api/buckets", responses=returns(BucketRow))
async def create_bucket(manager: TheManager, namespace: TheNamespace, body: NewBucket) -> Response:
    """Make a bucket that the user `admin` owns."""
    return reply(await manager.describe((await namespace.create_bucket(body.name)).info))


@router.delete("/api/buckets/{bucket}", responses=returns(None))
async def remove_bucket(namespace: TheNamespace, bucket: str) -> Response:
    """Remove an empty bucket."""
    await (await namespace.bucket(bucket, fresh=True)).remove()
    return reply(None)


@router.put("/api/buckets/{bucket}/quota", responses=returns(BucketRow))
async def set_quota(manager: TheManager, namespace: TheNamespace, bucket: str, body: Quota) -> Response:
    """Limit what a bucket may hold. Null lifts the limit."""
    found = await namespace.bucket(bucket, fresh=True)
    await found.configure(lambda settings: replace(settings, quota_bytes=body.quota_bytes))
    return reply(await manager.describe(found.info))


@router.get("/api/buckets/{bucket}/files", responses=returns(FilePage))
async def list_files(
    namespace: TheNamespace,
    bucket: str,
    prefix: str = "",
    after: str = "",
    limit: Annotated[int, Query(ge=1, le=1000)] = 200,
) -> Response:
    """One page of the files and folders under a prefix."""
    page = await (await namespace.bucket(bucket)).list(prefix, delimiter="/", after=after, limit=limit)
    files = [FileRow(key, head.size, head.modified_ns / 1e9, head.etag) for key, head in page.files]
    return reply(FilePage(page.prefixes, files, page.next_after))


@router.put("/api/buckets/{bucket}/file", responses=returns(FileRow), openapi_extra={"requestBody": _BYTES})
async def upload(request: Request, namespace: TheNamespace, bucket: str, key: str, overwrite: bool = False) -> Response:
    """Store the body as a file, which the bucket's owner owns. One that exists is kept, unless `overwrite`."""
    found = await namespace.bucket(bucket, fresh=True)
    size = min(int(request.headers.get("content-length", 0)), 1 << 62)
    async with found.writer(key, Details(owner=found.info.owner), size_hint=size) as writer:
        async for piece in request.stream():
            await writer.write(piece)
        written = await writer.commit(condition=None if overwrite else IF_ABSENT)
    return reply(FileRow(key, writer.size, written.modified_ns / 1e9, written.etag))


async def _pieces(reader: Reader) -> AsyncIterator[bytes]:
    async with aclosing(reader.stream()) as pieces:
        async for piece in pieces:
            yield bytes(piece)


@router.get("/api/buckets/{bucket}/file", response_class=StreamingResponse, responses=returns(None) | _FILE)
async def download(namespace: TheNamespace, bucket: str, key: str) -> Response:
    """A file's bytes, always as an attachment with no type."""
    reader = await (await namespace.bucket(bucket)).open(key)
    headers = {
        "Content-Length": str(reader.head.size),
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(key.rpartition('/')[2][-200:], safe='')}",
        # Should a browser show it all the same, it runs no script and has no origin.
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
    return StreamingResponse(_pieces(reader), headers=headers, media_type="application/octet-stream")


@router.delete("/api/buckets/{bucket}/file", responses=returns(None))
async def delete_file(namespace: TheNamespace, bucket: str, key: str) -> Response:
    """Delete a file. In a versioned bucket, this adds a delete marker."""
    await (await namespace.bucket(bucket)).delete(key)
    return reply(None)


def _subject(bucket: str, key: str) -> str:
    return urlencode({"bucket": bucket, "key": key})


@router.post("/api/buckets/{bucket}/link", responses=returns(Link))
async def make_link(manager: TheManager, namespace: TheNamespace, bucket: str, key: str) -> Response:
    """A link that starts the download of one file, with no token, within the next minute."""
    await (await namespace.bucket(bucket)).open(key)
    subject = _subject(bucket, key)
    return reply(Link(f"/download?{subject}&ticket={manager.tokens.issue('download', subject)}"))


@router.get("/download", include_in_schema=False)
async def follow_link(manager: TheManager, bucket: str, key: str, ticket: str) -> Response:
    if not manager.tokens.is_pass("download", ticket, _subject(bucket, key)):
        return refusal(403, "BadTicket", "this link has expired, or is for another file")
    return await download(await manager.namespace(), bucket, key)


@router.get("/api/buckets/{bucket}/locate", responses=returns(list[Place]))
async def locate(namespace: TheNamespace, bucket: str, key: str) -> Response:
    """Each object on the way to a file's bytes, with its hash, its PG and its OSDs. The file need not exist."""
    places = []
    for step in await (await namespace.bucket(bucket)).locate(key):
        osds = [namespace.client.map.osds[osd] for osd in step.osds]
        copies = [Copy(osd.id, osd.host, osd.up) for osd in osds]
        places.append(Place(step.role, step.why, step.object, step.hash, step.pg, copies))
    return reply(places)
