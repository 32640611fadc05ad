"""Reads a coded chunk straight from its fragments, and around those that are missing, slow or damaged."""

import asyncio
from collections.abc import Collection

from crushstore.client import Client
from crushstore.errors import DAMAGED, MethodError, UnavailableError
from crushstore.packing import codec, frames
from crushstore.packing.calls import NO_FRAGMENT, ReadFragment
from crushstore.packing.frames import Buffer
from crushstore.packing.schemes import Scheme
from crushstore.packing.stubs import CAUCHY, Stub
from crushstore.tasks import ignore

_CLIENT_PATIENCE_SECONDS = 0.5
_BACKGROUND_PATIENCE_SECONDS = 3.0
_SHUNNED_SECONDS = 5.0
_CALL_SECONDS = 15.0
_BLOCK_BYTES = 64 << 10  # An OSD checks this much at a time, so damage spoils no more.
_THREAD_BYTES = 1 << 20

type Span = tuple[int, int]


def scheme_of(stub: Stub) -> Scheme:
    return Scheme(stub.data, len(stub.fragments) - stub.data)


class Reading:
    """One attempt to read from one stub. `slow` has, for OSDs that were late, until when to prefer others.

    It raises `DAMAGED` if too many fragments are bad for certain, and `UnavailableError` if some did not answer.
    """

    def __init__(self, client: Client, name: str, stub: Stub, slow: dict[int, float], *, for_client: bool) -> None:
        if stub.codec != CAUCHY:
            raise MethodError(DAMAGED, f"{name} has codec {stub.codec}, which this release cannot read")
        self.failures: dict[int, str] = {}  # By index: the code of its refusal, or "" if it did not answer.
        self._client = client
        self._name = name
        self._stub = stub
        self._slow = slow
        self._for_client = for_client
        self._patience_seconds = _CLIENT_PATIENCE_SECONDS if for_client else _BACKGROUND_PATIENCE_SECONDS

    async def chunk(self, start: int, end: int) -> list[Buffer]:
        """A range of the chunk as it was written, in pieces."""
        stub = self._stub
        pieces = await self.packed(*frames.packed_range(stub, start, end))
        if not stub.frames:
            return pieces

        def expand() -> list[Buffer]:
            return [frames.expand(stub, pieces[0] if len(pieces) == 1 else b"".join(pieces), start, end)]

        return expand() if end - start < _THREAD_BYTES else list(await self._client.environment.offload(expand))

    async def packed(self, start: int, end: int) -> list[Buffer]:
        size = self._stub.fragment_bytes
        # With its padding, the last fragment can serve in a rebuild too.
        padded = size * self._stub.data if end == self._stub.packed_bytes else end
        indexes = range(start // size, -(-end // size))
        spans = {index: (max(start - index * size, 0), min(padded - index * size, size)) for index in indexes}
        found = await self.spans(spans)
        return [memoryview(found[index])[: end - index * size - spans[index][0]] for index in indexes]

    async def spans(self, spans: dict[int, Span]) -> dict[int, Buffer]:
        """A range of each of some fragments, by index."""
        asked = {index: self._ask(index, *span) for index, span in spans.items() if not self._is_shunned(index)}
        found: dict[int, Buffer] = {}
        try:
            if asked:
                await asyncio.wait(asked.values(), timeout=self._patience_seconds)
            self._collect(asked, found, late=True)
        finally:
            _cancel(asked)
        if missing := [index for index in spans if index not in found]:
            start, end = min(spans[index][0] for index in missing), max(spans[index][1] for index in missing)
            known: dict[int, Buffer] = {
                index: memoryview(data)[start - spans[index][0] : end - spans[index][0]]
                for index, data in found.items()
                if spans[index][0] <= start and end <= spans[index][1]
            }
            for index, data in (await self._rebuild(start, end, known, missing)).items():
                found[index] = memoryview(data)[spans[index][0] - start : spans[index][1] - start]
        return found

    def _is_shunned(self, index: int) -> bool:
        osd = self._client.map.osds.get(self._stub.fragments[index].osd)
        return osd is None or not osd.up or self._slow.get(osd.id, 0) > self._client.environment.monotonic()

    def _ask(self, index: int, start: int, end: int) -> asyncio.Future[memoryview]:
        fragment = self._stub.fragments[index]
        call = ReadFragment(self._name, fragment.attempt, start, end, self._for_client)
        ignore(future := self._client.ask_osd(fragment.osd, call, seconds=_CALL_SECONDS))
        return future

    def _collect(self, asked: dict[int, asyncio.Future[memoryview]], found: dict[int, Buffer], late: bool) -> None:
        for index, future in list(asked.items()):
            osd = self._stub.fragments[index].osd
            if not future.done():
                if late:
                    self._slow[osd] = self._client.environment.monotonic() + _SHUNNED_SECONDS
                continue
            del asked[index]
            if (error := future.exception()) is None:
                found[index] = future.result()
            elif isinstance(error, MethodError):
                self.failures[index] = error.code
            else:
                removed = osd not in self._client.map.osds and osd < self._client.map.next_osd
                self.failures[index] = NO_FRAGMENT if removed else ""

    async def _gather(self, start: int, end: int, known: dict[int, Buffer]) -> None:
        """Add to `known` until it is enough, or every fragment was tried. A late answer still counts."""
        needed = self._stub.data
        untried = [index for index in range(len(self._stub.fragments)) if index not in known | self.failures]
        untried.sort(key=self._is_shunned)
        asked: dict[int, asyncio.Future[memoryview]] = {}
        extra = 0
        try:
            while len(known) < needed and (untried or asked):
                while untried and len(known) + len(asked) < needed + extra:
                    index = untried.pop(0)
                    asked[index] = self._ask(index, start, end)
                timeout = self._patience_seconds if untried else None
                done, _ = await asyncio.wait(asked.values(), timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
                self._collect(asked, known, late=not done)
                extra += 0 if done else len(asked)
        finally:
            _cancel(asked)

    async def _rebuild(
        self, start: int, end: int, known: dict[int, Buffer], wanted: Collection[int]
    ) -> dict[int, Buffer]:
        await self._gather(start, end, known)
        scheme = scheme_of(self._stub)
        if len(known) >= scheme.data:
            return codec.rebuild(scheme, known, wanted)
        first, last = start // _BLOCK_BYTES, (end - 1) // _BLOCK_BYTES
        if first == last or DAMAGED not in self.failures.values():
            raise self._unreadable(scheme)
        # More than M fragments may be damaged, each in another place.
        middle, halves = (first + last + 1) // 2 * _BLOCK_BYTES, []
        for low, high in ((start, middle), (middle, end)):
            self.failures = {index: code for index, code in self.failures.items() if code != DAMAGED}
            part: dict[int, Buffer] = {i: memoryview(data)[low - start : high - start] for i, data in known.items()}
            halves.append(await self._rebuild(low, high, part, wanted))
        return {index: b"".join([half[index] for half in halves]) for index in wanted}

    def _unreadable(self, scheme: Scheme) -> MethodError | UnavailableError:
        def names(indexes: Collection[int]) -> str:
            return ", ".join(f"osd.{self._stub.fragments[index].osd}" for index in sorted(indexes))

        what = f"{self._name} needs {scheme.data} of its {scheme.width} fragments"
        bad = [index for index, code in self.failures.items() if code in (DAMAGED, NO_FRAGMENT)]
        if len(bad) > scheme.parity:
            return MethodError(DAMAGED, f"{what}, and those on {names(bad)} are damaged. See: crushstore scrub")
        return UnavailableError(f"{what}, and those on {names(self.failures)} cannot be read. See: crushstore status")


def _cancel(asked: dict[int, asyncio.Future[memoryview]]) -> None:
    for future in asked.values():
        future.cancel()
