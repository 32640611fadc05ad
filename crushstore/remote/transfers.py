"""Whole files and parts on their way through a gateway."""

import asyncio
import io
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing

from crushstore.errors import CrushstoreError
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.data.uploads import Uploads
from crushstore.namespace.data.writer import PartWriter, Stream, Writer
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.file.content import Span
from crushstore.namespace.model.records import (
    Condition,
    Details,
    Found,
    Part,
    PartListing,
    Upload,
    UploadListing,
    Written,
)
from crushstore.remote import asks
from crushstore.remote.asks import PIECE_BYTES, Ask
from crushstore.remote.line import Line
from crushstore.remote.stand_in import StandIn, only_on_hosts
from crushstore.remote.wire import Channel, LostError
from crushstore.tasks import ignore

_IN_FLIGHT = 3

type Put = Callable[[memoryview, Details | None, Condition | None], Awaitable[Written]]


def _release(line: Line, handle: int) -> None:
    if line.channel:
        line.channel.release(handle)


def refuse_etag(etag: str | None) -> None:
    if etag is not None:
        raise only_on_hosts("choosing an ETag")


class RemoteReader(StandIn, Reader):
    def __init__(self, line: Line, source: asks.Source, found: Found, ranges: list[Span]) -> None:
        self.head = found.head
        self.data = None if found.head.runs else found.body
        self.source = source
        self.line = line
        self._ranges = ranges
        if self.data is None:
            weakref.finalize(self, _release, line, source.handle).atexit = False

    def close(self) -> None:
        _release(self.line, self.source.handle)

    async def stream(self, start: int = 0, end: int | None = None) -> AsyncGenerator[bytes | memoryview]:
        if start < 0:
            raise refusal(Code.INVALID_ARGUMENT, f"a read cannot start at {start}")
        end = self.head.size if end is None else min(end, self.head.size)
        if self.data is not None and start < end:
            yield self.data[start:end]
            return
        ahead: deque[asyncio.Future[memoryview]] = deque()
        try:
            while start < end or ahead:
                while start < end and len(ahead) < _IN_FLIGHT:
                    stop = min(end, start - start % PIECE_BYTES + PIECE_BYTES)
                    ahead.append(asyncio.ensure_future(self.line.call(asks.Read(0, self.source, start, stop))))
                    ignore(ahead[-1])
                    start = stop
                yield await ahead.popleft()
        finally:
            for piece in ahead:
                piece.cancel()

    async def read(self, start: int = 0, end: int | None = None) -> bytes:
        whole = io.BytesIO()
        async with aclosing(self.stream(start, end)) as pieces:
            async for piece in pieces:
                whole.write(piece)
        return whole.getvalue()

    def data_ranges(self, start: int = 0, end: int | None = None) -> list[Span]:
        clipped = ((max(start, low), high if end is None else min(end, high)) for low, high in self._ranges)
        return [(low, high) for low, high in clipped if low < high]


def source_of(reader: Reader, line: Line) -> asks.Source:
    if not isinstance(reader, RemoteReader) or reader.line is not line:
        raise refusal(Code.INVALID_ARGUMENT, "a copy's source must come from the same connection")
    return reader.source


class _RemoteStream(StandIn, Stream):
    """It keeps no copy of what it has sent, so it fails if its gateway goes."""

    def __init__(self, line: Line, begin: asks.BeginWrite) -> None:
        self.size = 0
        self.chunk_bytes = PIECE_BYTES
        self._line = line
        self._begin = begin
        self._channel: Channel | None = None
        self._buffer = bytearray()
        self._sent: deque[asyncio.Future[None]] = deque()
        self._open = True

    def close(self) -> None:
        self._open, self._buffer = False, bytearray()
        if channel := self._channel:
            self._channel = None
            channel.release(self._begin.handle)

    async def _begun(self, channel: Channel) -> Channel:
        await channel.ask(self._begin)
        return channel

    async def _send_piece(self, data: memoryview, in_flight: int) -> Channel:
        try:
            channel = self._channel = self._channel or await self._line.attempt(self._begun, changes=False)
            self._sent.append(channel.ask(asks.Write(0, self._begin.handle, data)))
            ignore(self._sent[-1])
            self._buffer = bytearray()
            while len(self._sent) > in_flight:
                await self._sent.popleft()
        except BaseException as error:
            self.close()
            if isinstance(error, LostError):
                raise CrushstoreError("the gateway went away during the upload, and nothing was stored") from None
            raise
        return channel

    async def write(self, data: bytes | bytearray | memoryview) -> None:
        self._require_open()
        view = memoryview(data).cast("B")
        self.size += len(view)
        while len(self._buffer) + len(view) >= PIECE_BYTES:
            room = PIECE_BYTES - len(self._buffer)
            await self._send_piece(memoryview(self._buffer + view[:room]) if self._buffer else view[:room], _IN_FLIGHT)
            view = view[room:]
        self._buffer += view

    async def _commit[Result](self, commit: Ask[Result]) -> Result:
        self._require_open()
        try:
            return await (await self._send_piece(memoryview(self._buffer), 0)).ask(commit)
        finally:
            self.close()


