"""Takes one chunk from the form that it has to the next. The old form stays until the new one is synced everywhere."""

import asyncio
import contextlib
from collections.abc import Callable, Collection

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from crushstore.client import Client
from crushstore.errors import DAMAGED, CrushstoreError, MethodError, UnavailableError
from crushstore.packing import codec, frames
from crushstore.packing.calls import PutFragment
from crushstore.packing.frames import Buffer
from crushstore.packing.reading import Reading
from crushstore.packing.schemes import Scheme
from crushstore.packing.stubs import OUTDATED, BeginPacking, Fragment, ReadCopy, Stub, SwapStub, TakeLoose
from crushstore.tasks import gather_all
from osd.methods.stubs import drop_loose
from osd.packing.pace import Pace
from osd.packing.tally import Chunk, Led, Tally, packed_chunk
from osd.packing.targets import Target, Targets
from osd.replication.context import Context

_RETRY_SECONDS = 0.1


class Recoder:
    """Whoever calls it holds the PG's turn."""

    def __init__(self, client: Client, context: Context, targets: Callable[[], Targets], pace: Pace) -> None:
        self._client = client
        self._context = context
        self._targets = targets
        self._pace = pace
        self._slow: dict[int, float] = {}

    async def apply(self, led: Led, chunk: Chunk, target: Target, bad: Collection[int] = ()) -> None:
        """`bad` are the indexes of fragments to write again even where they stay."""
        old, copy = chunk.stub, None
        attempt = self._client.environment.random.getrandbits(63) + 1
        if old and old.fragments and not target.data:
            self._check_room(led)
        if old and old.fragments and (old.data, len(old.fragments)) == (target.data, len(target.osds)):
            indexes = [index for index, osd in enumerate(target.osds) if osd != old.osds[index] or index in bad]
            new, written = old, await self._fragments(chunk.name, old, indexes)
        else:
            new, packed = await self._packed(chunk)
            new, written = replace(new, data=target.data, fragments=()), {}
            if target.data:
                written = dict(enumerate(codec.encode(Scheme(target.data, len(target.osds) - target.data), packed)))
            elif old or new.frames:
                copy = memoryview(packed)
        made = {index: Fragment(target.osds[index], attempt, xxh3_64_intdigest(written[index])) for index in written}
        new = replace(new, fragments=tuple([made.get(i) or new.fragments[i] for i in range(len(target.osds))]))

        def is_still_safe() -> bool:
            targets = self._targets()
            osds = [each.osd for each in made.values()]
            usable = sum(osd.inside or osd.id in chunk.group.osds for osd in targets.live(osds)) == len(osds)
            return usable and (not made or _only_adds(targets, chunk, target) or targets.is_safe(chunk.group, target))

        try:
            if made:
                await self._write(chunk.name, attempt, made, written)
            await self._swap(led, chunk, SwapStub(0, attempt, old, new, copy), is_still_safe)
        except CrushstoreError:
            await self._abandon(led, chunk.name, attempt)
            raise
        self._context.counters.update(repacked_chunks=1, fragment_bytes=sum(map(len, written.values())))
        if old and (replaced := [each for each in old.fragments if each not in new.fragments]):
            with contextlib.suppress(CrushstoreError):  # The chunk's chore goes on with it.
                await drop_loose(self._client, chunk.name, {attempt: replaced})

    async def give_up(self, led: Led, chunk: Chunk, is_still_lost: Callable[[], bool]) -> None:
        attempt = self._client.environment.random.getrandbits(63) + 1
        await self._swap(led, chunk, SwapStub(0, attempt, chunk.stub, Stub(chunk.size, lost=True)), is_still_lost)

    def _check_room(self, led: Led) -> None:
        if full := [osd for osd in led.leader.members if not self._context.may_fill(osd)]:
            raise UnavailableError(f"osd.{full[0]} has no room for copies")

    async def _fragments(self, name: str, stub: Stub, indexes: Collection[int]) -> dict[int, Buffer]:
        reading = Reading(self._client, name, stub, self._slow, for_client=False)
        found = await reading.spans(dict.fromkeys(indexes, (0, stub.fragment_bytes)))
        _verify(name, stub, found)
        return found

    async def _packed(self, chunk: Chunk) -> tuple[Stub, Buffer]:
        if (stub := chunk.stub) and stub.fragments:
            found = await self._fragments(chunk.name, stub, range(stub.data))
            return stub, b"".join([found[index] for index in range(stub.data)])[: stub.packed_bytes]
        data = await self._client.call(chunk.name, ReadCopy(stub))
        if stub:
            return stub, data
        frame_bytes = self._context.tuning.frame_bytes
        compressed: tuple[Stub, Buffer] = await self._client.environment.offload(
            lambda: frames.compress(data, frame_bytes)
        )
        return compressed

    async def _write(self, name: str, attempt: int, made: dict[int, Fragment], written: dict[int, Buffer]) -> None:
        await self._client.call(name, BeginPacking(attempt, [each.osd for each in made.values()]))
        busy = await gather_all(
            self._client.ask_osd(each.osd, PutFragment(name, attempt, each.checksum, memoryview(written[index])))
            for index, each in made.items()
        )
        if any(busy):
            self._pace.note_busy_holder()

    async def _swap(self, led: Led, chunk: Chunk, call: SwapStub, holds: Callable[[], bool]) -> None:
        """It commits only under a map by which `holds` was true, so only in this term."""
        while True:
            if led.leader.ended or not holds():
                raise MethodError(OUTDATED, "the map has changed")
            epoch, bits = self._context.epoch, self._context.map.pg_bits
            new, tally = packed_chunk(chunk.name, call.new, bits), led.tally or Tally()
            tally.add(new)  # Before it commits, so that no OSD seems free of fragments while it is not.
            try:
                await self._client.call(chunk.name, replace(call, epoch=epoch))
            except MethodError as error:
                tally.add(new, -1)
                if error.code != OUTDATED or epoch == self._context.epoch:
                    raise
            else:
                tally.add(chunk, -1)
                return

    async def _abandon(self, led: Led, name: str, attempt: int) -> None:
        """Once this is answered, a swap that got no answer has committed or never will, and a count can tell which."""
        while True:
            try:
                await self._client.call(name, TakeLoose(attempt))
                break
            except UnavailableError:
                if led.leader.ended:
                    break
                await asyncio.sleep(_RETRY_SECONDS)
        led.counted_at = None


def _only_adds(targets: Targets, chunk: Chunk, target: Target) -> bool:
    """Healing leaves each live fragment where it is."""
    return target.data == chunk.group.data and all(osd.id in target.osds for osd in targets.live(chunk.group.osds))


def _verify(name: str, stub: Stub, found: dict[int, Buffer]) -> None:
    for index, data in found.items():
        if xxh3_64_intdigest(data) != stub.fragments[index].checksum:
            raise MethodError(DAMAGED, f"fragment {index} of {name} is not the one that its stub names")
