"""Finds fragments that are missing or damaged, and has them made again."""

import asyncio
import logging
from collections.abc import Collection

from crushstore.client import Client
from crushstore.errors import DAMAGED, CrushstoreError, MethodError
from crushstore.packing.calls import CheckFragments
from crushstore.packing.stubs import GetStub
from crushstore.tasks import gather_all
from crushstore.wire.osd_reports import MOST_LOST_NAMED, ScrubResult
from osd.methods.stubs import STUB
from osd.packing.pace import Pace
from osd.packing.tally import Chunk, Led, packed_chunk
from osd.packing.walker import Walker
from osd.replication.context import Context

_MOST_SUSPECTS = 1000
_SCRUBBED_AT_ONCE = 4
_RETRY_SECONDS = 0.5
_RECHECK_SECONDS = 5.0

log = logging.getLogger(__name__)


class Inspector:
    def __init__(self, client: Client, context: Context, walker: Walker, pace: Pace) -> None:
        self._client = client
        self._context = context
        self._walker = walker
        self._pace = pace
        self._recheck_at = 0.0

    def suspect(self, led: Led, name: str) -> None:
        if len(led.doubts) < _MOST_SUSPECTS:
            led.doubts.setdefault(name, "suspect")

    async def _find_bad(self, chunks: list[Chunk], deep: bool, only: Collection[int] | None = None) -> list[list[int]]:
        """For each chunk, the indexes of its bad fragments. OSDs that are down are not asked."""
        by_osd: dict[int, list[tuple[int, int, tuple[str, int, int]]]] = {}
        for number, chunk in enumerate(chunks):
            for index, each in enumerate(chunk.stub.fragments if chunk.stub else ()):
                by_osd.setdefault(each.osd, []).append((number, index, (chunk.name, each.attempt, each.checksum)))
        bad: list[list[int]] = [[] for _ in chunks]

        async def ask(osd: int) -> None:
            call = CheckFragments([fragment for *_, fragment in by_osd[osd]], deep)
            for (number, index, _), good in zip(by_osd[osd], await self._client.ask_osd(osd, call), strict=True):
                if not good:
                    bad[number].append(index)

        live = self._walker.targets().live(list(by_osd))
        await gather_all(ask(osd.id) for osd in live if only is None or osd.id in only)
        return bad

    async def _mend(self, led: Led, name: str, discard_lost: bool = False) -> tuple[int, str | None]:
        """Return how many of its fragments were bad, and the doubt that is left."""
        async with led.turn:
            stub = await self._client.call(name, GetStub())
            chunks = [packed_chunk(name, stub, self._context.map.pg_bits)] if stub else []
            bad = [index for indexes in await self._find_bad(chunks, deep=True) for index in indexes]
            doubt = None
            if bad and (target := self._walker.targets().healed(chunks[0].group, bad)):
                try:
                    await self._walker.recoder.apply(led, chunks[0], target, bad)
                    log.warning("made %d fragments of %s again", len(bad), name)
                    self._context.counters["repaired_records"] += len(bad)
                except CrushstoreError as error:
                    doubt = "lost" if isinstance(error, MethodError) and error.code == DAMAGED else "flawed"
                    if led.doubts.get(name) != doubt:
                        log.error("%s cannot be mended: %s", name, error)
            if doubt == "lost" and discard_lost:
                await self._walker.recoder.give_up(led, chunks[0], lambda: True)
            if doubt is None or (doubt == "lost" and discard_lost):
                led.doubts.pop(name, None)
            else:
                led.doubts[name] = doubt
            self._context.news = True
            return len(bad), doubt

    async def tend(self) -> bool:
        """Look at what reads found wrong, and see that OSDs that started anew have their fragments. True if any did."""
        called = False
        if recheck := self._context.monotonic() >= self._recheck_at:
            self._recheck_at = self._context.monotonic() + _RECHECK_SECONDS
        for led in self._walker.led():
            for name in [name for name, doubt in led.doubts.items() if doubt == "suspect" or recheck]:
                async with self._pace.step(healing=True):
                    await self._mend(led, name)
            if boots := led.unchecked(self._walker.targets()):
                await self._call_roll(led, boots)
                led.checked_boots |= boots
                called = True
        return called

    async def _call_roll(self, led: Led, osds: Collection[int]) -> None:
        """A disk that was put back from an older copy lacks fragments, and nothing else would tell."""
        async for chunks in self._walker.pages(led):
            for chunk, bad in zip(chunks, await self._find_bad(chunks, False, osds), strict=True):
                if bad:
                    async with self._pace.step(healing=True):
                        await self._mend(led, chunk.name)

    async def scrub(self, led: Led, result: ScrubResult, discard_lost: bool) -> None:
        async for page in self._walker.pages(led):
            coded = [chunk for chunk in page if chunk.group.data]
            while coded and not led.leader.ended:
                try:
                    async with self._pace.step(healing=True):
                        await self._scrub_some(led, coded[:_SCRUBBED_AT_ONCE], result, discard_lost)
                    del coded[:_SCRUBBED_AT_ONCE]
                except CrushstoreError:
                    await asyncio.sleep(_RETRY_SECONDS)  # Until that OSD answers, or the map has it down.

    async def _scrub_some(self, led: Led, chunks: list[Chunk], result: ScrubResult, discard_lost: bool) -> None:
        for chunk, bad in zip(chunks, await self._find_bad(chunks, deep=True), strict=True):
            result.records += len(chunk.group.osds)
            if bad:
                count, doubt = await self._mend(led, chunk.name, discard_lost)
                result.damaged += count
                result.repaired += 0 if doubt else count
                if doubt == "lost" and len(result.lost) < MOST_LOST_NAMED:
                    result.lost.append((chunk.name, STUB))

    async def give_up(self, dead: Collection[int]) -> int:
        count = 0
        for led in self._walker.led():
            async for chunks in self._walker.pages(led):
                for chunk in chunks:
                    count += await self._give_up(led, chunk, dead)
        return count

    async def _give_up(self, led: Led, chunk: Chunk, dead: Collection[int]) -> bool:
        def is_lost() -> bool:
            osds = self._context.map.osds
            left = [osd for osd in chunk.group.osds if osd in osds and (osds[osd].up or osd not in dead)]
            return len(left) < chunk.group.data

        if lost := is_lost():
            async with led.turn:
                await self._walker.recoder.give_up(led, chunk, is_lost)
        return lost
