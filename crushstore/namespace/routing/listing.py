"""Merges the shards' sorted rows into a page."""

import asyncio
import contextlib
import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import Literal

import msgspec

from crushstore.errors import MethodError
from crushstore.namespace.calls.files import GetHead
from crushstore.namespace.calls.listing import HasKeys, ListShard
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.names import encode_prefix, version_position, version_sequence
from crushstore.namespace.model.objects import HASHES, shard_end
from crushstore.namespace.model.records import (
    NULL_VERSION,
    Brief,
    Head,
    Listing,
    Upload,
    UploadListing,
    Version,
    VersionListing,
)
from crushstore.namespace.routing.links import shared_head
from crushstore.namespace.routing.patience import Patience
from crushstore.namespace.routing.route import Route
from crushstore.namespace.routing.session import Table
from crushstore.tasks import gather_all

MAX_LIMIT = 10_000
_LARGE_ROWS = 256
_STEPS_BETWEEN_PAGES = 4  # Of the event loop: enough for a request to be read and sent on.

_Kind = Literal["files", "versions", "uploads"]
_Rows = list[tuple[bytes, bytes]]
_decode_brief = msgspec.msgpack.Decoder(Brief).decode
_decode_head = msgspec.msgpack.Decoder(Head).decode
_decode_upload = msgspec.msgpack.Decoder(Upload).decode


async def _take_turn(route: Route) -> None:
    """Pages that were built back to back would hold up every other request, and leave the OSDs idle meanwhile."""
    async with route.session.page_turn:
        for _ in range(_STEPS_BETWEEN_PAGES):
            await asyncio.sleep(0)


async def _merge(route: Route, table: Table, call: ListShard) -> tuple[_Rows, dict[str, set[int]]]:
    """Return the first `call.limit` rows, and what each shard said of its folder moves."""
    rows: dict[bytes, bytes] = {}
    moves: dict[str, set[int]] = {shard: set() for shard in table.names}
    rests = dict.fromkeys(table.names, call.start)
    limits = {}
    for shard, low in zip(table.names, table.lows, strict=True):
        # Keys fall evenly over the shards, so each is asked for its share and a margin for chance.
        share = call.limit * (shard_end(table.info, low) - low) / HASHES
        limits[shard] = min(call.limit, int(share + 2.5 * math.sqrt(share)) + 2)
    behind = table.names
    while True:
        calls = {shard: msgspec.structs.replace(call, start=rests[shard], limit=limits[shard]) for shard in behind}
        pages = await route.read_shards(table, calls)
        if sum([len(page.positions) for page in pages]) > _LARGE_ROWS:
            await _take_turn(route)
        for shard, page in zip(behind, pages, strict=True):
            rows.update(zip(page.positions, page.values, strict=True))
            moves[shard].add(page.folder_moves)
            if page.rest is None:
                del rests[shard]
            else:
                rests[shard] = page.rest
        positions = sorted(rows)[: call.limit]
        full = len(positions) == call.limit
        behind = [shard for shard, rest in rests.items() if not full or rest <= positions[-1]]
        if not behind:
            return list(zip(positions, map(rows.__getitem__, positions), strict=True)), moves
        for shard in behind:
            limits[shard] = min(4 * limits[shard], call.limit - bisect_left(positions, rests[shard]))


async def _page(
    route: Route, kind: _Kind, prefix: str, delimiter: str, after: str, within: bytes | None, limit: int
) -> tuple[_Rows, bool]:
    """`within` is a position among the rows of the key `after`. Without it the page starts past that key."""
    if not 0 <= limit <= MAX_LIMIT:
        raise refusal(Code.INVALID_ARGUMENT, f"a page has from 0 to {MAX_LIMIT} rows, not {limit}")
    call = ListShard(0, kind, encode_prefix(prefix), encode_prefix(delimiter), b"", limit + 1)
    if after:
        key = encode_prefix(after)
        at = key.find(call.delimiter, len(call.prefix)) if delimiter and key.startswith(call.prefix) else -1
        call.start = key[: at + len(call.delimiter)] + b"\xff" if at >= 0 else within or key + b"\1"

    async def attempt(table: Table, again: bool) -> _Rows:
        earlier = None
        patience = Patience(route.session)
        while True:
            rows, moves = await _merge(route, table, call)
            # The page shows no folder half moved if the shards have seen the same moves, or if none has finished one
            # since the last try: a move that had finished anywhere by then had fenced them all.
            if len(set().union(*moves.values())) == 1 or (moves == earlier and max(map(len, moves.values())) == 1):
                return rows
            earlier = moves
            patience.check()

    rows = await route.retrying(attempt)
    return rows[:limit], len(rows) > limit > 0


async def _resolved(route: Route, heads: list[Head]) -> list[Head]:
    names = [index for index, head in enumerate(heads) if head.link]
    if names:
        for index, shared in zip(names, await gather_all(shared_head(route, heads[at]) for at in names), strict=True):
            heads[index] = shared or heads[index]
    return heads


def _prefixes(rows: _Rows) -> list[str]:
    return [position.decode() for position, value in rows if not value]


def _key(position: bytes) -> str:
    return position.partition(b"\0")[0].decode()


def _listing[Listed: Brief](rows: _Rows, more: bool, heads: Sequence[Listed]) -> Listing[Listed]:
    keys = [position.decode() for position, value in rows if value]
    prefixes = _prefixes(rows) if len(keys) < len(rows) else []
    return Listing(list(zip(keys, heads, strict=True)), prefixes, rows[-1][0].decode() if more else None)


async def _heads(route: Route, rows: _Rows) -> list[Head]:
    return await _resolved(route, [_decode_head(value) for _, value in rows if value])


async def list_files(route: Route, prefix: str, delimiter: str, after: str, limit: int) -> Listing[Head]:
    rows, more = await _page(route, "files", prefix, delimiter, after, None, limit)
    return _listing(rows, more, await _heads(route, rows))


async def list_briefly(route: Route, prefix: str, delimiter: str, after: str, limit: int) -> Listing[Brief]:
    rows, more = await _page(route, "files", prefix, delimiter, after, None, limit)
    heads: Sequence[Brief] = [_decode_brief(value) for _, value in rows if value]
    if [head for head in heads if head.link or head.details.encrypted]:
        heads = await _heads(route, rows)
    return _listing(rows, more, heads)


async def has_keys_under(route: Route, prefix: str) -> bool:
    """A mount asks this before each create, so a plain no is made cheap. A listing settles any other answer."""
    table = route.table
    call = HasKeys(table.generation, encode_prefix(prefix))
    with contextlib.suppress(MethodError):
        answers = set(await gather_all([route.client.call(shard, call) for shard in table.names]))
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
    uploads = [_decode_upload(value) for _, value in rows if value]
    last_upload = uploads[-1].id if more and rows[-1][1] else None
    return UploadListing(uploads, _prefixes(rows), _key(rows[-1][0]) if more else None, last_upload)
