"""The connections that an OSD opens to other OSDs, and noticing when one of those has failed."""

import asyncio
from collections.abc import Callable

from crushstore.placement.cluster_map import ClusterMap, Osd
from crushstore.wire.messages import Message, Ping
from crushstore.wire.network import Connection, Network
from crushstore.wire.osd_reports import BEACON_SECONDS, SILENCE_SECONDS

_REDIAL_SECONDS = 0.1
_SILENT_TICKS = round(SILENCE_SECONDS / BEACON_SECONDS)


class _Peer:
    def __init__(self, peers: Peers, osd: Osd, silent_ticks: int = 0) -> None:
        self.osd = osd
        self.heard = False
        self.silent_ticks = silent_ticks
        self._peers = peers
        self.connection = peers.network.connect(osd.address, self)

    def received(self, connection: Connection, messages: list[Message]) -> None:
        self.heard, self.silent_ticks = True, 0
        self._peers.on_messages(self.osd.id, messages)

    def closed(self, connection: Connection) -> None:
        self._peers.closed(self)


class Peers:
    def __init__(
        self,
        network: Network,
        on_messages: Callable[[int, list[Message]], None],
        on_lost: Callable[[int], None],
        on_failed: Callable[[Osd, bool], None],
    ) -> None:
        self.network = network
        self.on_messages = on_messages
        self._on_lost = on_lost
        self._on_failed = on_failed
        self._osds: dict[int, Osd] = {}
        self._open: dict[int, _Peer] = {}

    def to_peer(self, osd: int, message: Message) -> None:
        if (peer := self._open.get(osd)) is None:
            if osd not in self._osds:
                return  # It has left the map, and every term that names it is about to end.
            peer = self._open[osd] = _Peer(self, self._osds[osd])
        peer.connection.send(message)

    def flush_peer(self, osd: int) -> None:
        if (peer := self._open.get(osd)) is not None:
            peer.connection.flush()

    def adopt(self, cluster_map: ClusterMap) -> list[int]:
        """Hang up on OSDs that went down or restarted, and return them."""
        self._osds = cluster_map.osds
        departed = []
        for peer in list(self._open.values()):
            now = self._osds.get(peer.osd.id)
            if now is None or not now.up or (now.boot, now.address) != (peer.osd.boot, peer.osd.address):
                self._open.pop(peer.osd.id).connection.close()
                departed.append(peer.osd.id)
        return departed

    def _drop(self, peer: _Peer, reopen: bool) -> None:
        if self._open.get(peer.osd.id) is not peer:
            return
        peer.connection.close()
        del self._open[peer.osd.id]
        if reopen:
            self._open[peer.osd.id] = _Peer(self, peer.osd, peer.silent_ticks)
            self.to_peer(peer.osd.id, Ping())
        self._on_lost(peer.osd.id)

    def closed(self, peer: _Peer) -> None:
        # One reset may be the network's doing. A new connection that fails too means that nobody listens.
        if peer.heard:
            self._drop(peer, reopen=True)
        else:
            self._on_failed(peer.osd, True)
            asyncio.get_running_loop().call_later(_REDIAL_SECONDS, self._drop, peer, False)

    def tick(self) -> None:
        """Call each `BEACON_SECONDS`. Silence is counted in ticks, so that a pause of our own is none."""
        for peer in list(self._open.values()):
            peer.silent_ticks += 1
            peer.connection.send(Ping())
            if peer.silent_ticks > _SILENT_TICKS:
                self._on_failed(peer.osd, False)
            if peer.silent_ticks % _SILENT_TICKS == 0:
                self._drop(peer, reopen=True)

    def close(self) -> None:
        for peer in self._open.values():
            peer.connection.close()
