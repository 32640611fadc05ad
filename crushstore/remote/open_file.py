"""An open file through a gateway. The gateway holds the real one, and this holds enough to open it on another."""

import asyncio
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from typing import Any, Literal

from crushstore.errors import CrushstoreError, MethodError, UnavailableError
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.editing.open_file import OpenFile
from crushstore.namespace.editing.pending import Piece
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.file.content import END, Span
from crushstore.namespace.model.file.locks import with_lock
from crushstore.namespace.model.records import Change, Details, Found, Head, Lock
from crushstore.remote import asks
from crushstore.remote.asks import PIECE_BYTES, FileAsk, FileEdit, FileState
from crushstore.remote.journal import Journal
from crushstore.remote.line import Line
from crushstore.remote.stand_in import StandIn
from crushstore.remote.transfers import source_of
from crushstore.remote.wire import Channel, LostError, error_of
from crushstore.tasks import ignore

FILE_JOURNAL_BYTES = 64 << 20
_SEND_BYTES = 1 << 20  # Fewer ride with the next call, which is most often the flush.


class RemoteFile(StandIn, OpenFile):
    def __init__(
        self, line: Line, bucket: str, key: str, found: Found, *, exists: bool = True, writable: bool = True
    ) -> None:
        self._writable = writable
        self._line = line
        self._bucket = bucket
        self._key = key
        self._head = found.head
        self._body = None if found.head.runs else found.body  # The whole file, as of `head`.
        self._exists = exists
        self._size = found.head.size
        self._name: Literal["kept", "unlinked", "orphan"] = "kept"
        self._journal = Journal(line)
        self._dirty_there = False
        self._lost_writes: CrushstoreError | None = None
        self._outside_changes = 0
        self._locks: tuple[Lock, ...] = ()
        self._session = line.new_id()
        self._handle = next(line.handles)
        self._channel: Channel | None = None  # Where the handle is open.
        self._was_sent = False
        self._closed = False
        self._turn = asyncio.Lock()
        if self._body is None:
            line.resumable.add(self)
            ignore(asyncio.ensure_future(self.resume()))

    @property
    def head(self) -> Head:
        return self._head

    @property
    def exists(self) -> bool:
        return self._exists

    @property
    def outside_changes(self) -> int:
        return self._outside_changes

    @property
    def size(self) -> int:
        return self._size

    @property
    def dirty(self) -> bool:
        unflushed = self._name != "orphan" and (bool(self._journal) or not self._exists)
        return unflushed or self._dirty_there or bool(self._lost_writes)

    def require_writable(self) -> None:
        if not self._writable:
            code = Code.READ_ONLY if "@" in self._bucket else Code.ACCESS_DENIED
            raise refusal(code, f"this key may not write {self._bucket}/{self._key}")

    def renamed(self, key: str) -> None:
        self._key = key

    def unlinked(self) -> None:
        if self._name == "kept":
            self._name = "unlinked"

    def orphan(self) -> None:
        self._name = "orphan"

    def close(self) -> None:
        self._closed = True
        self._line.resumable.discard(self)
        self._journal.clear()
        self._detach()

    def discard(self) -> None:
        if self._journal:
            self._drop_writes()

    def _detach(self) -> None:
        if self._channel:
            self._channel.release(self._handle)
            self._channel, self._handle = None, next(self._line.handles)

    def _drop_writes(self, error: CrushstoreError | None = None) -> None:
        """The next call opens the file afresh, and takes the locks along."""
        self._journal.clear()
        self._detach()
        self._size, self._dirty_there = self._head.size, False
        self._outside_changes += 1
        self._lost_writes = error or self._lost_writes

    def _opening(self) -> asks.Opening:
        if not self._journal.whole:
            self._drop_writes(error := UnavailableError("the gateway went away with writes that only it had"))
            raise error
        self._journal.start_over()
        details = None if self._exists else self._head.details
        file_id = self._head.file_id
        return asks.Opening(self._bucket, file_id, self._session, self._locks, details, self._body, self._was_sent)

    def _take(self, state: FileState[Any], opened: bool, sent_all: bool) -> None:
        if head := state.head:
            same = head.etag == self._head.etag
            self._outside_changes += state.changed_outside or (opened and not same)
            self._body = self._body if same else None if head.size else b""
            self._head = head
        else:
            self._outside_changes += state.changed_outside
        self._exists, self._dirty_there, self._writable = state.exists, state.dirty, state.writable
        if sent_all:
            self._size = state.size
        if not state.dirty and self._name != "orphan":
            self._journal.forget_sent(committed=True)

    async def _send[Value](self, channel: Channel, kind: type[FileAsk[Value]], values: tuple[Any, ...]) -> Value | None:
        while True:
            opening = None if channel is self._channel else self._opening()
            edits = self._journal.take_batch()
            last = not self._journal.unsent_bytes
            common = 0, self._handle, opening, self._key, self._name, edits
            ask: FileAsk[Any] = kind(*common, *values) if last else asks.Apply(*common)
            self._channel, self._was_sent = channel, True
            try:
                state = await channel.ask(ask)
            except BaseException:
                # The gateway has not taken the edits, or nobody knows.
                self._detach()
                raise
            self._take(state, opening is not None, last)
            if state.refusal:
                raise error_of(*state.refusal)
            if last:
                return state.value

    async def _ask[Value](self, kind: type[FileAsk[Value]], *values: Any) -> Value | None:
        """It needs the turn."""
        if self._closed:
            raise CrushstoreError("the file is closed")
        commits = kind in (asks.Flush, asks.GiveName, asks.CopyRange)
        return await self._line.attempt(lambda channel: self._send(channel, kind, values), changes=commits)

    async def resume(self) -> None:
        async with self._turn:
            if not (self._closed or (self._channel and self._channel.is_open)):
                await self._ask(asks.Apply)

    async def refresh(self) -> None:
        async with self._turn:
            if self._name != "orphan":
                await self._ask(asks.Refresh)

    async def _read_piece(self, channel: Channel, offset: int, length: int) -> bytes | memoryview:
        async with self._turn:
            if self._body is not None and not self._journal and offset >= 0:
                return self._body[offset : offset + length]
            if channel is not self._channel or self._journal.unsent_bytes:
                await self._ask(asks.Apply)
            answer = (self._channel or channel).ask(asks.ReadFile(0, self._handle, self._key, offset, length))
        return await answer

    async def read(self, offset: int, length: int) -> bytes:
        pieces, end = [], offset + length
        while offset < end:
            wanted = min(end - offset, PIECE_BYTES)
            work = partial(self._read_piece, offset=offset, length=wanted)
            pieces.append(piece := await self._line.attempt(work, changes=False))
            offset = offset + wanted if len(piece) == wanted else end
        return b"".join(pieces)

    async def data_ranges(self, start: int = 0, end: int | None = None) -> list[Span]:
        async with self._turn:
            return await self._ask(asks.DataRanges, start, end) or []

    async def check_room(self, added: int) -> int | None:
        async with self._turn:
            return await self._ask(asks.CheckRoom, added)

    async def _limit_journal(self) -> None:
        journal = self._journal
        if journal.size_bytes > FILE_JOURNAL_BYTES or self._line.journal_room < 0:
            # A mount may store writes at any time. Any other program counts on nothing showing before its flush.
            if self._line.via == "mount" and self._name != "orphan" and not self._lost_writes:
                await self._flush(None)
            else:
                await self._ask(asks.Apply)
                journal.forget_sent(committed=not self._dirty_there and self._name != "orphan")
        elif journal.unsent_bytes > _SEND_BYTES:
            await self._ask(asks.Apply)

    async def write(self, pieces: Iterable[Piece]) -> None:
        async with self._turn:
            for offset, data in pieces:
                view = memoryview(bytes(data))
                if not 0 <= offset <= offset + len(view) < END:
                    raise refusal(Code.INVALID_ARGUMENT, f"a write of {len(view)} bytes cannot start at {offset}")
                for at in range(0, len(view), PIECE_BYTES):
                    self._journal.add(FileEdit(offset + at, view[at : at + PIECE_BYTES]))
                    self._size = max(self._size, offset + len(view))
            await self._limit_journal()

    async def truncate(self, size: int) -> None:
        if not 0 <= size < END:
            raise refusal(Code.INVALID_ARGUMENT, f"a file cannot have {size} bytes")
        async with self._turn:
            self._journal.add(FileEdit(size))
            self._size = size
            await self._limit_journal()

    async def punch(self, offset: int, length: int) -> None:
        if not 0 <= offset < offset + length < END:
            raise refusal(Code.INVALID_ARGUMENT, f"a hole of {length} bytes cannot start at {offset}")
        async with self._turn:
            self._journal.add(FileEdit(offset, None, length))
            await self._ask(asks.Apply)

    async def copy_range(self, source: Reader, start: int, length: int, offset: int) -> int:
        async with self._turn:
            if self._name == "orphan":
                raise refusal(Code.NOT_SUPPORTED, "these bytes cannot be shared")
            await self._flush(None)
            return await self._ask(asks.CopyRange, source_of(source, self._line), start, length, offset) or 0

    async def flush(self, change: Change | None = None) -> Head:
        async with self._turn:
            await self._flush(change)
            return self._head

    async def _flush(self, change: Change | None) -> None:
        if error := self._lost_writes:
            self._lost_writes = None
            raise error
        lost = None
        try:
            while self.dirty or (change and self._name != "orphan"):
                etag = self._head.etag
                try:
                    await self._ask(asks.Flush, change)
                    return
                except LostError as error:
                    lost = error
                if lost.how != "ended" or not await self._settle(etag):
                    raise lost
        except BaseException as error:
            if lost is None:
                raise
            self._drop_writes()
            # A refusal would say that nothing was written.
            raise lost if isinstance(error, MethodError) else error from None

    async def _settle(self, etag: str) -> bool:
        """Find out what became of a flush. Made twice, it could undo what another wrote in between."""
        await self._ask(asks.Apply)
        if self._head.etag == etag:
            return True
        found, ranges, _ = await self._line.call(asks.Open(0, self._bucket, self._key, None, None))
        if (found.head.file_id, found.head.size) != (self._head.file_id, self._size):
            return False
        with closing(RemoteFile(self._line, self._bucket, self._key, found)) as stored:
            for start, end in self._journal.touched(ranges):
                for offset in range(start, min(end, self._size), PIECE_BYTES):
                    length = min(PIECE_BYTES, end - offset)
                    ours = await self._line.call(asks.ReadFile(0, self._handle, self._key, offset, length))
                    if ours != await stored.read(offset, length):
                        return False
        self._drop_writes()
        return True

    async def give_name(self, key: str, details: Details, change: Change | None = None) -> Head:
        async with self._turn:
            await self._ask(asks.GiveName, key, details, change)
            self._key, self._name = key, "kept"
            self._journal.clear()
            return self._head

    async def test_lock(self, lock: Lock) -> Lock | None:
        async with self._turn:
            return await self._ask(asks.UseLock, lock, "test")

    async def lock(self, lock: Lock) -> Lock | None:
        async with self._turn:
            await self._flush(None)
            if not (blocker := await self._ask(asks.UseLock, lock, "lock")):
                self._locks = with_lock(self._locks, lock, release=False)
                self._line.resumable.add(self)
            return blocker

    async def unlock(self, lock: Lock) -> None:
        """The flush is a call of its own: were both asked again, the second flush would find its lock gone."""
        async with self._turn:
            left = with_lock(self._locks, lock, release=True)
            if left == self._locks:
                return
            try:
                await self._flush(None)
            except BaseException:
                self._drop_writes()
                raise
            finally:
                try:
                    await self._ask(asks.UseLock, lock, "unlock")
                finally:
                    self._locks = left
