"""Writes the chunks of one blob in parallel and in bounded memory, under a reservation and a hold."""

import asyncio
from collections import deque
from collections.abc import Awaitable

from crushstore.errors import MethodError
from crushstore.namespace.calls.chunks import WriteChunk
from crushstore.namespace.calls.files import AbandonBlob, ReserveBlob
from crushstore.namespace.data.sealing import seal_chunk
from crushstore.namespace.model.bucket_records import key_name_for
from crushstore.namespace.model.file.blob_ids import new_blob_id
from crushstore.namespace.model.objects import chunk_name
from crushstore.namespace.model.records import Details, Head, Run, RunSeal
from crushstore.namespace.routing.holds import blob_hold
from crushstore.namespace.routing.route import Route
from crushstore.namespace.routing.session import Reservation
from crushstore.tasks import ignore, uncancelled

_RESERVE_CHUNKS = 16


class Blob:
    """One task at a time may use it. Each attempt at a write has its own, so no two share a chunk's name."""

    def __init__(
        self,
        route: Route,
        key: bytes,
        size_hint: int = 0,
        *,
        counts: bool = True,
        chunk_bytes: int = 0,
        edits: Head | None = None,
        details: Details,
        one_run: bool = True,
    ) -> None:
        self.id = new_blob_id(route.client.environment.random, edits)
        self.key = key
        self.chunk_bytes = chunk_bytes or route.session.tuning.chunk_bytes
        self.count = 0
        self._route = route
        self._size_hint = size_hint
        self._counts = counts  # Its bytes add to the file, so a quota may refuse them early.
        self.size = 0
        self._reserved = 0
        self._reserved_at = 0.0
        self._reservation: Reservation | None = None
        self._writing: deque[asyncio.Future[None]] = deque()
        self._hold = route.session.holds.take(blob_hold(self.id))
        self._may_be_committed = False
        self._details = details
        self._one_run = one_run  # Then its chunks are all sealed, or none is.
        self.key_name: str | None = None  # Of the key that seals the chunks.
        self._seal: RunSeal | None = None

    async def add(self, data: bytes | memoryview) -> int:
        """Start writing the next chunk, and return where it starts in the blob."""
        session = self._route.session
        self.size += len(data)
        while len(self._writing) >= session.tuning.parallel_chunks:
            await self._wait_for_oldest()
        await self._reserve()
        data = await self._sealed(data)
        await session.write_slots.acquire()
        try:
            future = session.client.call(chunk_name(self.id, self.count), WriteChunk(memoryview(data)))
        except BaseException:
            session.write_slots.release()
            raise
        future.add_done_callback(lambda _: session.write_slots.release())
        ignore(future)
        self._writing.append(future)
        self.count += 1
        return (self.count - 1) * self.chunk_bytes

    async def _sealed(self, data: bytes | memoryview) -> bytes | memoryview:
        """A shard has just confirmed the bucket's settings, so this is the time to see whether they ask for a key."""
        session = self._route.session
        if self._seal:
            key = self._seal.key
        elif (self.count and self._one_run) or (
            key_name := key_name_for(self._details, self._route.info.settings)
        ) is None:
            return data
        else:
            key, self.key_name = await session.keys.number_of(key_name), key_name
        self._seal = RunSeal(key, self.count * self.chunk_bytes + len(data))
        return await seal_chunk(session, key, self.id, self.count, data)

    def run(self, offset: int, length: int, start: int) -> Run:
        """Of bytes that end in the chunk that was added last."""
        return Run(offset, length, self.id, start, self.chunk_bytes, seal=self._seal)

    async def _reserve(self) -> None:
        """Cover the next chunk. An old reservation is confirmed: chunks written after its collection would leak."""
        client, count = self._route.client, self._reserved
        now = client.environment.monotonic()
        if self.count == count:
            hinted = -(-self._size_hint // self.chunk_bytes)
            count = hinted if hinted > count else count + max(_RESERVE_CHUNKS, count // 4)
        elif now < self._reserved_at + max(1, client.map.settings.garbage_delay_seconds) / 2:
            return
        expected = max(self._size_hint, self.size) if self._counts else 0
        place = await self._route.call(ReserveBlob(0, self.key, self.id, count, expected, self._reserved > 0))
        # The route needs this if a folder's rename or a conversion gives the key another place before the commit.
        self._reservation = Reservation(self._route.table.places.of_path(self.key) if place is None else place, count)
        self._route.session.reservations[self.id] = self._reservation
        self._reserved, self._reserved_at = count, now

    async def _wait_for_oldest(self) -> None:
        # A write that failed stays in the queue, so the blob can never be committed without it.
        await uncancelled(self._writing[0])
        self._writing.popleft()

    async def drain(self) -> None:
        while self._writing:
            await self._wait_for_oldest()

    async def committing[T](self, commit: Awaitable[T]) -> T:
        """Await the call that refers to this blob. Only a refusal shows that it did not take effect."""
        uncertain, self._may_be_committed = self._may_be_committed, True
        try:
            return await commit
        except MethodError:
            self._may_be_committed = uncertain
            raise

    def hand_over(self) -> None:
        """Leave the chunks to the move that has staged them."""
        self._may_be_committed = True

    def close(self) -> None:
        if not self._hold.released and self.count and not self._may_be_committed:
            self._route.session.in_background(self._abandon())
        self._hold.release()

    async def _abandon(self) -> None:
        """The reservation would do, unless it was collected while this client was paused and chunks came after."""
        await asyncio.gather(*self._writing, return_exceptions=True)
        route = Route(self._route.session, self._route.table)
        await route.call(AbandonBlob(0, self.key, self.id, self.count, self.size))
