"""Searching, reading and erasing the trash in the shards of a bucket, or of one that was removed."""

from collections.abc import Awaitable, Callable
from functools import partial

from crushstore.errors import MethodError
from crushstore.namespace.calls.files import ShardCall
from crushstore.namespace.calls.undo import (
    EraseTrash,
    ForgetRemovedBucket,
    GetTrashed,
    ListRemovedBuckets,
    ListTrash,
    MarkRestored,
)
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.data.sealing import opened
from crushstore.namespace.model.codes import Code, Signal, refusal
from crushstore.namespace.model.names import encode_prefix, shared_key
from crushstore.namespace.model.objects import REGISTRY
from crushstore.namespace.model.trash import Erased, RemovedBucket, TrashRow
from crushstore.namespace.routing.route import Route
from crushstore.namespace.routing.session import Session, Table
from crushstore.namespace.undo.restoring import head_of, open_reader
from crushstore.placement.features import Feature
from crushstore.tasks import gather_all

_SHARED = "\0"  # What the keys of hard-linked files' shared heads begin with.
_BUCKET_DIGITS = 16


async def removed_buckets(session: Session, name: str = "") -> list[RemovedBucket]:
    """Those of that name, or all, whose time in the trash is not up. Newest first."""
    found: list[RemovedBucket] = []
    start: bytes | None = b"" if Feature.UNDO in session.client.map.features else None
    while start is not None:
        page, start = await session.client.call(REGISTRY, ListRemovedBuckets(name, start))
        found += page
    return sorted(found, key=lambda removed: -removed.time_ns)


class Bin:
    """The trash of one bucket. The shards of one that was removed never change, and each goes with its last record."""

    def __init__(self, route: Route, removed: RemovedBucket | None = None) -> None:
        self.route = route
        self.removed = removed

    async def _on_shards[Result](
        self, work: Callable[[Table, str], Awaitable[Result]], place: int | None = None
    ) -> list[Result]:
        """On every shard, or on the one that has `place`."""

        async def if_there(table: Table, shard: str) -> list[Result]:
            try:
                return [await work(table, shard)]
            except MethodError as error:
                if not self.removed or error.code != Signal.NO_SHARD:
                    raise
                return []

        def attempt(table: Table, again: bool) -> Awaitable[list[list[Result]]]:
            shards = table.names if place is None else [table.shard_at(place)]
            return gather_all(if_there(table, shard) for shard in shards)

        return [result for results in await self.route.retrying(attempt) for result in results]

    async def rows(self, path: bytes, since_ns: int) -> list[TrashRow]:
        async def search(table: Table, shard: str) -> list[TrashRow]:
            rows: list[TrashRow] = []
            before: bytes | None = b""
            while before is not None:
                page, before = await self.route.call_shard(table, shard, ListTrash(0, path, since_ns, before))
                rows += page
            for row in rows:
                row.id = f"{table.info.id:0{_BUCKET_DIGITS}x}{row.id}"
            return rows

        return [row for rows in await self._on_shards(search) for row in rows]

    async def _on_record[Result](self, row: TrashRow, call: Callable[[bytes], ShardCall[Result]]) -> list[Result]:
        record = bytes.fromhex(row.id[_BUCKET_DIGITS:])
        send = partial(self.route.call_shard, call=call(record))
        return await self._on_shards(send, int.from_bytes(record[-4:]))

    async def open(self, row: TrashRow) -> Reader:
        for found in await self._on_record(row, partial(GetTrashed, 0)):
            return Reader(self.route, row.key.encode(), await opened(self.route.session, found))
        raise refusal(Code.NO_SUCH_KEY, f"{row.key} is no longer in the trash")

    async def mark_restored(self, row: TrashRow) -> None:
        await self._on_record(row, partial(MarkRestored, 0))

    async def erase(self, path: bytes, erased: Erased) -> None:
        async def of_shard(table: Table, shard: str) -> None:
            start: bytes | None = b""
            while start is not None:
                call = EraseTrash(0, path, start, self.route.session.tuning.batch_records)
                step, start = await self.route.call_shard(table, shard, call)
                erased.files += step.files
                erased.bytes += step.bytes
                erased.held_files += step.held_files

        await self._on_shards(of_shard)


class Search:
    """One look into a name's bins. A hard link's row stands for a file that is live, or in the trash itself."""

    def __init__(self, bins: list[Bin], *, live_links: bool = True) -> None:
        self._live_links = live_links
        self._bins = {each.route.info.id: each for each in bins}
        self._openers: dict[int, Callable[[], Awaitable[Reader]]] = {}

    def bin_of(self, row: TrashRow) -> Bin:
        return self._bins[int(row.id[:_BUCKET_DIGITS], 16)]

    def opener(self, row: TrashRow) -> Callable[[], Awaitable[Reader]]:
        return self._openers[row.file_id] if row.is_link else partial(self.bin_of(row).open, row)

    async def rows(self, path: str, since_ns: int) -> list[TrashRow]:
        """Newest first, with the folders above `path` and the rows that were restored."""
        found = await gather_all(self._rows_of(each, encode_prefix(path), since_ns) for each in self._bins.values())
        return sorted((row for rows in found for row in rows), key=lambda row: (row.time_ns, row.id), reverse=True)

    async def _rows_of(self, each: Bin, path: bytes, since_ns: int) -> list[TrashRow]:
        rows = [row for row in await each.rows(path, since_ns) if not row.key.startswith(_SHARED)]
        files = list({row.file_id: None for row in rows if row.is_link})
        if not files:
            return rows
        # The live ones first: one that goes meanwhile is then found in the trash.
        heads = [] if each.removed else await gather_all(head_of(each.route, shared_key(file)) for file in files)
        facts = {head.file_id: (head.size, head.etag, head.modified_ns) for head in heads if head}
        hidden = set() if self._live_links else set(facts)
        self._openers |= {file: partial(open_reader, each.route, shared_key(file)) for file in facts}
        for row in sorted(await each.rows(_SHARED.encode(), 0), key=lambda row: -row.time_ns):
            if row.file_id not in facts:
                facts[row.file_id] = row.size, row.etag, row.modified_ns
                self._openers[row.file_id] = partial(each.open, row)
        rows = [row for row in rows if not row.is_link or (row.file_id in facts and row.file_id not in hidden)]
        for row in rows:
            if row.is_link:
                row.size, row.etag, row.modified_ns = facts[row.file_id]
        return rows


async def erase(bins: list[Bin], path: str) -> Erased:
    erased = Erased()
    for each in bins:
        links = {row.file_id for row in await each.rows(encode_prefix(path), 0) if row.is_link} if path else set()
        await each.erase(encode_prefix(path), erased)
        if links:
            # A hard-linked file goes with the last of its names.
            for file_id in links - {row.file_id for row in await each.rows(b"", 0) if row.is_link}:
                await each.erase(shared_key(file_id), erased)
        if each.removed and not path:
            await each.route.client.call(REGISTRY, ForgetRemovedBucket(each.removed))
    return erased
