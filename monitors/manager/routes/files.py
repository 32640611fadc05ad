"""Routes for files and folders. A key travels in the query, since clients rewrite `..` and `//` in a path."""

import time
import unicodedata
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated
from urllib.parse import urlencode

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import StreamingResponse

from crushstore.errors import MethodError
from crushstore.namespace import tree
from crushstore.namespace.api import Namespace
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.records import IF_ABSENT, Brief, Details
from crushstore.tasks import gather_all
from monitors.manager.callers import OwnBucket, TheCaller, acting_as, by_pass, issue_pass, manager_of
from monitors.manager.replies import BYTES, Body, Key, Limit, attachment, reply, returns

router = APIRouter(tags=["Files"])

_SEARCHED_PAGES = 10  # In one request.


class Move(Body):
    source: Key
    target: Key
    overwrite: bool = False


class FileRow(msgspec.Struct):
    key: str
    size: int
    modified: float
    etag: str


class FilePage(msgspec.Struct):
    folders: list[str]
    files: list[FileRow]
    next_after: str | None


class Removed(msgspec.Struct):
    began: float  # What `undelete` takes.
    keys: int
    refusals: list[str]  # The first few.
    refused: int


class Link(msgspec.Struct):
    url: str


def _row(key: str, head: Brief) -> FileRow:
    return FileRow(key, head.size, head.modified_ns / 1e9, head.etag)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())


@router.get("/api/buckets/{bucket}/files", responses=returns(FilePage))
async def list_files(
    found: OwnBucket, prefix: str = "", after: str = "", limit: Limit = 200, find: str = ""
) -> Response:
    """One page of the files and folders under a prefix, or of those with `find` in their names, in any case.

    A search reads 10,000 names at most, so its page may be empty and still have a next one.
    """
    wanted, size = _folded(find), 1000 if find else limit
    rows: list[tuple[str, Brief | None]] = []
    start: str | None = after
    for _ in range(_SEARCHED_PAGES if find else 1):
        if start is None or len(rows) >= limit:
            break
        page = await found.list_briefly(prefix, delimiter="/", after=start, limit=size)
        listed = sorted([*page.files, *((folder, None) for folder in page.prefixes)], key=lambda row: row[0])
        rows += [row for row in listed if wanted in _folded(row[0][len(prefix) :])]
        start = page.next_after
    if len(rows) > limit:
        rows, start = rows[:limit], rows[limit - 1][0]
    files = [_row(key, head) for key, head in rows if head]
    return reply(FilePage([key for key, head in rows if not head], files, start))


@router.get("/api/buckets/{bucket}/stat", responses=returns(FileRow))
async def stat_file(found: OwnBucket, key: str) -> Response:
    """A file's size, time and ETag."""
    return reply(_row(key, await found.head(key)))


@router.put("/api/buckets/{bucket}/file", responses=returns(FileRow), openapi_extra={"requestBody": BYTES})
async def upload(request: Request, found: OwnBucket, key: str, overwrite: bool = False) -> Response:
    """Store the body as a file. One that exists is kept, unless `overwrite`. The admin's go to the bucket's owner."""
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


@router.get(
    "/api/buckets/{bucket}/file",
    response_class=StreamingResponse,
    responses=returns(None) | {200: {"description": "The file", **BYTES}},
)
async def download(found: OwnBucket, key: str, version: str = "") -> Response:
    """A file's bytes, always as an attachment with no type."""
    reader = await found.open(key, version or None)
    headers = {"Content-Length": str(reader.head.size), **attachment(key.rpartition("/")[2])}
    return StreamingResponse(_pieces(reader), headers=headers, media_type="application/octet-stream")


@router.delete("/api/buckets/{bucket}/file", responses=returns(Removed))
async def delete_file(found: OwnBucket, key: str, version: str | None = None, all_versions: bool = False) -> Response:
    """Delete a file, one version of it or all. Otherwise a versioned bucket gets a delete marker."""
    began = time.time()
    if not all_versions:
        await found.delete(key, version)
    elif version or key[-1:] in ("", "/"):
        raise refusal(Code.INVALID_ARGUMENT, "all_versions takes a file's key, and no version")
    else:
        async for rows in tree.versions_of(found, key):
            await gather_all(found.delete(key, head.version) for _, head in rows)
    return reply(Removed(began, 1, [], 0))


def _as_folder(prefix: str) -> str:
    if not prefix.endswith("/"):
        raise refusal(Code.INVALID_ARGUMENT, "a folder's prefix ends in a slash")
    return prefix


@router.put("/api/buckets/{bucket}/folder", responses=returns(None))
async def make_folder(found: OwnBucket, prefix: str, exist_ok: bool = False) -> Response:
    """Make a folder."""
    await tree.make_folder(found, _as_folder(prefix)[:-1], Details(owner=found.info.owner), exist_ok=exist_ok)
    return reply(None)


@router.delete("/api/buckets/{bucket}/folder", responses=returns(Removed))
async def delete_folder(found: OwnBucket, prefix: str, all_versions: bool = False) -> Response:
    """Delete a folder and all in it. A file that is refused does not stop the others."""
    removed = Removed(time.time(), 0, [], 0)

    def count(path: str, size: int, error: MethodError | None) -> None:
        removed.keys += not error
        removed.refused += bool(error)
        if error and len(removed.refusals) < 3:
            removed.refusals.append(f"{path}: {error}")

    await tree.remove_tree(found, _as_folder(prefix), versions=all_versions, report=count)
    return reply(removed)


@router.post("/api/buckets/{bucket}/rename", responses=returns(None))
async def rename(found: OwnBucket, body: Move) -> Response:
    """Rename or move a file, or a folder if the names end in a slash, in one atomic step."""
    await tree.refuse_beneath_file(found, body.target)
    if not body.overwrite and await tree.stat(found, body.target.removesuffix("/")):
        raise refusal(Code.EXISTS, f"{found.name}/{body.target} already exists")
    await tree.move(found, body.source, found, body.target, replace=body.overwrite)
    return reply(None)


def _subject(bucket: str, key: str, version: str) -> str:
    return urlencode({"bucket": bucket, "key": key, "version": version})


@router.post("/api/buckets/{bucket}/link", responses=returns(Link))
async def make_link(request: Request, caller: TheCaller, found: OwnBucket, key: str, version: str = "") -> Response:
    """A link that starts the download of one file, with no token, within the next minute."""
    await found.open(key, version or None)
    subject = _subject(found.name, key, version)
    return reply(Link(f"/download?{subject}&ticket={issue_pass(manager_of(request), 'download', caller, subject)}"))


async def _by_ticket(
    request: Request, bucket: str, key: str, ticket: str, version: str = ""
) -> AsyncIterator[Namespace]:
    caller = await by_pass(manager_of(request), "download", ticket, _subject(bucket, key, version))
    if caller is None:
        raise MethodError("BadTicket", "this link has expired, or is for another file")
    async with acting_as(request, caller) as namespace:
        yield namespace


@router.get("/download", include_in_schema=False)
async def follow_link(
    namespace: Annotated[Namespace, Depends(_by_ticket)], bucket: str, key: str, version: str = ""
) -> Response:
    return await download(await namespace.bucket(bucket), key, version)
