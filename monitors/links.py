"""The connections that a monitor opens itself: to check on an OSD, and to compare notes with other monitors."""

import asyncio
from collections.abc import Callable

import msgspec

from crushstore.admin.calls import ListHeard
from crushstore.placement.cluster_map import Address
from crushstore.wire.messages import Message, Ping, Reply, Request
from crushstore.wire.network import Connection, Network
from monitors.detector import QUIET_SECONDS, Detector

_HEARD = msgspec.msgpack.Decoder(list[tuple[int, int, float]])
_LIST_HEARD = Request(0, 0, 0, 0, 0, "", ListHeard.__name__, msgspec.Raw(msgspec.msgpack.encode(ListHeard())))


class Probe:
    """Calls `refused` if the address turns a new connection away. An answer, or silence, proves nothing."""

    def __init__(self, network: Network, address: Address, refused: Callable[[], None]) -> None:
        self._refused = refused
        connection = network.connect(address, self)
        connection.send(Ping())
        asyncio.get_running_loop().call_later(QUIET_SECONDS, connection.close)

    def received(self, connection: Connection, messages: list[Message]) -> None:
        connection.close()

    def closed(self, connection: Connection) -> None:
        self._refused()


class Peer:
    """Another monitor. An OSD that it hears is alive, even if this one cannot hear it."""

    def __init__(self, network: Network, address: Address, detector: Detector, now: Callable[[], float]) -> None:
        self._network = network
        self._address = address
        self._detector = detector
        self._now = now
        self._connection: Connection | None = None
        self._answered_at = self._opened_at = now()

    @property
    def up(self) -> bool:
        return self._now() - self._answered_at < QUIET_SECONDS

    def poll(self) -> None:
        if not self.up and self._now() - self._opened_at > QUIET_SECONDS:
            self.close()
        if self._connection is None:
            self._connection, self._opened_at = self._network.connect(self._address, self), self._now()
        self._connection.send(_LIST_HEARD)

    def received(self, connection: Connection, messages: list[Message]) -> None:
        for message in messages:
            if isinstance(message, Reply):
                self._answered_at = self._now()
                for osd, boot, age_seconds in _HEARD.decode(message.result):
                    self._detector.heard_elsewhere(osd, boot, age_seconds)

    def closed(self, connection: Connection) -> None:
        self._connection = None

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
