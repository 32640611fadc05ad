"""Reads a range of one chunk, whatever form it has by now."""

import asyncio
from collections import OrderedDict
from weakref import WeakKeyDictionary

from crushstore.client import DEADLINE_SECONDS, Client
from crushstore.errors import MethodError, UnavailableError
from crushstore.namespace.calls.chunks import ReadChunk
from crushstore.packing.stubs import GetStub, Stub

_KEPT_STUBS = 4096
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
