"""Accepts connections, and takes each through the handshake, TLS included, to transmission."""

import asyncio
import logging
import ssl
from contextlib import suppress

from crushstore.block import Disk
from gateway.nbd.handshake import GREETING, Handshake, Step
from gateway.nbd.transmission import Transmission

MAX_CONNECTIONS = 64
_MAX_HANDSHAKES = 256
_HANDSHAKE_SECONDS = 30.0
_REPLY_BUFFER_BYTES = 8 << 20

log = logging.getLogger(__name__)


class Server:
    def __init__(self, disk: Disk, tls: ssl.SSLContext | None) -> None:
        self.disk = disk
        self.tls = tls
        self.handshakes: dict[_Negotiation, None] = {}  # Oldest first.
        self._transmissions: list[Transmission] = []
        self._idle = asyncio.Event()

    def accept(self) -> asyncio.Protocol:
        # The oldest gives way, so that idle strangers cannot keep a real client out.
        if len(self.handshakes) >= _MAX_HANDSHAKES:
            next(iter(self.handshakes)).abort()
        return _Negotiation(self)

    @property
    def is_full(self) -> bool:
        return len(self._transmissions) >= MAX_CONNECTIONS

    def transmit(self, transport: asyncio.Transport, handshake: Handshake) -> None:
        transmission = Transmission(self.disk, handshake.terms, transport, self._review)
        self._transmissions.append(transmission)
        self._idle.clear()
        self._review()
        transport.set_protocol(transmission)
        transport.set_write_buffer_limits(_REPLY_BUFFER_BYTES)
        transmission.data_received(bytes(handshake.unread))

    def _review(self) -> None:
        self._transmissions = [transmission for transmission in self._transmissions if not transmission.finished]
        # A client that reconnects must not have its new writes overtaken by those of the connection that it lost.
        if not any(transmission.lost for transmission in self._transmissions):
            for transmission in self._transmissions:
                transmission.admit()
        if not self._transmissions:
            self._idle.set()

    async def stop(self, seconds: float) -> None:
        """Answer what is in flight, for at most that long, and close every connection."""
        for negotiation in list(self.handshakes):
            negotiation.abort()
        for transmission in self._transmissions:
            transmission.stop()
        if self._transmissions:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), seconds)
        for transmission in self._transmissions:
            transmission.abort()


class _Negotiation(asyncio.Protocol):
    _transport: asyncio.Transport
    _deadline: asyncio.TimerHandle

    def __init__(self, server: Server) -> None:
        self._server = server
        self._handshake = Handshake(server.disk, tls=server.tls is not None)
        self._upgrading: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport
        self._server.handshakes[self] = None
        self._deadline = asyncio.get_running_loop().call_later(_HANDSHAKE_SECONDS, self.abort)
        transport.write(GREETING)

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.handshakes.pop(self, None)
        self._deadline.cancel()

    def abort(self) -> None:
        self.connection_lost(None)
        self._transport.abort()

    def data_received(self, data: bytes) -> None:
        if self._upgrading is not None:  # TLS can deliver before we have its transport.
            self._handshake.unread += data
            return
        replies, step = self._handshake.feed(data)
        if step is Step.TRANSMIT and self._server.is_full:
            log.warning("refusing a client: there are %d connections already", MAX_CONNECTIONS)
            self.abort()
            return
        self._transport.write(replies)
        if step is Step.TRANSMIT:
            self.connection_lost(None)
            self._server.transmit(self._transport, self._handshake)
        elif step is Step.CLOSE:
            self._transport.close()
        elif step is Step.START_TLS and self._server.tls is not None:
            self._transport.pause_reading()
            self._upgrading = asyncio.create_task(self._upgrade(self._server.tls))

    async def _upgrade(self, tls: ssl.SSLContext) -> None:
        try:
            secured = await asyncio.get_running_loop().start_tls(self._transport, self, tls, server_side=True)
        except (OSError, RuntimeError) as error:
            log.warning("refusing a client: TLS failed: %s", error)
            secured = None
        if secured is None or self not in self._server.handshakes:
            self.abort()
            return
        self._transport, self._upgrading = secured, None
        self.data_received(b"")
