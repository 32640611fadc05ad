"""The network on real sockets."""

import asyncio
import contextlib
import logging
import os
import socket
import threading
from collections.abc import Iterator
from pathlib import Path

from crushstore.placement.cluster_map import Address
from crushstore.wire.framing import FrameError, FrameReader, encode_frame
from crushstore.wire.messages import Message
from crushstore.wire.network import Connection, Listener, Receiver

_MAX_SOCKET_PATH_BYTES = 100
_SEND_BUFFER_BYTES = 1 << 20
_SCRATCH_BYTES = 128 << 10

log = logging.getLogger(__name__)


class _Scratch(threading.local):
    """Where all of a thread's connections read the beginnings of frames."""

    def __init__(self) -> None:
        self.view = memoryview(bytearray(_SCRATCH_BYTES))


_scratch = _Scratch()


class SocketConnection(asyncio.BufferedProtocol):
    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._loop = asyncio.get_running_loop()
        self._reader = FrameReader()
        self._scratch = _scratch.view
        self._transport: asyncio.Transport | None = None
        self._queued: list[Message] = []
        self._early: list[bytes | memoryview] = []
        self._closed = False
        self.opening: asyncio.Task[None] | None = None

    def send(self, message: Message) -> None:
        if not self._queued:
            self._loop.call_soon(self.flush)
        self._queued.append(message)

    def flush(self) -> None:
        messages, self._queued = self._queued, []
        if not messages or self._closed:
            return
        if self._transport is None:
            self._early += encode_frame(messages)
        elif not self._transport.is_closing():
            self._transport.writelines(encode_frame(messages))

    def backlog_bytes(self) -> int:
        return self._transport.get_write_buffer_size() if self._transport else sum(map(len, self._early))

    def close(self) -> None:
        self._closed = True
        self._early = []
        if self._transport is not None:
            self._transport.abort()
        elif self.opening is not None:
            self.opening.cancel()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport
        if (raw := transport.get_extra_info("socket")).family == socket.AF_UNIX:
            # Unlike TCP's, this buffer does not grow, and the default takes twenty turns to pass one chunk.
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        if self._closed:
            transport.abort()
        elif self._early:
            transport.writelines(self._early)
            self._early = []

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._reader.room or self._scratch

    def buffer_updated(self, nbytes: int) -> None:
        try:
            messages = self._reader.filled(nbytes) if self._reader.room else self._begun(self._scratch[:nbytes])
        except FrameError as error:
            log.warning("dropping a connection: %s", error)
            self.connection_lost(error)
            return
        if messages and not self._closed:
            self._receiver.received(self, messages)

    def _begun(self, data: bytes | memoryview) -> list[Message]:
        return self._reader.feed(data)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._closed:
            self.opening = None
            self.close()
            self._receiver.closed(self)


class SocketNetwork:
    """Reaches this host's daemons through the Unix sockets in its run folder."""

    def __init__(self, host: str, run_folder: Path) -> None:
        self.host = host
        self._run_folder = run_folder

    def connect(self, address: Address, receiver: Receiver) -> Connection:
        connection = SocketConnection(receiver)
        connection.opening = asyncio.create_task(self._open(address, connection))
        return connection

    async def _open(self, address: Address, connection: SocketConnection) -> None:
        try:
            if address.host != self.host:
                raise ConnectionRefusedError(f"host {address.host} is not open to other hosts")
            with socket_path(self._run_folder, address.socket) as path:
                await asyncio.get_running_loop().create_unix_connection(lambda: connection, path)
        except OSError as error:
            connection.connection_lost(error)

    async def listen(self, address: Address, receiver: Receiver) -> Listener:
        """The caller must hold the lock that makes it the only owner of the name: an old socket is replaced."""
        with socket_path(self._run_folder, address.socket) as path:
            Path(path).unlink(missing_ok=True)
            loop = asyncio.get_running_loop()
            return await loop.create_unix_server(lambda: SocketConnection(receiver), path, backlog=1024)


@contextlib.contextmanager
def socket_path(folder: Path, name: str) -> Iterator[str]:
    """Yield a path to a socket that fits in `sockaddr_un`, however long the folder's own path is."""
    path = str(folder / name)
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH_BYTES:
        yield path
        return
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)
