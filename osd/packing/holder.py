"""The fragments on this OSD. They are records of its store that lie past every PG, so nothing replicates them."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from xxhash import xxh3_64_intdigest

from crushstore.client import Client
from crushstore.errors import DAMAGED, FULL, CrushstoreError, MethodError
from crushstore.packing.calls import NO_FRAGMENT, CheckFragments, DropFragment, PutFragment, ReadFragment, SuspectChunk
from crushstore.packing.stubs import Fragment, IsWanted
from crushstore.tasks import gather_all, ignore
from osd.packing.pace import Pace
from osd.replication.core import Core
from osd.store.address import FRAGMENTS, PAST_FRAGMENTS, chunk_and_attempt, fragment_address
from osd.store.records import DamagedError

_DOUBT_SECONDS = 5.0
_MOST_DOUBTS = 20_000
_ASKED_AT_ONCE = 64
_ASK_SECONDS = 5.0

# Runs a function where the store may be used, which it may not be during a checkpoint.
type Inside = Callable[[Callable[[], Any]], Awaitable[Any]]


class Holder:
    def __init__(self, client: Client, core: Core, inside: Inside, pace: Pace) -> None:
        self._client = client
        self._core = core
        self._context = core.context
        self._records = core.context.records
        self._inside = inside
        self._pace = pace
        self._doubts: deque[tuple[float, bytes]] = deque()  # When to ask about each.
        self._swept_at: float | None = None
        self._cursor: bytes | None = None

    def durable(self) -> asyncio.Future[None]:
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._context.when_durable(lambda: None if done.done() else done.set_result(None))
        return done

    def put(self, call: PutFragment) -> Awaitable[bool]:
        context = self._context
        if context.rooms.get(context.osd, 1) <= len(call.data):
            raise MethodError(FULL, f"osd.{context.osd} is full")
        if xxh3_64_intdigest(call.data) != call.checksum:
            raise MethodError(DAMAGED, f"a fragment of {call.chunk} was damaged on its way")
        address = fragment_address(call.chunk, call.attempt)
        self._records.write(address, call.data, cold=True)
        self._doubt(address)  # It may have come after it was dropped.
        return self._is_busy_after(self.durable())

    async def _is_busy_after(self, synced: Awaitable[None]) -> bool:
        await synced
        return self._pace.own_clients_busy

    def read(self, call: ReadFragment) -> memoryview:
        self._core.requests.count += call.for_client
        row, code = self._records.row(fragment_address(call.chunk, call.attempt)), NO_FRAGMENT
        if row is not None and 0 <= call.start <= call.end <= row[1]:
            try:
                return memoryview(self._records.value(row, call.start, call.end))
            except DamagedError:
                code = DAMAGED
        ignore(self._client.ask_osd(self._client.members(call.chunk)[0], SuspectChunk(call.chunk)))
        raise MethodError(code, f"osd.{self._context.osd} has no good fragment of {call.chunk}")

    def check(self, call: CheckFragments) -> list[bool]:
        return [self._is_good(*fragment, call.deep) for fragment in call.fragments]

    def _is_good(self, chunk: str, attempt: int, checksum: int, deep: bool) -> bool:
        if (row := self._records.row(fragment_address(chunk, attempt))) is None:
            return False
        with contextlib.suppress(DamagedError):
            if not deep or xxh3_64_intdigest(self._records.value(row)) == checksum:
                return True
        self._context.counters["damaged_records"] += 1
        return False

    def drop(self, call: DropFragment) -> asyncio.Future[None]:
        self._records.write(fragment_address(call.chunk, call.attempt), None)
        return self.durable()

    def _doubt(self, address: bytes) -> None:
        if len(self._doubts) < _MOST_DOUBTS:
            self._doubts.append((self._context.monotonic() + _DOUBT_SECONDS, address))
        else:
            self._swept_at = None

    def was_down(self) -> None:
        """Nobody drops fragments on an OSD that is down, so it must ask about them all."""
        self._swept_at = self._cursor = None

    async def _ask(self, address: bytes) -> None:
        name, attempt = chunk_and_attempt(address)
        answer = "undecided"
        with contextlib.suppress(CrushstoreError):
            answer = await self._client.call(name, IsWanted(Fragment(self._context.osd, attempt)), seconds=_ASK_SECONDS)
        if answer == "no":
            await self._inside(lambda: self._records.write(address, None))
        elif answer == "undecided":
            self._doubt(address)

    def _next_addresses(self) -> list[bytes]:
        now, addresses = self._context.monotonic(), list[bytes]()
        while self._doubts and self._doubts[0][0] <= now and len(addresses) < _ASKED_AT_ONCE // 2:
            addresses.append(self._doubts.popleft()[1])
        interval = self._context.map.settings.scrub_interval_seconds
        if self._cursor is None and (self._swept_at is None or now > self._swept_at + interval):
            self._cursor, self._swept_at = FRAGMENTS, now
        if self._cursor is not None:
            rows = self._records.rows(self._cursor, PAST_FRAGMENTS, _ASKED_AT_ONCE - len(addresses))
            addresses += [row[0] for row in rows]
            self._cursor = rows[-1][0] + b"\0" if rows else None
        return addresses

    async def drop_orphans(self) -> None:
        """A fragment goes only when its chunk's primary says that no stub names it, or ever will."""
        while self._core.booted and (addresses := await self._inside(self._next_addresses)):
            async with self._pace.step():
                await gather_all(map(self._ask, addresses))
