"""The network of a cluster that spans hosts: Unix sockets within this one, mutual TLS to the others."""

import asyncio
import logging
import socket
import ssl
from pathlib import Path

import msgspec

from crushstore.placement.cluster_map import Address
from crushstore.wire import tls
from crushstore.wire.greeting import MAX_GREETING_BYTES, Greeting, objection
from crushstore.wire.messages import Message
from crushstore.wire.network import Connection, Listener, Receiver
from crushstore.wire.sockets import SocketConnection, SocketNetwork

CONNECT_SECONDS = 5.0
# TCP backs off for minutes on a cut link. A new connection finds a mended one sooner.
UNACKNOWLEDGED_SECONDS = 15
RECHECK_SECONDS = 1.0
COMPLAIN_EVERY_SECONDS = 60.0

log = logging.getLogger(__name__)


def join_endpoint(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def split_endpoint(endpoint: str) -> tuple[str, int]:
    address, _, port = endpoint.rpartition(":")
    return address.strip("[]"), int(port)


class _HostConnection(SocketConnection):
    """No message is sent before the peer's certificate is accepted, and none is delivered before its greeting is."""

    def __init__(self, receiver: Receiver, network: HostsNetwork, called_host: str | None) -> None:
        super().__init__(receiver)
        self.peer = tls.Peer("", "")
        self._network = network
        self._called_host = called_host
        self._greeting: bytes | None = b""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.peer = tls.peer_of(transport.get_extra_info("ssl_object"))
        if reason := self._network.why_unwelcome(self.peer, self._called_host):
            transport.abort()
            self.refuse(reason)
            return
        raw = transport.get_extra_info("socket")
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, UNACKNOWLEDGED_SECONDS)
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, UNACKNOWLEDGED_SECONDS // 3)
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, UNACKNOWLEDGED_SECONDS * 1000)
        transport.write(msgspec.json.encode(Greeting()) + b"\n")
        if self._called_host is None:
            self._network.callers.add(self)
        super().connection_made(transport)

    def _begun(self, data: bytes | memoryview) -> list[Message]:
        if self._closed:
            return []
        if self._greeting is not None:
            line, complete, data = (self._greeting + data).partition(b"\n")
            if not complete and len(line) <= MAX_GREETING_BYTES:
                self._greeting = line
                return []
            try:
                reason = objection(self.peer.host, msgspec.json.decode(line, type=Greeting))
            except msgspec.DecodeError:
                reason = f"host {self.peer.host} sent no greeting"
            if reason:
                self.refuse(reason)
                return []
            self._greeting = None
        return super()._begun(data)

    def refuse(self, reason: str) -> None:
        self._network.complain(reason)
        self.connection_lost(None)

    def close(self) -> None:
        self._network.callers.discard(self)
        super().close()


def remote_host(connection: Connection) -> str | None:
    """The host that the other end has proved to be. None if that is this one."""
    return connection.peer.host if isinstance(connection, _HostConnection) else None


class _Listeners:
    def __init__(self, *parts: Listener | asyncio.Task[None]) -> None:
        self._parts = parts

    def close(self) -> None:
        for part in self._parts:
            part.cancel() if isinstance(part, asyncio.Task) else part.close()


class HostsNetwork(SocketNetwork):
    def __init__(self, host: str, run_folder: Path, tls_folder: Path) -> None:
        super().__init__(host, run_folder)
        self.callers: set[_HostConnection] = set()
        self._identity = tls.Identity(tls_folder)
        self._complained_at: dict[str, float] = {}

    def connect(self, address: Address, receiver: Receiver) -> Connection:
        if address.host == self.host or not address.endpoint:
            return super().connect(address, receiver)
        connection = _HostConnection(receiver, self, address.host)
        connection.opening = asyncio.create_task(self._call(address, connection))
        return connection

    async def _call(self, address: Address, connection: _HostConnection) -> None:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await asyncio.get_running_loop().create_connection(
                    lambda: connection, *split_endpoint(address.endpoint), ssl=self._identity.context(server=False)
                )
        except ssl.SSLCertVerificationError as error:
            connection.refuse(f"the certificate of host {address.host} is not valid: {error.verify_message}")
        except OSError as error:
            connection.connection_lost(error)

    async def listen(self, address: Address, receiver: Receiver) -> Listener:
        if not address.endpoint:
            return await super().listen(address, receiver)
        remote = await asyncio.get_running_loop().create_server(
            lambda: _HostConnection(receiver, self, None),
            *split_endpoint(address.endpoint),
            ssl=self._identity.context(server=True),
            ssl_handshake_timeout=CONNECT_SECONDS,
            backlog=1024,
        )
        return _Listeners(await super().listen(address, receiver), remote, asyncio.create_task(self._follow_files()))

    def why_unwelcome(self, peer: tls.Peer, called_host: str | None) -> str | None:
        admitted_key = self._identity.admitted().get(peer.host)
        if called_host is None:
            return None if admitted_key == peer.key else f"host {peer.host} is not in this cluster, or was removed"
        # A host that has been away must be able to call hosts that joined meanwhile, or it would never hear of them.
        if peer.host != called_host or admitted_key not in (None, peer.key):
            return f"another host, {peer.host}, answers at the address of {called_host}"
        return None

    async def _follow_files(self) -> None:
        """Take up a renewed certificate, and cut off a host that was removed while it was connected."""
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            try:
                self._identity.context(server=True)
                admitted = self._identity.admitted()
            except (OSError, msgspec.DecodeError) as error:
                self.complain(f"this host's TLS files cannot be read: {error}")
                continue
            for caller in [caller for caller in self.callers if admitted.get(caller.peer.host) != caller.peer.key]:
                caller.refuse(f"host {caller.peer.host} was removed")

    def complain(self, reason: str) -> None:
        now = asyncio.get_running_loop().time()
        recent = {said: at for said, at in self._complained_at.items() if now - at < COMPLAIN_EVERY_SECONDS}
        if reason not in recent:
            recent[reason] = now
            log.warning("refusing a link: %s", reason)
        self._complained_at = recent
