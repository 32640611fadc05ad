"""Reads a range of one chunk, whatever form it has by now."""

import asyncio
from collections import OrderedDict
from collections.abc import Iterable
from itertools import batched
from weakref import WeakKeyDictionary

from crushstore.client import DEADLINE_SECONDS, Client
from crushstore.errors import MethodError, UnavailableError
from crushstore.namespace.calls.chunks import ReadChunk
from crushstore.packing.stubs import GetStub, Stub
from crushstore.placement.features import Feature
from crushstore.tasks import gather_all

_KEPT_STUBS = 4096
_ASKED_AT_ONCE = 256
_LAST_RETRY_SECONDS = 0.5

# For each client: the stubs of the coded chunks that it read last, and the OSDs that it found slow.
_stubs: WeakKeyDictionary[Client, OrderedDict[str, Stub]] = WeakKeyDictionary()
_slow_osds: WeakKeyDictionary[Client, dict[int, float]] = WeakKeyDictionary()


async def read_chunk(client: Client, name: str, call: ReadChunk) -> list[bytes | memoryview]:
    """A stub that is out of date names fragments that are gone or still right, so one is kept until it fails."""
    stubs = _stubs.setdefault(client, OrderedDict())
    stub, began = stubs.get(name), client.environment.monotonic()
    while True:
        if stub is None:
            if not isinstance(answer := await client.call(name, call), Stub):
                return [answer]
            stub = answer
        from crushstore.packing.reading import Reading  # Only what meets a coded chunk pays for the import.

        reading = Reading(client, name, stub, _slow_osds.setdefault(client, {}), for_client=True)
        try:
            pieces = await reading.chunk(call.offset, call.offset + call.length)
        except (MethodError, UnavailableError) as error:
            stubs.pop(name, None)
            fresh = await client.call(name, GetStub())
            waited = client.environment.monotonic() - began
            if fresh == stub:
                if isinstance(error, MethodError) or waited > DEADLINE_SECONDS:
                    raise
                await asyncio.sleep(min(waited + 0.01, _LAST_RETRY_SECONDS))
            elif waited > 2 * DEADLINE_SECONDS:
                raise UnavailableError(f"{name} keeps moving. See: crushstore status") from error
            stub = fresh if fresh and fresh.fragments else None
        else:
            stubs.pop(name, None)
            if not any(reading.failures.values()):
                stubs[name] = stub
                if len(stubs) > _KEPT_STUBS:
                    stubs.popitem(last=False)
            return pieces


async def coded_among(client: Client, names: Iterable[str]) -> dict[str, Stub]:
    """The stubs of those of these chunks that are coded. One whose PG does not serve is not waited for."""

    def can_answer(name: str) -> bool:
        return sum(client.map.osds[osd].up for osd in client.members(name)) >= client.map.settings.min_copies

    coded: dict[str, Stub] = {}
    if Feature.PACKING in client.map.features:
        for batch in batched(filter(can_answer, dict.fromkeys(names)), _ASKED_AT_ONCE, strict=False):
            stubs = await gather_all(client.call(name, GetStub()) for name in batch)
            coded |= {name: stub for name, stub in zip(batch, stubs, strict=True) if stub and stub.fragments}
    return coded
