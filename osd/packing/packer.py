"""Runs an OSD's packing, and answers the calls that are made to the OSD itself."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from crushstore.client import Client
from crushstore.errors import BAD_CALL, CrushstoreError, MethodError
from crushstore.packing import calls
from crushstore.packing.stubs import OUTDATED
from crushstore.placement.features import Feature
from crushstore.wire.messages import Failure, Reply, Request
from crushstore.wire.network import Connection
from crushstore.wire.osd_reports import PackingReport, ScrubResult
from osd.packing.cold import Cold
from osd.packing.holder import Holder, Inside
from osd.packing.inspector import Inspector
from osd.packing.pace import Pace
from osd.packing.tally import summarise
from osd.packing.walker import Walker
from osd.replication.core import Core
from osd.store.address import object_prefix, pg_holding
from osd.store.files import SWEEP_FILES

_MOST_TOKENS = 64
_FREEING_SECONDS = 0.1
_MOST_FREEING_TURNS = 30

log = logging.getLogger(__name__)


class Packer:
    """`stop` is given what broke in a task that nothing waits for."""

    def __init__(self, client: Client, core: Core, inside: Inside, stop: Callable[[BaseException], None]) -> None:
        self._core = core
        self._context = context = core.context
        self._inside = inside
        self._stop = stop
        self._pace = Pace(core)
        self._cold = Cold(context)
        self.holder = holder = Holder(client, core, inside, self._pace)
        self.walker = Walker(client, core, inside, self._pace, self._cold)
        self._inspector = Inspector(client, context, self.walker, self._pace)
        self._wakes: list[asyncio.Event] = []
        self._tasks: dict[asyncio.Future[Any], None] = {}
        self._tokens: deque[int] = deque(maxlen=_MOST_TOKENS)
        handlers: dict[type, Callable[[Any], Any]] = {
            calls.PutFragment: holder.put,
            calls.ReadFragment: holder.read,
            calls.CheckFragments: holder.check,
            calls.DropFragment: holder.drop,
            calls.SuspectChunk: self._suspect,
            calls.PackNow: self._pack_now,
            calls.FreeSpace: self._free_space,
            calls.GiveUpChunks: lambda call: self._inspector.give_up(call.dead),
        }
        self._methods = {kind.__name__: (kind, work) for kind, work in handlers.items()}
        core.requests.serve_direct = self._serve
        context.scrub_fragments = self._scrub

    @property
    def _enabled(self) -> bool:
        return self._core.booted and Feature.PACKING in self._context.map.features

    def wake(self) -> None:
        """Look for work. It is called with each beacon, so often, and soon after any news."""
        for event in self._wakes:
            event.set()

    def report(self) -> PackingReport | None:
        return summarise(self.walker.led(), self.walker.targets()) if self._enabled else None

    async def run(self) -> None:
        works = self._walk, self._tend, self.holder.drop_orphans, self._compress
        try:
            await asyncio.gather(*[self._spawn(self._repeat(work)) for work in works])
        finally:
            for task in list(self._tasks):
                task.cancel()

    def _spawn[Result](self, work: Awaitable[Result]) -> asyncio.Future[Result]:
        def finished(task: asyncio.Future[Result]) -> None:
            del self._tasks[task]
            if not task.cancelled() and (error := task.exception()) and not isinstance(error, CrushstoreError):
                self._stop(error)

        task = asyncio.ensure_future(work)
        self._tasks[task] = None
        task.add_done_callback(finished)
        return task

    async def _repeat(self, work: Callable[[], Awaitable[None]]) -> None:
        self._wakes.append(wake := asyncio.Event())
        while True:
            await wake.wait()
            wake.clear()
            try:
                if self._enabled:
                    await work()
            except CrushstoreError as error:
                if not (isinstance(error, MethodError) and error.code == OUTDATED):
                    log.info("packing will go on later: %s", error)

    async def _walk(self) -> None:
        await self.walker.recount()
        if await self.walker.step():
            while self._enabled and await self.walker.step():
                pass
            await self._announce()

    async def _tend(self) -> None:
        if await self._inspector.tend():
            await self._announce()

    async def _announce(self) -> None:
        await self._inside(lambda: setattr(self._context, "news", True))

    async def _compress(self) -> None:
        await self._inside(self._cold.age)
        while self._cold.has_small_values:
            async with self._pace.step():
                await self._inside(self._cold.compress_small_values)
                await (await self._inside(self.holder.durable))

    def _serve(self, connection: Connection, request: Request) -> int:
        """Return the size of what was sent at once."""

        def answer(result: Any) -> int:
            if type(result) is not memoryview:
                result = msgspec.Raw(msgspec.msgpack.encode(result))
            connection.send(Reply(request.number, result))
            return len(result)

        def refuse(error: BaseException) -> int:
            connection.send(Failure(request.number, getattr(error, "code", BAD_CALL), str(error)))
            return 0

        def finished(task: asyncio.Future[Any]) -> None:
            if not task.cancelled():
                refuse(error) if (error := task.exception()) else answer(task.result())

        try:
            if request.method not in self._methods:
                raise MethodError(BAD_CALL, f"osd.{self._context.osd} has no method {request.method}")
            kind, work = self._methods[request.method]
            result = work(msgspec.msgpack.decode(request.arguments, type=kind))
        except (MethodError, msgspec.DecodeError, ValueError, IndexError, OverflowError) as error:
            return refuse(error)
        if not isinstance(result, Awaitable):
            return answer(result)
        self._spawn(result).add_done_callback(finished)
        return 0

    def _suspect(self, call: calls.SuspectChunk) -> None:
        pg = pg_holding(object_prefix(call.chunk), self._context.map.pg_bits)
        for led in self.walker.led():
            if led.leader.pg == pg:
                self._inspector.suspect(led, call.chunk)

    def _scrub(self, pg: int, result: ScrubResult, discard_lost: bool) -> Callable[[], bool]:
        async def scrub() -> None:
            for led in self.walker.led():
                if led.leader.pg == pg and self._enabled:
                    await self._inspector.scrub(led, result, discard_lost)

        return self._spawn(scrub()).done

    def _pack_now(self, call: calls.PackNow) -> calls.PackProgress:
        context, pgs = self._context, self.walker.led()
        if call.token not in self._tokens:
            self._tokens.append(call.token)
            self._cold.age(at_once=True)
            for led in pgs:
                led.counted_at = None
            self.wake()
        counts = summarise(pgs, self.walker.targets()).chunks
        wanting = counts.waiting + counts.recoding + counts.misplaced + counts.degraded + counts.unreadable
        counting = sum(led.counted_at is not None for led in pgs) < len(self._core.leaders)
        busy = counting or self._cold.has_small_values or not self._enabled
        return calls.PackProgress(context.epoch, wanting - counts.blocked, counts.blocked, busy)

    async def _free_space(self, call: calls.FreeSpace) -> None:
        records, turns = self._context.records, 0
        # Clients that go on deleting may never let the trash be quite empty.
        while (trash := await self._inside(records.files.trash)) and turns < _MOST_FREEING_TURNS:
            turns += len(trash) < SWEEP_FILES
            await asyncio.sleep(_FREEING_SECONDS)
        more = True
        while more:
            more = await self._inside(lambda: records.database.release_space(self._context.monotonic))
            await (await self._inside(self.holder.durable))
