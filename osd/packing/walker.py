"""Walks the PGs that this OSD leads: counts their chunks, and brings each to its target, the most urgent first."""

import logging
from collections.abc import AsyncIterator

from crushstore.client import Client
from crushstore.errors import DAMAGED, CrushstoreError, MethodError
from crushstore.packing.stubs import OUTDATED, GetStub
from crushstore.tasks import gather_all
from osd.packing.cold import Cold
from osd.packing.holder import Inside
from osd.packing.pace import Pace
from osd.packing.recoder import Recoder
from osd.packing.tally import Chunk, Led, Tally, packed_chunk, scan
from osd.packing.targets import MOVING, Targets
from osd.replication.core import Core
from osd.store.address import past_object

_RETRY_SECONDS = 0.5
_MOST_FAILURES = 6  # The rest after a pass that got nothing done doubles so many times.
# Counting again only shows what clients wrote and deleted, so it may take this share of the time.
_RECOUNT_SHARE = 0.01

log = logging.getLogger(__name__)


class Walker:
    def __init__(self, client: Client, core: Core, inside: Inside, pace: Pace, cold: Cold) -> None:
        self._client = client
        self._core = core
        self._context = core.context
        self._inside = inside
        self._pace = pace
        self._cold = cold
        self._led: dict[int, Led] = {}
        self._targets: Targets | None = None
        self._recount_at = 0.0
        self.recoder = Recoder(client, core.context, self.targets, pace)

    def targets(self) -> Targets:
        if self._targets is None or self._targets.map is not self._context.map:
            self._targets = Targets(self._context.map)
        return self._targets

    def led(self) -> list[Led]:
        self._led = {
            pg: led if (led := self._led.get(pg)) and led.leader is leader else Led(leader)
            for pg, leader in self._core.leaders.items()
            if leader.serving
        }
        return list(self._led.values())

    async def page(self, led: Led, start: bytes) -> tuple[list[Chunk], bytes]:
        leader, bits = led.leader, self._context.map.pg_bits
        found, rest = await self._inside(lambda: scan(leader, start, self._cold.mark))
        if leader.ended:
            raise MethodError(OUTDATED, f"the term of PG {leader.pg} is over")
        chunks = [each for each in found if isinstance(each, Chunk)]
        for name in [each for each in found if isinstance(each, str)]:
            try:
                if stub := await self._client.call(name, GetStub()):  # A read mends it from another copy.
                    chunks.append(packed_chunk(name, stub, bits))
            except MethodError as error:
                if error.code != DAMAGED:
                    raise
            chunks.sort(key=lambda chunk: past_object(chunk.name))
        return chunks, rest

    async def pages(self, led: Led) -> AsyncIterator[list[Chunk]]:
        start = led.leader.start
        while start < led.leader.end:
            async with self._pace.step(healing=True):
                chunks, start = await self.page(led, start)
            yield chunks

    async def _count(self, led: Led) -> None:
        async with led.turn:
            counted_at, tally = (led.leader.copy.index, self._cold.mark), Tally()
            async for chunks in self.pages(led):
                for chunk in chunks:
                    tally.add(chunk)
            led.tally, led.counted_at = tally, counted_at

    def _is_behind(self, led: Led) -> bool:
        if led.tally is None or led.counted_at is None:
            return True
        index, cold = led.counted_at
        cooled = cold != self._cold.mark and any(group.form == "fresh" for group in led.tally.groups)
        return cooled or index != led.leader.copy.index

    async def recount(self) -> None:
        began = self._context.monotonic()
        if began >= self._recount_at:
            for led in filter(self._is_behind, self.led()):
                await self._count(led)
            now = self._context.monotonic()
            self._recount_at = now + (now - began) / _RECOUNT_SHARE

    def _urgency(self, led: Led) -> int | None:
        targets, now = self.targets(), self._context.monotonic()
        wanted = [targets.verdict(group).target for group in (led.tally.groups if led.tally else ())]
        return min((each.urgency for each in wanted if each and led.resting.get(each.urgency, 0) <= now), default=None)

    async def step(self) -> bool:
        """Do a little of what is most urgent. Return False if there is nothing."""
        pgs = self.led()
        if uncounted := [led for led in pgs if led.tally is None or led.counted_at is None]:
            await self._count(uncounted[0])
            return True
        due = [(urgency, led) for led in pgs if (urgency := self._urgency(led)) is not None]
        if not due:
            return False
        urgency, led = min(due, key=lambda each: each[0])
        async with self._pace.step(healing=urgency < MOVING), led.turn:
            await self._advance(led, urgency)
        return True

    async def _advance(self, led: Led, urgency: int) -> None:
        if led.urgency != urgency:
            led.urgency, led.cursor, led.progressed = urgency, led.leader.start, False
        chunks, led.cursor = await self.page(led, led.cursor)
        verdict = self.targets().verdict
        chunks = [chunk for chunk in chunks if (target := verdict(chunk.group).target) and target.urgency <= urgency]
        most = 1 if self._pace.clients_busy else self._context.tuning.fills
        if len(chunks) > most:
            led.cursor = past_object(chunks[most - 1].name)
        led.progressed |= any(await gather_all(self._bring(led, chunk) for chunk in chunks[:most]))
        if self._urgency(led) is None:
            led.urgency = None
        elif led.cursor >= led.leader.end:
            # What is left has failed, or was deleted.
            led.failures = 0 if led.progressed else min(led.failures + 1, _MOST_FAILURES)
            led.resting[urgency] = self._context.monotonic() + _RETRY_SECONDS * ((1 << led.failures) - 1)
            led.urgency = led.counted_at = None

    async def _bring(self, led: Led, chunk: Chunk) -> bool:
        if (target := self.targets().verdict(chunk.group).target) is None or led.doubts.get(chunk.name) == "lost":
            return False
        try:
            await self.recoder.apply(led, chunk, target)
        except CrushstoreError as error:
            if not (isinstance(error, MethodError) and error.code == OUTDATED):
                log.info("%s will be packed or healed later: %s", chunk.name, error)
            return False
        return True
