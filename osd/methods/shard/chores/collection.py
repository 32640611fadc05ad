"""Collecting the due entries of a shard's garbage queue, and the steps on the shard that this takes."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable

import msgspec

from crushstore.client import Client
from crushstore.errors import MethodError, UnavailableError
from crushstore.namespace.calls.chunks import DeleteChunk
from crushstore.namespace.calls.claims import DropClaim
from crushstore.namespace.calls.editing import DropLink
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.file.blob_ids import first_revision
from crushstore.namespace.model.garbage import Entry, decode_entry
from crushstore.namespace.model.names import shared_key
from crushstore.namespace.model.objects import chunk_name, holds_name
from crushstore.namespace.model.records import Record
from crushstore.namespace.routing.holds import are_held
from crushstore.namespace.routing.route import Route
from crushstore.placement.features import Feature
from crushstore.placement.hashing import object_hash, pg_of
from crushstore.tasks import gather_all
from crushstore.wire.call import Call
from osd.methods.shard import garbage
from osd.methods.shard.kinds import GARBAGE, LATE
from osd.methods.shard.state import Shard, encode, past, shard_method

_PARALLEL_DELETES = 32
_PATIENCE_SECONDS = 5  # For one chunk, before its PG is left for another time.

type _Item = tuple[bytes, Entry]


class GarbagePage(Record):
    entries: list[tuple[bytes, Entry]]
    rest: bytes | None


class ListGarbage(Call[GarbagePage]):
    start: bytes
    due_sequence: int
    limit: int
    kind: bytes = GARBAGE


class ClaimGarbage(Call[list[bool]]):
    """Make sure that no commit can use these entries, each known by its record and its sequence."""

    effect = "free"
    entries: list[tuple[bytes, int]]


class ForgetGarbage(Call[None]):
    effect = "free"
    idempotent = True
    entries: list[tuple[bytes, int]]


def _first_revision(entry: Entry) -> int:
    """A reader of an earlier one cannot see these chunks."""
    return min((first_revision(chunks.blob, entry.held) for chunks in entry.chunks), default=0)


@shard_method
def list_garbage(shard: Shard, call: ListGarbage) -> GarbagePage:
    if shard.is_still:
        return GarbagePage([], None)
    rows = shard.stored.scan(call.kind + call.start, past(call.kind), call.limit)
    entries = [(record, decode_entry(value)) for record, value in rows if shard.owns(record)]
    due = [(record, entry) for record, entry in entries if entry.link or entry.sequence <= call.due_sequence]
    return GarbagePage(due, rows[-1][0][1:] + b"\0" if len(rows) == call.limit else None)


def _unchanged(shard: Shard, record: bytes, sequence: int) -> Entry | None:
    entry = garbage.get_entry(shard, record) if shard.owns(record) and not shard.is_still else None
    return entry if entry and entry.sequence == sequence else None


@shard_method
def claim_garbage(shard: Shard, call: ClaimGarbage) -> list[bool]:
    claimed = []
    for record, sequence in call.entries:
        entry = _unchanged(shard, record, sequence)
        if entry and entry.reserved:
            garbage.put_entry(shard, record, msgspec.structs.replace(entry, reserved=False), entry)
        claimed.append(entry is not None)
    return claimed


def keep_for_late_chunks(shard: Shard, record: bytes, entry: Entry) -> None:
    """A chunk or a claim of a write that never committed may still be on its way."""
    shard.put(LATE + record[1:], encode(msgspec.structs.replace(entry, sequence=shard.next_sequence())))


@shard_method
def forget_garbage(shard: Shard, call: ForgetGarbage) -> None:
    for record, sequence in call.entries:
        entry = _unchanged(shard, record, sequence)
        if entry and record[:1] == LATE:
            shard.delete(record)
        elif entry:
            garbage.remove_entry(shard, record, entry)
            if garbage.is_uncommitted(record) and Feature.UNDO in shard.stored.features:
                keep_for_late_chunks(shard, record, entry)


class Collector:
    """One pass over a shard's queue. An entry that needs a PG that does not answer waits, and holds up no other."""

    def __init__(self, route: Route, shard: str, *, serving: bool) -> None:
        self._route = route
        self._client: Client = route.client
        self._shard = shard
        self._serving = serving
        self._silent: set[int] = set()

    async def collect(self, kind: bytes, due_sequence: int) -> list[Entry]:
        """Returns the entries that are gone."""
        gone: list[Entry] = []
        start: bytes | None = b""
        while start is not None:
            call = ListGarbage(start, due_sequence, self._route.session.tuning.batch_records, kind)
            page = await self._client.call(self._shard, call)
            start = page.rest
            links = [item for item in page.entries if item[1].link]
            done = await self._drop_claims(await self._seize([item for item in page.entries if not item[1].link]))
            done += itertools.compress(links, await gather_all(self._drop_link(entry) for _, entry in links))
            if done:
                await self._client.call(self._shard, ForgetGarbage([(at, entry.sequence) for at, entry in done]))
                gone += [entry for _, entry in done]
        return gone

    async def _reach[Result](self, name: str, work: Callable[[], Awaitable[Result]]) -> tuple[Result] | None:
        """None if the object's PG does not answer, now or earlier in this pass."""
        pg = pg_of(object_hash(name), self._client.map.pg_bits)
        if pg not in self._silent:
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    return (await work(),)
            except TimeoutError, UnavailableError:
                self._silent.add(pg)
        return None

    async def _drop_link(self, entry: Entry) -> bool:
        if not self._serving:
            return True
        call = DropLink(0, shared_key(entry.held), entry.link)
        try:
            return bool(await self._reach(self._route.shard_of(call.key), lambda: self._route.call(call)))
        except MethodError as error:
            if error.code != Code.NO_SUCH_BUCKET:
                raise
            return True

    async def _unheld(self, name: str, items: list[_Item]) -> list[_Item]:
        seconds = max(1, self._client.map.settings.garbage_delay_seconds)
        wanted = [(entry.held, _first_revision(entry), entry.revision) for _, entry in items]
        answer = await self._reach(name, lambda: are_held(self._client, wanted, seconds))
        return [item for item, is_held in zip(items, answer[0], strict=True) if not is_held] if answer else []

    async def _seize(self, due: list[_Item]) -> list[_Item]:
        batches: dict[str, list[_Item]] = {}
        for item in due:
            batches.setdefault(holds_name(item[1].held), []).append(item)
        free = list(itertools.chain(*await gather_all(itertools.starmap(self._unheld, batches.items()))))
        if not free:
            return []
        seized = await self._client.call(self._shard, ClaimGarbage([(at, entry.sequence) for at, entry in free]))
        return list(itertools.compress(free, seized))

    async def _drop_claim(self, name: str, claim: bytes) -> bool:
        # Until every OSD knows claims, there are none but the writer's.
        call = DropClaim(claim) if claim or Feature.UNDO in self._client.map.features else DeleteChunk()
        return bool(await self._reach(name, lambda: self._client.call(name, call)))

    async def _drop_claims(self, doomed: list[_Item]) -> list[_Item]:
        claims = (
            (record, chunk_name(chunks.blob, index), chunks.claim)
            for record, entry in doomed
            for chunks in entry.chunks
            for index in range(chunks.first, chunks.end)
        )
        unfinished = set()
        for batch in itertools.batched(claims, _PARALLEL_DELETES, strict=False):
            dropped = await gather_all(self._drop_claim(name, claim) for _, name, claim in batch)
            unfinished |= {claim[0] for claim, is_dropped in zip(batch, dropped, strict=True) if not is_dropped}
        return [item for item in doomed if item[0] not in unfinished]
