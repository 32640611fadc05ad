"""Pages of files, of a folder, of versions and of uploads."""

import contextlib
from collections.abc import Sequence
from typing import Literal

import msgspec

from crushstore.errors import MethodError
from crushstore.namespace.calls.files import GetHead, LookUp
from crushstore.namespace.calls.folders import LookUpName
from crushstore.namespace.calls.listing import HasKeys, ListShard
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.names import encode_prefix, version_position, version_sequence
from crushstore.namespace.model.records import (
    NULL_VERSION,
    Brief,
    FolderListing,
    Found,
    Head,
    Listing,
    Upload,
    UploadListing,
    Version,
    VersionListing,
)
from crushstore.namespace.routing.links import if_exists, shared_head
from crushstore.namespace.routing.merging import Rows, merged_rows
from crushstore.namespace.routing.route import Route
from crushstore.namespace.routing.session import Table
from crushstore.tasks import gather_all

MAX_LIMIT = 10_000
_SLASH = ord("/")

_Kind = Literal["files", "versions", "uploads"]
_decode_brief = msgspec.msgpack.Decoder(Brief).decode
_decode_head = msgspec.msgpack.Decoder(Head).decode
_decode_upload = msgspec.msgpack.Decoder(Upload).decode


async def _page(
    route: Route, kind: _Kind, prefix: str, delimiter: str, after: str, within: bytes | None, limit: int
) -> tuple[Rows, bool]:
    """`within` is a position among the rows of the key `after`. Without it the page starts past that key."""
    if not 0 <= limit <= MAX_LIMIT:
        raise refusal(Code.INVALID_ARGUMENT, f"a page has from 0 to {MAX_LIMIT} rows, not {limit}")
    call = ListShard(0, kind, encode_prefix(prefix), encode_prefix(delimiter), b"", limit + 1)
    if after:
        key = encode_prefix(after)
        at = key.find(call.delimiter, len(call.prefix)) if delimiter and key.startswith(call.prefix) else -1
        call.start = key[: at + len(call.delimiter)] + b"\xff" if at >= 0 else within or key + b"\1"

    async def attempt(table: Table, again: bool) -> Rows:
        # A folder's own shards know its entries. Any other listing takes all shards.
        call.kind = "entries" if kind == "files" and delimiter == "/" and table.info.has_hints else kind
        return await merged_rows(route, table, call)

    rows = await route.retrying(attempt)
    return rows[:limit], len(rows) > limit > 0


async def _resolved(route: Route, heads: list[Head]) -> list[Head]:
    names = [index for index, head in enumerate(heads) if head.link]
    if names:
        for index, shared in zip(names, await gather_all(shared_head(route, heads[at]) for at in names), strict=True):
            heads[index] = shared or heads[index]
    return heads


def _prefixes(rows: Rows) -> list[str]:
    return [position.decode() for position, value in rows if not value]


def _key(position: bytes) -> str:
    return position.partition(b"\0")[0].decode()


def _listing[Listed: Brief](rows: Rows, more: bool, heads: Sequence[Listed]) -> Listing[Listed]:
    keys = [position.decode() for position, value in rows if value]
    prefixes = _prefixes(rows) if len(keys) < len(rows) else []
    return Listing(list(zip(keys, heads, strict=True)), prefixes, rows[-1][0].decode() if more else None)


async def _heads(route: Route, rows: Rows) -> list[Head]:
    return await _resolved(route, [_decode_head(value) for _, value in rows if value])


async def _file_rows(route: Route, prefix: str, delimiter: str, after: str, limit: int) -> tuple[Rows, bool]:
    rows, more = await _page(route, "files", prefix, delimiter, after, None, limit)
    if delimiter == "/":
        own = prefix.encode()
        rows = [(row[0], b"") if row[0][-1] == _SLASH and row[0] != own else row for row in rows]
    return rows, more


async def list_files(route: Route, prefix: str, delimiter: str, after: str, limit: int) -> Listing[Head]:
    rows, more = await _file_rows(route, prefix, delimiter, after, limit)
    return _listing(rows, more, await _heads(route, rows))


