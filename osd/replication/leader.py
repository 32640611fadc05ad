"""The primary of one PG for one term: it logs each change, feeds the other copies, and holds replies until safe."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from crushstore.wire.messages import Append, Message, Request
from crushstore.wire.network import Connection
from crushstore.wire.osd_reports import PgReport, PgState
from crushstore.wire.replication import LogEntry, Outcome
from osd.replication.context import Context
from osd.replication.leases import LEASE_SECONDS, Leases
from osd.store.address import pg_addresses

Asked = tuple[Connection, Request]

NO_LEASE_NEEDED = float("-inf")
_FLUSH_BYTES = 256 << 10
_MOST_UNSETTLED = 256
_ENTRY_BYTES = 2048  # What a waiting request costs besides its data.


@dataclass(eq=False, slots=True)
class Link:
    osd: int
    # A member, or a newcomer that the monitors may have made one. It is waited for even while it cannot be reached.
    required: bool
    id: int = 0
    streaming: bool = False  # It gets each new entry.
    whole: bool = False  # Since this link opened, it has come to hold everything.
    synced: int = -1
    filled: float = 0.0


class Leader:
    def __init__(self, context: Context, leases: Leases, pg: int, on_serving: Callable[[Leader], None]) -> None:
        self.context = context
        self.pg = pg
        self.term = context.map.terms[pg]
        self.members = context.layout.members(pg)
        self.copy = context.copies.by_pg[pg]
        self.start, self.end = pg_addresses(pg, context.map.pg_bits)
        self.links = {osd: Link(osd, required=True) for osd in self.members[1:]}
        self.began = False  # The leases that we granted to the last primary have run out.
        self.serving = False
        self.serving_since = 0.0
        self.cut_off = False  # It serves, but has lost touch with a copy that it must wait for.
        self.ended = False
        self.stalled = False  # Its own copy is damaged, and it feeds nobody while a better one may turn up.
        self.memory: dict[str, dict[Any, Any]] = {}
        self.parked: list[Asked] = []
        self.lost: dict[bytes, int] = {}  # Checksums of records that no member has a good copy of.
        self.proposal: tuple[int, ...] | None = None  # The members to ask the monitors for.
        self._leases = leases
        self._on_serving = on_serving
        self._attempts = 0
        self._index = self.copy.index
        self._synced = -1
        self._settled = -1
        self._waited = list(self.links.values())
        self._renew_at = NO_LEASE_NEEDED
        # Each is the index that a reply saw, when it read, its size, the request and the reply.
        self._held: deque[tuple[int, float, int, Connection, Request, Message]] = deque()
        context.at_commit[self] = self._sealed

    @property
    def enough_members(self) -> bool:
        osds = self.context.map.osds
        return len(self.members) >= self.context.map.settings.min_copies and all(osds[osd].up for osd in self.members)

    def open(self, link: Link) -> None:
        """Begin a new attempt to feed a copy. Whatever is still on its way from an earlier one is void."""
        self._attempts += 1
        link.id, link.streaming, link.whole = self.term << 32 | self._attempts, False, False
        self.links[link.osd] = link
        if self.serving and link.required and not self.cut_off:
            self._cut_off()
        self.links_changed()

    def _cut_off(self) -> None:
        """With no monitor this can last. It runs no more requests, so what it holds need not count against others."""
        self.cut_off = True
        self.context.held_bytes -= sum(held[2] for held in self._held)
        self._held = deque((index, read_at, 0, *rest) for index, read_at, _, *rest in self._held)  # type: ignore[misc]

    def step_down(self) -> None:
        """Ask that another member leads. This copy is then made equal to that one."""
        self.proposal, self.context.news = self.members[1:] or None, True

    def links_changed(self) -> None:
        # A newcomer is waited for from its first live write, which also bounds what can queue up for it.
        self._waited = [link for link in self.links.values() if link.required or link.streaming]
        self._renew_at = NO_LEASE_NEEDED
        self.advance()

    def write(self, changes: dict[bytes, Any], outcome: Outcome | None) -> None:
        context = self.context
        self._index += 1
        entry = LogEntry(self.term, self._index, list(changes), outcome)
        values = list(changes.values())
        for link in self._waited:
            if link.streaming:
                context.to_peer(link.osd, Append(self.pg, link.id, self._settled, entry, values))
        write = context.records.write
        for address, value in changes.items():
            write(address, value)
        context.copies.append(self.pg, self.copy, entry, self._settled)
        context.at_commit[self] = self._sealed

    def reply(self, connection: Connection, request: Request, reply: Message, size: int, read_at: float) -> None:
        """Send a reply once every member has synced what it saw, and leases cover the time at which it read."""
        if read_at < self._renew_at and self._settled == self._index:
            connection.send(reply)
            return
        size += _ENTRY_BYTES
        self.context.held_bytes += size
        self._held.append((self._index, read_at, size, connection, request, reply))
        if size > _FLUSH_BYTES:
            for link in self._waited:
                self.context.flush_peer(link.osd)
        if read_at != NO_LEASE_NEEDED:
            self._leased_until(read_at)
            self._release()

    def unsettled_addresses(self) -> list[bytes] | None:
        """What has changed since the position that every member holds. None if nothing, or too much to search."""
        if not 0 < self._index - self._settled <= _MOST_UNSETTLED:
            return None
        addresses = self.copy.addresses_after(self._settled)
        return addresses if addresses and len(addresses) <= _MOST_UNSETTLED else None

    def is_leased(self, now: float) -> bool:
        return now < self._leased_until(now)

    def _leased_until(self, now: float) -> float:
        if now < self._renew_at:
            return self._renew_at + LEASE_SECONDS / 2
        until = self._leases.held_until([link.osd for link in self._waited], now)
        self._renew_at = until - LEASE_SECONDS / 2
        return until

    def _release(self) -> None:
        held = self._held
        while held and held[0][0] <= self._settled:
            _, read_at, size, connection, _, reply = held[0]
            if read_at != NO_LEASE_NEEDED and read_at >= self._leased_until(self.context.monotonic()):
                return
            held.popleft()
            self.context.held_bytes -= size
            connection.send(reply)

    def _sealed(self) -> Callable[[], None]:
        index = self._index

        def synced() -> None:
            self._synced = index
            self.advance()

        return synced

    def link_synced(self, osd: int, link_id: int, index: int) -> None:
        link = self.links.get(osd)
        if link is not None and link.id == link_id and index > link.synced and (link.whole or not link.required):
            link.synced = index
            self.advance()

    def advance(self) -> None:
        if self.ended:
            return
        # Any member can become primary, so every member must hold what a client was promised.
        settled = self._synced
        for link in self._waited:
            if link.synced < settled:
                settled = link.synced
        if self.serving:
            self._settled = max(settled, self._settled)
            self._release()
            if self.cut_off and all(link.whole for link in self._waited if link.required):
                self.cut_off = False
                self._on_serving(self)
        elif self.began and settled == self._index and self.enough_members:
            self.serving, self.serving_since, self._settled = True, self.context.monotonic(), settled
            self.context.news = True
            self._on_serving(self)

    def finish(self) -> list[Asked]:
        """End the term, and return the requests that it left unanswered."""
        self.ended, self.serving = True, False
        self.context.held_bytes -= sum(held[2] for held in self._held)
        return self.unanswered()

    def unanswered(self) -> list[Asked]:
        return [(connection, request) for *_, connection, request, _ in self._held]

    def report(self) -> PgReport:
        targets = self.context.layout.targets(self.pg)
        state: PgState = "peering" if self.enough_members else "waiting"
        if self.serving:
            state = "filling" if targets else "active"
        filled = min((self.links[osd].filled if osd in self.links else 0.0 for osd in targets), default=0.0)
        return PgReport(self.pg, self.term, state, filled, len(self.lost), self.stalled)
