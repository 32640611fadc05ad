"""What every part of the core shares: the store, the map, the clock, timers and the way out."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable
from typing import Protocol

from crushstore.placement.cluster_map import ClusterMap
from crushstore.placement.layout import Layout
from crushstore.wire.map_history import MapHistory
from crushstore.wire.messages import Message
from crushstore.wire.osd_reports import ScrubResult
from osd.replication.copies import Copies
from osd.replication.tuning import Tuning
from osd.store.records import Records


class Outbox(Protocol):
    def to_peer(self, osd: int, message: Message) -> None:
        """Messages arrive in order, until the core is told that the peer was lost."""

    def flush_peer(self, osd: int) -> None: ...


class Context:
    map: ClusterMap
    layout: Layout
    # Takes a PG, where to count and whether to discard what is lost. What it returns says whether it is done.
    scrub_fragments: Callable[[int, ScrubResult, bool], Callable[[], bool]]

    def __init__(
        self,
        osd: int,
        records: Records,
        outbox: Outbox,
        monotonic: Callable[[], float],
        time_ns: Callable[[], int],
        tuning: Tuning,
    ) -> None:
        self.osd = osd
        self.records = records
        self.copies = Copies(records.database, tuning)
        self.to_peer = outbox.to_peer
        self.flush_peer = outbox.flush_peer
        self.monotonic = monotonic
        self.time_ns = time_ns
        self.tuning = tuning
        self.epoch = 0
        self.maps = MapHistory()
        self.counters: Counter[str] = Counter()
        self.held_bytes = 0
        self.rooms: dict[int, int] = {}  # What each OSD, this one too, last said it can still take.
        self.least_room = 1 << 60
        self.roomy_at = float("-inf")  # When room ran out, or the trash was last seen giving way.
        self.clients_busy = False
        self.news = False  # The monitors should hear from us now.
        # Each is called as the open transaction commits, and what it returns is called once that is durable.
        self.at_commit: dict[object, Callable[[], Callable[[], None]]] = {}
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()

    def use(self, layout: Layout) -> None:
        self.layout, self.map, self.epoch = layout, layout.map, layout.map.epoch
        self.maps.add(layout.map)

    def when_durable(self, action: Callable[[], None]) -> None:
        self.at_commit[action] = lambda: action

    def note_room(self, osd: int, room_bytes: int) -> None:
        if room_bytes <= 0 < self.least_room:
            self.roomy_at = self.monotonic()
        self.rooms[osd] = room_bytes
        self.least_room = min(self.rooms.values())

    def forget_room(self, osd: int) -> None:
        del self.rooms[osd]
        self.least_room = min(self.rooms.values(), default=self.least_room)

    def may_fill(self, osd: int) -> bool:
        return self.map.osds[osd].fullness in ("ok", "near_full") and self.rooms.get(osd, 1) > 0

    def later(self, seconds: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (self.monotonic() + seconds, next(self._order), action))

    @property
    def next_timer(self) -> float:
        return self._timers[0][0]

    def run_timers(self) -> None:
        now, last = self.monotonic(), next(self._order)
        while self._timers and self._timers[0][0] <= now and self._timers[0][1] < last:
            heapq.heappop(self._timers)[2]()