async def list_briefly(route: Route, prefix: str, delimiter: str, after: str, limit: int) -> Listing[Brief]:
    rows, more = await _file_rows(route, prefix, delimiter, after, limit)
    heads: Sequence[Brief] = [_decode_brief(value) for _, value in rows if value]
    if [head for head in heads if head.link or head.details.encrypted or not head.size]:
        heads = await _heads(route, rows)
    return _listing(rows, more, heads)


async def list_folder(route: Route, folder: str, after: str, limit: int) -> FolderListing:
    with_heads = route.info.has_hints
    rows, more = await _page(route, "files", folder, "/", after or folder, None, limit)
    heads = iter(await _heads(route, rows))
    entries = [(position.decode(), next(heads) if value else None) for position, value in rows]
    if not with_heads:
        found = iter(await gather_all(if_exists(route, GetHead(0, key)) for key, value in rows if not value))
        entries = [(key, head or next(found)) for key, head in entries]
    return FolderListing(entries, entries[-1][0] if more else None)


async def look_up(route: Route, name: bytes, with_bytes: bool) -> tuple[Found | None, Head | None, bool]:
    """The file `name`, the head `name/`, and whether only keys beneath it make `name` a folder."""
    if not route.info.has_hints:
        file, folder = await route.call(LookUp(0, name, with_bytes))
        return file, folder, not (file or folder) and await has_keys_under(route, f"{name.decode()}/")
    file, folder, hinted = await route.call(LookUpName(0, name, with_bytes))
    return file, folder, hinted and await has_keys_under(route, f"{name.decode()}/")


async def has_keys_under(route: Route, prefix: str) -> bool:
    table = route.table
    if table.info.has_hints:
        return bool((await _page(route, "files", prefix, "/", "", None, 1))[0])
    # Only all shards together can say no, so that answer is made cheap. A listing settles any other.
    asked = encode_prefix(prefix)
    with contextlib.suppress(MethodError):
        answers = set(await gather_all([route.client.call(at, HasKeys(table.stamps[at], asked)) for at in table.names]))
        if len(answers) == 1 and not answers.pop()[0]:
            return False
    return bool((await list_files(route, prefix, "", "", 1)).files)


async def _after_version(route: Route, key: bytes, version: str) -> bytes:
    if version != NULL_VERSION:
        return version_position(key, version_sequence(version)) + b"\0"
    try:
        return version_position(key, (await route.call(GetHead(0, key, version, True))).sequence) + b"\0"
    except MethodError as error:
        if error.code != Code.NO_SUCH_VERSION:
            raise
        return key  # Its place is no longer known, and to repeat a version is better than to skip one.


async def list_versions(
    route: Route, prefix: str, delimiter: str, after: str, after_version: str | None, limit: int
) -> VersionListing:
    within = await _after_version(route, encode_prefix(after), after_version) if after and after_version else None
    rows, more = await _page(route, "versions", prefix, delimiter, after, within, limit)
    found = [row for row in rows if row[1]]
    heads = await _resolved(route, [_decode_head(value[1:]) for _, value in found])
    versions = [Version(_key(row[0]), head, bool(row[1][0])) for row, head in zip(found, heads, strict=True)]
    last_version = heads[-1].version if more and rows[-1][1] else None
    return VersionListing(versions, _prefixes(rows), _key(rows[-1][0]) if more else None, last_version)


async def list_uploads(
    route: Route, prefix: str, delimiter: str, after: str, after_upload: str | None, limit: int
) -> UploadListing:
    within = encode_prefix(after) + b"\0" + encode_prefix(after_upload[:64]) + b"\0" if after_upload else None
    rows, more = await _page(route, "uploads", prefix, delimiter, after, within, limit)
    uploads = [msgspec.structs.replace(_decode_upload(value), key=_key(position)) for position, value in rows if value]
    last_upload = uploads[-1].id if more and rows[-1][1] else None
    return UploadListing(uploads, _prefixes(rows), _key(rows[-1][0]) if more else None, last_upload)