class RemoteWriter(_RemoteStream, Writer):
    def __init__(self, line: Line, begin: asks.BeginWrite, put: Put) -> None:
        super().__init__(line, begin)
        self._put = put

    async def commit(
        self, details: Details | None = None, *, condition: Condition | None = None, etag: str | None = None
    ) -> Written:
        refuse_etag(etag)
        if self.size != len(self._buffer):
            return await self._commit(asks.CommitFile(0, self._begin.handle, details, condition))
        self._require_open()
        data = memoryview(self._buffer)
        self.close()
        return await self._put(data, details or self._begin.details, condition)


class RemotePartWriter(_RemoteStream, PartWriter):
    async def commit(self, attributes: dict[str, bytes] | None = None, *, etag: str | None = None) -> Part:
        refuse_etag(etag)
        if attributes:
            raise only_on_hosts("setting a part's attributes")
        return await self._commit(asks.CommitPart(0, self._begin.handle))


class RemoteUploads(StandIn, Uploads):
    def __init__(self, line: Line, bucket: str) -> None:
        self._line = line
        self._bucket = bucket

    async def create(self, key: str, details: Details | None = None) -> Upload:
        return await self._line.call(asks.CreateUpload(0, self._bucket, key, details))

    def part_writer(
        self,
        key: str,
        upload_id: str,
        number: int,
        *,
        size_hint: int = 0,
        md5: bool = True,
        details: Details | None = None,
    ) -> PartWriter:
        """The gateway finds the upload's `details` by itself."""
        handle = next(self._line.handles)
        return RemotePartWriter(
            self._line, asks.BeginWrite(0, self._bucket, key, handle, None, size_hint, (upload_id, number))
        )

    async def copy_part(
        self,
        reader: Reader,
        key: str,
        upload_id: str,
        number: int,
        start: int = 0,
        end: int | None = None,
        attributes: dict[str, bytes] | None = None,
    ) -> Part:
        if attributes:
            raise only_on_hosts("setting a part's attributes")
        source, end = source_of(reader, self._line), reader.head.size if end is None else end
        return await self._line.call(asks.CopyPart(0, self._bucket, key, source, (upload_id, number), start, end))

    async def parts(self, key: str, upload_id: str, *, after: int = 0, limit: int = 1000) -> PartListing:
        return await self._line.call(asks.ListParts(0, self._bucket, key, upload_id, after, limit))

    async def complete(
        self,
        key: str,
        upload_id: str,
        parts: Sequence[tuple[int, str]],
        *,
        details: Details | None = None,
        condition: Condition | None = None,
        min_part_bytes: int = 5 << 20,
    ) -> Written:
        if details is not None or min_part_bytes != 5 << 20:
            raise only_on_hosts("completing an upload with other details or smaller parts")
        return await self._line.call(asks.CompleteUpload(0, self._bucket, key, upload_id, [*parts], condition))

    async def abort(self, key: str, upload_id: str) -> None:
        await self._line.call(asks.AbortUpload(0, self._bucket, key, upload_id))

    async def list(
        self,
        prefix: str = "",
        *,
        delimiter: str = "",
        after: str = "",
        after_upload: str | None = None,
        limit: int = 1000,
    ) -> UploadListing:
        return await self._line.call(asks.ListUploads(0, self._bucket, prefix, delimiter, after, limit, after_upload))
