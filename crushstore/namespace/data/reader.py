"""Reads one version of a file, whatever happens to its name meanwhile."""

import asyncio
import io
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Iterator
from contextlib import aclosing
from itertools import pairwise

from crushstore.namespace.calls.chunks import ReadChunk
from crushstore.namespace.data.chunks import coded_among, read_chunk
from crushstore.namespace.data.sealing import is_clear, read_sealed
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.file.content import Content, Span, chunk_pieces, clip
from crushstore.namespace.model.names import shared_key
from crushstore.namespace.model.objects import chunk_name
from crushstore.namespace.model.records import BlockLocation, Found, Run
from crushstore.namespace.routing.route import Route
from crushstore.namespace.routing.session import Session
from crushstore.tasks import ignore

_HOLE_BYTES = 1 << 20
_MAX_READS = 64

_Fetch = tuple[Run, int, int, int]  # With the index of a chunk, an offset in it and a length.


def _uncovered(body: bytes, start: int, end: int) -> Iterator[bytes]:
    if start < min(end, len(body)):
        yield body[start:end]
    for offset in range(max(start, len(body)), end, _HOLE_BYTES):
        yield bytes(min(_HOLE_BYTES, end - offset))


def _plan(content: Content, start: int, end: int) -> Iterator[bytes | _Fetch]:
    body = content.body
    for run in content.runs.touching(start, end):
        if run.layout:
            raise refusal(Code.NOT_SUPPORTED, f"the file has layout {run.layout}, which this release cannot read")
        yield from _uncovered(body, start, run.offset)
        for _, index, inside, length in chunk_pieces(clip(run, start, end)):
            yield run, index, inside, length
        start = run.end
    yield from _uncovered(body, start, end)


def _fetch(session: Session, run: Run, index: int, inside: int, length: int) -> Awaitable[list[bytes | memoryview]]:
    if run.seal:
        return read_sealed(session, run, run.seal, index, inside, length)
    return read_chunk(session.client, chunk_name(run.blob, index), ReadChunk(inside, length))


async def stream(session: Session, content: Content, start: int, end: int | None) -> AsyncGenerator[bytes | memoryview]:
    """Yield the bytes in order. It reads ahead only while the session has room, so slow readers cost little."""
    if start < 0:
        raise refusal(Code.INVALID_ARGUMENT, f"a read cannot start at {start}")
    end = content.size if end is None else min(end, content.size)
    if start >= end:
        return
    tuning = session.tuning
    plan = _plan(content, start, end)
    ahead: deque[tuple[bytes | asyncio.Future[list[bytes | memoryview]], int]] = deque()
    ahead_bytes = 0
    try:
        while True:
            while not ahead or (
                ahead_bytes < tuning.parallel_chunks * tuning.chunk_bytes
                and len(ahead) < _MAX_READS
                and session.read_ahead_bytes > 0
            ):
                step = next(plan, None)
                if step is None:
                    break
                if isinstance(step, bytes):
                    ahead.append((step, len(step)))
                else:
                    future = asyncio.ensure_future(_fetch(session, *step))
                    ignore(future)
                    ahead.append((future, step[3]))
                ahead_bytes += ahead[-1][1]
                session.read_ahead_bytes -= ahead[-1][1]
            if not ahead:
                return
            piece, length = ahead.popleft()
            ahead_bytes -= length
            session.read_ahead_bytes += length
            for part in [piece] if isinstance(piece, bytes) else await piece:
                yield part
    finally:
        session.read_ahead_bytes += ahead_bytes
        for piece, _ in ahead:
            if not isinstance(piece, bytes):
                piece.cancel()


async def read(session: Session, content: Content, start: int, end: int | None) -> bytes:
    whole = io.BytesIO()  # It hands its memory over, where a join would need the file's size twice.
    async with aclosing(stream(session, content, start, end)) as pieces:
        async for piece in pieces:
            whole.write(piece)
    return whole.getvalue()


