"""The connections that a monitor opens itself: to check on an OSD, and to compare notes with other monitors."""

import asyncio
from collections.abc import Callable

import msgspec

from crushstore.admin.calls import CompareNotes, Notes
from crushstore.environment import Environment
from crushstore.placement.cluster_map import Address
from crushstore.wire.messages import MapChanges, Message, NewMap, Ping, Reply, Request, WatchMap
from crushstore.wire.network import Connection, Network
from monitors.detector import QUIET_SECONDS, Detector
from monitors.epochs.committer import Committer

_NOTES = msgspec.msgpack.Decoder(Notes)
_COMPARE_NOTES = Request(0, 0, 0, 0, 0, "", CompareNotes.__name__, msgspec.Raw(msgspec.msgpack.encode(CompareNotes())))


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
    """Another monitor. An OSD that it hears is alive, even if this one cannot. Its maps come sooner than by polling."""

    def __init__(
        self, env: Environment, address: Address, detector: Detector, committer: Committer, now: Callable[[], float]
    ) -> None:
        self._env = env
        self._address = address
        self._detector = detector
        self._committer = committer
        self._now = now
        self._notes = Notes([], False)
        self._connection: Connection | None = None
        self._answered_at = self._opened_at = now()

    @property
    def up(self) -> bool:
        return self._now() - self._answered_at < QUIET_SECONDS

    @property
    def votes(self) -> bool:
        return self.up and self._notes.has_quorum

    @property
    def notes(self) -> Notes | None:
        return self._notes if self.up else None

    def poll(self) -> None:
        if not self.up and self._now() - self._opened_at > QUIET_SECONDS:
            self.close()
        if self._connection is None:
            self._connection, self._opened_at = self._env.network.connect(self._address, self), self._now()
            self._connection.send(Ping(len(self._env.features)))
            self._connection.send(WatchMap(self._committer.layout.map.epoch))
        self._connection.send(_COMPARE_NOTES)

    def received(self, connection: Connection, messages: list[Message]) -> None:
        for message in messages:
            if isinstance(message, Reply):
                notes = _NOTES.decode(message.result)
                self._answered_at, self._notes = self._now(), notes
                for osd, boot, age_seconds in notes.heard:
                    self._detector.heard_elsewhere(osd, boot, age_seconds)
            elif isinstance(message, NewMap | MapChanges) and (
                stored := self._committer.history.read(message, connection.send)
            ):
                self._committer.learn(stored)

    def closed(self, connection: Connection) -> None:
        self._connection = None

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
