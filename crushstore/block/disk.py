"""An open image or snapshot: its reads and writes, and the hold that makes them safe."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from crushstore.block import calls
from crushstore.block.allocation import Allocation
from crushstore.block.catalog import Catalog
from crushstore.block.holds import RENEW_SECONDS
from crushstore.block.records import (
    CATALOG,
    MAX_IMAGE_BYTES,
    NOT_HOLDER,
    SECTOR_BYTES,
    SEGMENT_BYTES,
    STRIPES,
    Holder,
    Volume,
    refused,
    stripe_names,
)
from crushstore.client import Client
from crushstore.errors import BARRED, CrushstoreError, MethodError, UnavailableError
from crushstore.tasks import gather_all
from crushstore.wire.call import Call

# Gets a result and None, or None and an error. A server saves a task and a future on each request by this.
Done = Callable[[Any, Exception | None], None]

_RELEASE_SECONDS = 5.0
_COMPLAIN_SECONDS = 10.0

log = logging.getLogger(__name__)


class TakenOverError(CrushstoreError):
    pass


def in_segments(offset: int, length: int) -> Iterator[tuple[int, int]]:
    end = offset + length
    while offset < end:
        stop = min(end, offset - offset % SEGMENT_BYTES + SEGMENT_BYTES)
        yield offset, stop - offset
        offset = stop


def _settle(future: asyncio.Future[Any], result: Any, error: Exception | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)


class _Parts:
    """Ends when every part has, even after one fails, so that no write is in flight unaccounted for."""

    def __init__(self, count: int, done: Done) -> None:
        self._results: list[Any] = [None] * count
        self._left = count
        self._error: Exception | None = None
        self._done = done
        if not count:
            done([], None)

    def answer(self, index: int, result: Any, error: Exception | None) -> None:
        self._results[index] = result
        self._error = self._error or error
        self._left -= 1
        if not self._left:
            self._done(None if self._error else self._results, self._error)


class Disk:
    """Made by `Images.open`. A change that has ended is on every copy, so there is nothing to flush.

    A `patient` disk waits for an unavailable cluster for ever, as a guest's filesystem needs. Any other fails, and
    since a write may then still land, it stays failed.
    """

    def __init__(self, client: Client, volume: Volume, holder: Holder, *, read_only: bool, patient: bool) -> None:
        self.volume = volume
        self.read_only = read_only or volume.is_snapshot
        self.failure: CrushstoreError | None = None
        self.failed = asyncio.Event()
        self._client = client
        self._catalog = Catalog(client)
        self._token = holder.token
        self._patient = patient
        self._stripes = stripe_names(volume.family)
        self._changing = 0
        self._changes = 0
        self._paused: list[Callable[[], None]] | None = None
        self._drained: asyncio.Future[None] | None = None
        self._allocation: tuple[int, Allocation] | None = None
        self._complained_at = float("-inf")
        self._keeper = asyncio.create_task(self._keep_hold())

    @property
    def size(self) -> int:
        return self.volume.size

    async def read(self, offset: int, length: int) -> bytes:
        return b"".join(await self._future(self.start_read, offset, length))

    async def read_many(self, spans: Sequence[tuple[int, int]]) -> list[bytes]:
        """Offsets and lengths, read side by side. What lies past the end counts as zeros."""
        clipped = [(min(offset, self.size), max(min(length, self.size - offset), 0)) for offset, length in spans]
        found = await gather_all([self._future(self.start_read, *span) for span in clipped])
        return [b"".join(parts).ljust(length, b"\0") for parts, (_, length) in zip(found, spans, strict=True)]

    async def write(self, offset: int, data: bytes | memoryview) -> None:
        await self._future(self.start_write, offset, memoryview(data))

    async def zero(self, offset: int, length: int) -> None:
        """Make a hole."""
        await self._future(self.start_zero, offset, length)

    def start_read(self, offset: int, length: int, done: Done) -> None:
        """The result is a list of buffers."""
        volume = self.volume
        if not 0 <= offset <= offset + length <= volume.size:
            raise self._outside(offset, length)
        if 0 < length <= SEGMENT_BYTES - offset % SEGMENT_BYTES:
            call = calls.ReadSegment(volume.view, volume.shared, offset, length)
            self._send(offset, call, lambda data, error: done(None if error else [data or bytes(length)], error))
            return
        spans = list(in_segments(offset, length))
        parts = _Parts(len(spans), lambda found, error: done(None if error else [one for (one,) in found], error))
        for index, span in enumerate(spans):
            self.start_read(*span, partial(parts.answer, index))

    def start_write(self, offset: int, data: memoryview, done: Done) -> None:
        length = len(data)
        if not self._may_change(offset, length):
            self._later(self.start_write, offset, data, done)
            return
        view, shared, done = self.volume.view, self.volume.shared, partial(self._changed, done)
        if 0 < length <= SEGMENT_BYTES - offset % SEGMENT_BYTES:
            self._send(offset, calls.WriteSegment(view, shared, offset, data), done)
            return
        spans = list(in_segments(offset, length))
        parts = _Parts(len(spans), done)
        for index, (start, size) in enumerate(spans):
            part = data[start - offset : start - offset + size]
            self._send(start, calls.WriteSegment(view, shared, start, part), partial(parts.answer, index))

    def start_zero(self, offset: int, length: int, done: Done) -> None:
        if not self._may_change(offset, length):
            self._later(self.start_zero, offset, length, done)
            return
        view, shared, end = self.volume.view, self.volume.shared, offset + length
        if length and end == self.size:
            end += -end % SECTOR_BYTES  # The rest of the last sector is zeros, and could not be read if it were lost.
        firsts = self._first_offsets(offset, end)
        parts = _Parts(len(firsts), partial(self._changed, done))

        def go_on(index: int, reached: int, error: Exception | None) -> None:
            if error or reached >= end:
                parts.answer(index, None, error)
            else:
                self._send(firsts[index], calls.ZeroStripe(view, shared, reached, end), partial(go_on, index))

        for index, first in enumerate(firsts):
            go_on(index, first, None)

    async def runs(self, offset: int, length: int, limit: int) -> list[tuple[int, bool]]:
        """Lengths from `offset` on, each with whether it is data or a hole. They may cover less than `length`."""
        if not 0 <= offset < offset + length <= self.size:
            raise self._outside(offset, length)
        # Clients ask for one run at a time, and an answer can cost a call to every stripe. So it is kept.
        changes, known = self._allocation or (None, None)
        if known is None or changes != self._changes or not known.start <= offset < known.end:
            changes, volume = self._changes, self.volume
            firsts = self._first_offsets(offset, offset + length)
            asked = [self._future(self._send, at, calls.MapStripe(volume.view, volume.shared, at)) for at in firsts]
            end = MAX_IMAGE_BYTES if len(firsts) == STRIPES else (firsts[-1] // SEGMENT_BYTES + 1) * SEGMENT_BYTES
            known = Allocation.join(offset, end, await asyncio.gather(*asked))
            self._allocation = changes, known
        return known.runs(offset, offset + length, limit)

    async def set_size(self, size: int) -> None:
        """Whatever lies past a smaller size is destroyed. No other change may be in flight."""
        if size < self.size and self.volume.complete:
            await self.zero(size, self.size - size)
        self._adopt(await self._ask_catalog(calls.SetImageSize(self.volume.name, self._token, size)))

    async def close(self, seconds: float = 20.0) -> None:
        """Wait for the changes in flight and let go. If some remain, the hold stays, and the next holder bars us."""
        self._keeper.cancel()
        await asyncio.wait([self._keeper])
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._drain()
        in_doubt = self.failure or self._changing
        self._fail(CrushstoreError(f"{self.volume.name} is closed"))
        self._resume()
        if not in_doubt:
            release = calls.ReleaseVolume(self.volume.name, self._token)
            with suppress(CrushstoreError, TimeoutError):
                async with asyncio.timeout(_RELEASE_SECONDS):
                    await self._catalog.call(release)
                    await self._catalog.back_up(self.volume.family)

    @staticmethod
    def _first_offsets(start: int, end: int) -> list[int]:
        """Where each stripe that has a share of these bytes starts on it."""
        return [offset for offset, _ in in_segments(start, min(end - start, STRIPES * SEGMENT_BYTES))][:STRIPES]

    @staticmethod
    def _future(start: Callable[..., None], *arguments: Any) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        start(*arguments, partial(_settle, future))
        return future

    def _outside(self, offset: int, length: int) -> MethodError:
        return refused(f"{length} bytes at {offset} are not within the {self.size} of {self.volume.name}")

    def _may_change(self, offset: int, length: int) -> bool:
        if self.read_only:
            raise refused(f"{self.volume.name} is read-only")
        if not 0 <= offset <= offset + length <= self.volume.size:
            raise self._outside(offset, length)
        if self._paused is not None:
            return False
        self._changing += 1
        return True

    def _later(self, start: Callable[..., None], *arguments: Any) -> None:
        if self._paused is not None:
            self._paused.append(partial(start, *arguments))

    def _changed(self, done: Done, result: Any, error: Exception | None) -> None:
        self._changing -= 1
        self._changes += 1
        if not self._changing and self._drained is not None:
            _settle(self._drained, None, None)
        done(None, error)

    async def _drain(self) -> None:
        if self._paused is None:
            self._paused = []
        if self._changing:
            self._drained = asyncio.get_running_loop().create_future()
            await self._drained

    def _resume(self) -> None:
        waiting, self._paused = self._paused or [], None
        for start in waiting:
            start()

    def _send(self, offset: int, call: Call[Any], done: Done) -> None:
        self._call(self._stripes[offset // SEGMENT_BYTES % STRIPES], call, done)

    def _call(self, name: str, call: Call[Any], done: Done) -> None:
        if self.failure is None:
            asked = asyncio.create_task(self._header(call)) if name is CATALOG else self._client.call(name, call)
            asked.add_done_callback(partial(self._answered, name, call, done))
        else:
            asyncio.get_running_loop().call_soon(done, None, self.failure)

    async def _header(self, call: Call[Any]) -> Any:
        """A new header is in the catalog's backups before we act on it."""
        last_loss = self._catalog.last_loss
        result = await self._catalog.call(call)
        new, old = result if isinstance(result, Volume) else result[0], self.volume
        if (new.view, new.shared, new.size, new.complete) != (old.view, old.shared, old.size, old.complete):
            await self._catalog.back_up(new.family, last_loss)
        return result

    def _answered(self, name: str, call: Call[Any], done: Done, future: asyncio.Future[Any]) -> None:
        try:
            result = future.result()
        except asyncio.CancelledError:
            pass  # The loop is closing.
        except UnavailableError as error:
            if self._patient:
                self._complain(error)
                asyncio.get_running_loop().call_later(RENEW_SECONDS, self._call, name, call, done)
            else:
                done(None, self._fail(error))
        except Exception as error:
            if isinstance(error, MethodError) and error.code in (BARRED, NOT_HOLDER):
                done(None, self._fail(TakenOverError(f"another program has taken {self.volume.name} over")))
            else:
                done(None, error)
        else:
            done(result, None)

    def _complain(self, error: UnavailableError) -> None:
        now = self._client.environment.monotonic()
        if now > self._complained_at + _COMPLAIN_SECONDS:
            self._complained_at = now
            log.warning("%s is waiting for the cluster: %s", self.volume.name, error)

    def _fail(self, failure: CrushstoreError) -> CrushstoreError:
        self.failure = self.failure or failure
        self.failed.set()
        return self.failure

    def _ask_catalog[Result](self, call: Call[Result]) -> asyncio.Future[Result]:
        return self._future(self._call, CATALOG, call)

    def _adopt(self, volume: Volume) -> None:
        # An answer that was overtaken must not take us back to a layer that a snapshot has.
        if volume.view[-1] >= self.volume.view[-1]:
            self.volume = volume

    async def _keep_hold(self) -> None:
        """Show that we are alive, and take the snapshots that others ask for."""
        name = self.volume.name
        sealing: asyncio.Task[None] | None = None
        try:
            while self.failure is None:
                await asyncio.sleep(RENEW_SECONDS)
                before = self.volume
                volume, snapshots = await self._ask_catalog(calls.RenewVolumeHold(name, self._token))
                if self.volume is before:
                    self._adopt(volume)
                if snapshots and (sealing is None or sealing.done()):
                    sealing = asyncio.create_task(self._seal(snapshots))
        except CrushstoreError as error:
            self._fail(error)
        finally:
            if sealing is not None and self.failure is None:
                sealing.cancel()

    async def _seal(self, snapshots: dict[str, int]) -> None:
        """With no write in flight, the snapshot is what a power cut at this moment would leave."""
        await self._drain()
        call = calls.SealGeneration(self.volume.name, self._token, self.volume.view[-1], snapshots)
        try:
            self._adopt(await self._ask_catalog(call))
        except CrushstoreError as error:
            self._fail(error)
        self._resume()
