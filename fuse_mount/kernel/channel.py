"""Reads the kernel's requests on the event loop, runs their handlers, and writes the answers."""

import asyncio
import errno
import os
from collections.abc import Callable, Coroutine
from typing import Any

from crushstore.errors import CrushstoreError
from fuse_mount.kernel import protocol
from fuse_mount.kernel.device import READ_AHEAD_BYTES
from fuse_mount.kernel.errors import errno_of
from fuse_mount.kernel.protocol import IN_HEADER, OUT_HEADER, VIEW_SHIFT, Op

_FEATURES = (
    protocol.ASYNC_READ
    | protocol.POSIX_LOCKS
    | protocol.ATOMIC_O_TRUNC
    | protocol.BIG_WRITES
    | protocol.FLOCK_LOCKS
    | protocol.DO_READDIRPLUS
    | protocol.ASYNC_DIO
    | protocol.PARALLEL_DIROPS
    | protocol.MAX_PAGES
    | protocol.HANDLE_KILLPRIV_V2
    | protocol.INIT_EXT
    | protocol.HAS_SYNCFS
)
_BYTES = bytes, bytearray, memoryview
_BUFFER_BYTES = protocol.MAX_WRITE_BYTES + protocol.PAGE_BYTES
_WRITE = int(Op.WRITE)
_WRITE_DATA_OFFSET = IN_HEADER.size + protocol.IO_IN.size
_BACKGROUND_REQUESTS = 64
_REQUESTS_IN_A_TURN = 32  # Then the OSDs' answers get theirs.


class Request:
    __slots__ = ("body", "data", "gid", "node", "thread", "uid", "unique")

    data: memoryview  # The bytes of a WRITE. The next request overwrites them.

    def __init__(self, unique: int, node: int, uid: int, gid: int, thread: int, body: bytes) -> None:
        self.unique = unique
        self.node = node
        self.uid = uid
        self.gid = gid
        self.thread = thread
        self.body = body


Answer = bytes | bytearray | memoryview | None  # None for the requests that take no answer.
Later = Coroutine[Any, Any, Answer]
Handler = Callable[[Request], Answer | Later]


class Channel:
    """A handler that returns its answer costs no task. One that has to wait returns a coroutine."""

    def __init__(self, descriptor: int, on_unmount: Callable[[], None]) -> None:
        self.handlers: dict[int, Handler] = {}
        self.other_views: Callable[[int, Request], Answer | Later]  # For nodes that are not in the first.
        self.tasks: set[asyncio.Task[object]] = set()
        self._descriptor = descriptor
        self._loop = asyncio.get_running_loop()
        self._buffer = memoryview(bytearray(_BUFFER_BYTES))
        self._on_unmount = on_unmount
        self.unmounted = False

    def start(self) -> None:
        """Answer INIT, which the kernel queued when it mounted, and begin to serve."""
        # A kernel before 5.17 sends one word of flags.
        message = os.read(self._descriptor, _BUFFER_BYTES) + bytes(4)
        opcode, unique, *_ = IN_HEADER.unpack_from(message)
        major, minor, _, offered = protocol.INIT_IN.unpack_from(message, IN_HEADER.size)
        if (opcode, major) != (Op.INIT, protocol.MAJOR) or minor < protocol.OLDEST_MINOR:
            raise CrushstoreError(f"mounting needs Linux 5.4 or later, and this kernel speaks FUSE {major}.{minor}")
        limits = _BACKGROUND_REQUESTS, _BACKGROUND_REQUESTS, protocol.MAX_WRITE_BYTES
        pages = protocol.MAX_WRITE_BYTES // protocol.PAGE_BYTES
        more_flags, flags = divmod(offered & _FEATURES, 1 << 32)
        agreed = protocol.MAJOR, protocol.MINOR, READ_AHEAD_BYTES, flags, *limits, 1, pages, more_flags
        self._send(unique, 0, protocol.INIT_OUT.pack(*agreed))
        os.set_blocking(self._descriptor, False)
        self._loop.add_reader(self._descriptor, self._readable)

    def close(self) -> None:
        """The kernel fails every request from now on."""
        if self._descriptor >= 0:
            self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = -1

    def forget_attributes(self, node: int) -> None:
        self._send(0, protocol.NOTIFY_INVALIDATE, protocol.INVALIDATE_OUT.pack(node, -1, 0))

    def forget_pages(self, node: int) -> asyncio.Future[None]:
        """In a thread, since the kernel first waits for the reads and writes that this loop has yet to answer."""
        message = protocol.INVALIDATE_OUT.pack(node, 0, 0)
        return self._loop.run_in_executor(None, self._send, 0, protocol.NOTIFY_INVALIDATE, message)

    def store_pages(self, node: int, offset: int, data: bytes | memoryview) -> None:
        """Fill the page cache, and grow the cached size to match. No read or write of those pages may be waiting."""
        self._send(0, protocol.NOTIFY_STORE, protocol.STORE_OUT.pack(node, offset, len(data)) + data)

    def _readable(self) -> None:
        buffer = self._buffer
        for _ in range(_REQUESTS_IN_A_TURN):
            try:
                length = os.readv(self._descriptor, (buffer,))
            except BlockingIOError, FileNotFoundError:
                return
            except OSError:
                self._loop.remove_reader(self._descriptor)
                self.unmounted = True
                self._on_unmount()
                return
            opcode, unique, node, uid, gid, thread = IN_HEADER.unpack_from(buffer)
            if (handler := self.handlers.get(opcode)) is None:
                self._send(unique, -errno.ENOSYS, b"")
                continue
            end = _WRITE_DATA_OFFSET if opcode == _WRITE else length
            request = Request(unique, node, uid, gid, thread, bytes(buffer[IN_HEADER.size : end]))
            request.data = buffer[end:length]
            try:
                answer = self.other_views(opcode, request) if node >> VIEW_SHIFT else handler(request)
            except Exception as error:
                self._send(unique, -errno_of(error), b"")
                continue
            if isinstance(answer, _BYTES):
                self._send(unique, 0, answer)
            elif answer is not None:
                self.spawn(self._answer_later(unique, answer), at_once=True)

    def spawn(self, work: Coroutine[Any, Any, object], *, at_once: bool = False) -> None:
        task = asyncio.Task(work, loop=self._loop, eager_start=at_once)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def _answer_later(self, unique: int, later: Later) -> None:
        try:
            answer = await later
        except Exception as error:
            self._send(unique, -errno_of(error), b"")
        else:
            self._send(unique, 0, answer or b"")

    def _send(self, unique: int, status: int, body: bytes | bytearray | memoryview) -> None:
        try:
            os.writev(self._descriptor, (OUT_HEADER.pack(OUT_HEADER.size + len(body), status, unique), body))
        except OSError as error:
            # The kernel has dropped the request or the inode, or the mount has ended.
            if error.errno not in (errno.ENOENT, errno.ENODEV, errno.EBADF):
                raise