class Reader:
    """Its chunks are held for as long as it is referred to, or until `close`."""

    __slots__ = ("_content", "_found", "_hold", "_key", "_route", "data", "head")

    def __init__(self, route: Route, key: bytes, found: Found) -> None:
        head = self.head = found.head
        chunked = head.runs or head.pages
        # The whole file, if it came with its head.
        self.data = found.body if not chunked and len(found.body) == head.size and is_clear(found) else None
        self._route = route
        self._found = found
        self._key = key
        self._content: Content | None = None
        self._hold = route.session.holds.take(head.file_id, head.revision) if chunked else None

    def close(self) -> None:
        self._hold = None

    @property
    def content(self) -> Content:
        self._content = self._content or Content.of(self._found)
        return self._content

    async def stream(self, start: int = 0, end: int | None = None) -> AsyncGenerator[bytes | memoryview]:
        """Yield the bytes from `start` up to `end`, or up to the file's end if that comes first."""
        if not is_clear(self._found):
            raise refusal(Code.ENCRYPTED, "the file's body has not been decrypted")
        async with aclosing(stream(self._route.session, self.content, start, end)) as pieces:
            async for piece in pieces:
                yield piece

    async def read(self, start: int = 0, end: int | None = None) -> bytes:
        if self.data is not None and start >= 0 and (end is None or end >= 0):
            return self.data[start:end]
        return await read(self._route.session, self.content, start, end)

    def data_ranges(self, start: int = 0, end: int | None = None) -> list[Span]:
        """The start and the end of each part that is not a hole, in order. It costs no call."""
        return self.content.data_ranges(start, end)

    def _pieces(self, start: int, end: int) -> Iterator[tuple[int, int, str, int | None]]:
        """As `blocks`, for a range, and with the offset in the object if that is a chunk."""
        shard = self._route.shard_of(shared_key(self.head.file_id) if self.head.links else self._key)
        for run in self.content.runs.touching(start, end) if start < end else ():
            if start < run.offset:
                yield start, run.offset - start, shard, None
            for offset, index, inside, length in chunk_pieces(clip(run, start, end)):
                yield offset, length, chunk_name(run.blob, index), inside
            start = run.end
        if start < end:
            yield start, end - start, shard, None

    def blocks(self) -> Iterator[tuple[int, int, str]]:
        """Yield the offset, the length and the object of each piece of the file. The shard stands for holes too."""
        return (piece[:3] for piece in self._pieces(0, self.head.size))

    def _location(self, offset: int, length: int, osds: tuple[int, ...]) -> BlockLocation:
        known = self._route.client.map.osds
        return BlockLocation(
            offset, length, osds, tuple(dict.fromkeys(known[osd].host for osd in osds if osd in known))
        )

    def block_locations(self) -> list[BlockLocation]:
        """Where the file's copies are, from the map alone. Any serves a chunk, and the primary a small file."""
        members = self._route.client.members
        return [self._location(offset, length, members(name)) for offset, length, name in self.blocks()]

    async def locations(self, start: int = 0, end: int | None = None) -> list[BlockLocation]:
        """Where the bytes of a range are. It asks each chunk, and gives a coded one as a block for each fragment."""
        client = self._route.client
        pieces = list(self._pieces(start, self.head.size if end is None else min(end, self.head.size)))
        coded = await coded_among(client, [name for _, _, name, inside in pieces if inside is not None])
        locations = []
        for offset, length, name, inside in pieces:
            if inside is None or (stub := coded.get(name)) is None:
                locations.append(self._location(offset, length, client.members(name)))
                continue
            cuts = [min(max(stub.offset_of(index) - inside, 0), length) for index in range(stub.data + 1)]
            for (first, past), osd in zip(pairwise(cuts), stub.osds, strict=False):
                if first < past:
                    locations.append(self._location(offset + first, past - first, (osd,)))
        return locations
