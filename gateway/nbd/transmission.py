"""One connection's requests, many at a time, answered in the order in which they end."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from crushstore.block import Disk
from crushstore.errors import FULL, CrushstoreError, MethodError
from gateway.nbd import protocol as nbd
from gateway.nbd.handshake import Terms

# A connection is not read while it has this much in flight.
_WINDOW_BYTES = 32 << 20
_REQUEST_BYTES = 64 << 10  # What a request counts for besides its data.
_WIDE_REQUEST_BYTES = 2 << 20  # The same for one that may go to every stripe.
_ZEROS_BYTES = 8 << 20
_MOST_DESCRIPTORS = 1 << 16

_FLAGS = {
    nbd.CMD_READ: nbd.CMD_FLAG_FUA | nbd.CMD_FLAG_DF,
    nbd.CMD_WRITE: nbd.CMD_FLAG_FUA,
    nbd.CMD_FLUSH: nbd.CMD_FLAG_FUA,
    nbd.CMD_TRIM: nbd.CMD_FLAG_FUA,
    nbd.CMD_WRITE_ZEROES: nbd.CMD_FLAG_FUA | nbd.CMD_FLAG_NO_HOLE | nbd.CMD_FLAG_FAST_ZERO,
    nbd.CMD_BLOCK_STATUS: nbd.CMD_FLAG_FUA | nbd.CMD_FLAG_REQ_ONE,
}
_WRITES = (nbd.CMD_WRITE, nbd.CMD_WRITE_ZEROES)
_CHANGES = (*_WRITES, nbd.CMD_TRIM)
_HEADER_BYTES = nbd.REQUEST.size

Buffer = bytes | memoryview

log = logging.getLogger(__name__)


class Transmission(asyncio.Protocol):
    """A change is answered once it is on every copy. So FUA asks for nothing more, and neither does a flush."""

    def __init__(self, disk: Disk, terms: Terms, transport: asyncio.Transport, on_change: Callable[[], None]) -> None:
        self._disk = disk
        self._terms = terms
        self._transport = transport
        self._on_change = on_change  # Called when the connection is lost, and when it is then finished.
        self._loop = asyncio.get_running_loop()
        self._unread: list[Buffer] = []
        self._missing_bytes = 0  # Until the next request is whole.
        self._skipping_bytes = 0
        self._flying_bytes = 0
        self._replies: list[Buffer] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._client_is_slow = False
        self._paused = False
        self._ended = False  # No more requests are taken.
        self._admitted = False
        self.lost = False

    @property
    def finished(self) -> bool:
        return self.lost and not self._flying_bytes

    def admit(self) -> None:
        """Begin to serve requests."""
        if not self._admitted:
            self._admitted = True
            self._loop.call_soon(self._flush)

    def stop(self) -> None:
        """Take no more requests, and close once the others are answered.

        QEMU sends again what a closed connection left unanswered, but gives its guest any error, ESHUTDOWN too.
        """
        self._ended, self._unread, self._skipping_bytes = True, [], 0
        self._flush()

    def abort(self) -> None:
        self._transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended = self.lost = True
        self._on_change()

    def pause_writing(self) -> None:
        self._client_is_slow = True

    def resume_writing(self) -> None:
        self._client_is_slow = False
        self._loop.call_soon(self._flush)

    def data_received(self, data: bytes) -> None:
        if not self._ended:
            self._unread.append(data)
            self._missing_bytes -= len(data)
            if self._missing_bytes <= 0 and not self._paused:
                self._parse()

    def _parse(self) -> None:
        unread = self._unread
        data = memoryview(unread[0] if len(unread) == 1 else b"".join(unread))
        at, end, missing = self._skipping_bytes, len(data), 0
        while end - at >= _HEADER_BYTES:
            if self._flying_bytes >= _WINDOW_BYTES or self._client_is_slow or not self._admitted:
                self._paused = True
                self._transport.pause_reading()
                break
            magic, flags, command, cookie, offset, length = nbd.REQUEST.unpack_from(data, at)
            if magic != nbd.REQUEST_MAGIC or command == nbd.CMD_DISC:
                if magic != nbd.REQUEST_MAGIC:
                    log.warning("closing a connection that sent something other than an NBD request")
                self.stop()
                return
            start = past = at + _HEADER_BYTES
            if command == nbd.CMD_WRITE:
                past += length
                if past > end and length <= nbd.MAX_PAYLOAD_BYTES:
                    missing = past - end
                    break
            at = past
            if refusal := self._refusal(flags, command, offset, length):
                self._send_error(cookie, *refusal)
            elif command == nbd.CMD_READ:
                self._flying_bytes += length + _REQUEST_BYTES
                self._disk.start_read(offset, length, partial(self._read, cookie, offset, length))
            elif command == nbd.CMD_WRITE:
                self._flying_bytes += length + _REQUEST_BYTES
                self._disk.start_write(offset, data[start:past], partial(self._done, cookie, length + _REQUEST_BYTES))
            else:
                self._start_other(flags, command, cookie, offset, length)
        self._unread = [data[at:]] if at < end else []
        self._skipping_bytes = at - end if at > end else 0
        self._missing_bytes = missing

    def _refusal(self, flags: int, command: int, offset: int, length: int) -> tuple[int, str] | None:
        if (allowed := _FLAGS.get(command)) is None:
            return nbd.EINVAL, f"this server has no command {command}"
        if flags and (flags & ~allowed or (flags & nbd.CMD_FLAG_DF and not self._terms.structured)):
            return nbd.EINVAL, f"command {command} cannot have the flags {flags:#x}"
        if self._disk.read_only and command in _CHANGES:
            return nbd.EPERM, "the export is read-only"
        if offset + length > self._terms.size and command != nbd.CMD_FLUSH:
            return nbd.ENOSPC if command in _WRITES else nbd.EINVAL, f"the export ends at byte {self._terms.size}"
        if length > nbd.MAX_PAYLOAD_BYTES and command in (nbd.CMD_READ, nbd.CMD_WRITE):
            error = nbd.EOVERFLOW if command == nbd.CMD_READ and self._terms.structured else nbd.EINVAL
            return error, f"a read or a write may have {nbd.MAX_PAYLOAD_BYTES} bytes"
        return None

    def _start_other(self, flags: int, command: int, cookie: int, offset: int, length: int) -> None:
        if command == nbd.CMD_FLUSH:
            self._done(cookie, 0, None, self._disk.failure)
        elif command == nbd.CMD_BLOCK_STATUS:
            if self._terms.allocation and length:
                limit = 1 if flags & nbd.CMD_FLAG_REQ_ONE else _MOST_DESCRIPTORS
                self._spawn(cookie, _WIDE_REQUEST_BYTES, self._block_status(cookie, offset, length, limit))
            else:
                self._send_error(cookie, nbd.EINVAL, "block status needs a length, and the context base:allocation")
        elif not flags & nbd.CMD_FLAG_NO_HOLE:
            weight = min(length, _WIDE_REQUEST_BYTES) + _REQUEST_BYTES
            self._flying_bytes += weight
            self._disk.start_zero(offset, length, partial(self._done, cookie, weight))
        elif flags & nbd.CMD_FLAG_FAST_ZERO:
            self._send_error(cookie, nbd.ENOTSUP, "zeros that leave no hole take as long as any write")
        else:
            self._spawn(cookie, min(length, _ZEROS_BYTES) + _REQUEST_BYTES, self._write_zeros(cookie, offset, length))

    def _spawn(self, cookie: int, weight: int, work: Coroutine[Any, Any, bytes]) -> None:
        async def answer() -> None:
            try:
                self._send(await work)
            except Exception as error:
                self._send_failure(cookie, error)
            self._flying_bytes -= weight

        self._flying_bytes += weight
        task = self._loop.create_task(answer())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _write_zeros(self, cookie: int, offset: int, length: int) -> bytes:
        for at in range(offset, offset + length, _ZEROS_BYTES):
            if self.lost:
                break
            await self._disk.write(at, bytes(min(_ZEROS_BYTES, offset + length - at)))
        return nbd.SIMPLE_REPLY.pack(nbd.SIMPLE_REPLY_MAGIC, 0, cookie)

    async def _block_status(self, cookie: int, offset: int, length: int, limit: int) -> bytes:
        runs = await self._disk.runs(offset, length, limit)
        hole = nbd.STATE_HOLE | nbd.STATE_ZERO
        descriptors = b"".join(nbd.DESCRIPTOR.pack(size, 0 if is_data else hole) for size, is_data in runs)
        return _last_chunk(nbd.REPLY_TYPE_BLOCK_STATUS, cookie, nbd.ALLOCATION_CONTEXT_ID.to_bytes(4) + descriptors)

    def _read(self, cookie: int, offset: int, length: int, parts: list[Buffer], error: Exception | None) -> None:
        self._flying_bytes -= length + _REQUEST_BYTES
        if error is not None:
            self._send_failure(cookie, error)
            return
        if not self._terms.structured:
            self._send(nbd.SIMPLE_REPLY.pack(nbd.SIMPLE_REPLY_MAGIC, 0, cookie))
        elif length:
            magic, kind = nbd.STRUCTURED_REPLY_MAGIC, nbd.REPLY_TYPE_OFFSET_DATA
            self._send(nbd.DATA_CHUNK.pack(magic, nbd.REPLY_FLAG_DONE, kind, cookie, length + 8, offset))
        else:
            self._send(_last_chunk(nbd.REPLY_TYPE_NONE, cookie, b""))
        self._replies += parts

    def _done(self, cookie: int, weight: int, result: None, error: Exception | None) -> None:
        self._flying_bytes -= weight
        if error is None:
            self._send(nbd.SIMPLE_REPLY.pack(nbd.SIMPLE_REPLY_MAGIC, 0, cookie))
        else:
            self._send_failure(cookie, error)

    def _send_failure(self, cookie: int, error: Exception) -> None:
        if error is self._disk.failure:
            # The server is ending, and the one that took over can answer.
            self.abort()
            self._loop.call_soon(self._flush)
            return
        log.warning("a request failed: %s", error, exc_info=None if isinstance(error, CrushstoreError) else error)
        is_full = isinstance(error, MethodError) and error.code == FULL
        self._send_error(cookie, nbd.ENOSPC if is_full else nbd.EIO, str(error))

    def _send_error(self, cookie: int, error: int, message: str) -> None:
        if self._terms.structured:
            text = message[: nbd.MAX_STRING_BYTES // 4].encode(errors="replace")
            self._send(_last_chunk(nbd.REPLY_TYPE_ERROR, cookie, nbd.ERROR.pack(error, len(text)) + text))
        else:
            self._send(nbd.SIMPLE_REPLY.pack(nbd.SIMPLE_REPLY_MAGIC, error, cookie))

    def _send(self, reply: bytes) -> None:
        if not self._replies:
            self._loop.call_soon(self._flush)
        self._replies.append(reply)

    def _flush(self) -> None:
        replies, self._replies = self._replies, []
        transport = self._transport
        if self.lost or transport.is_closing():
            if self.finished:
                self._on_change()
            return
        if replies:
            transport.writelines(replies)
        if self._ended:
            if not self._flying_bytes:
                transport.close()
        elif self._paused and self._flying_bytes < _WINDOW_BYTES and not self._client_is_slow and self._admitted:
            self._paused = False
            transport.resume_reading()
            self._parse()


def _last_chunk(kind: int, cookie: int, payload: bytes) -> bytes:
    return nbd.CHUNK.pack(nbd.STRUCTURED_REPLY_MAGIC, nbd.REPLY_FLAG_DONE, kind, cookie, len(payload)) + payload
