"""Read leases. One covers every PG that its holder leads in the granter's map, so they go by OSD, not by PG."""

from collections.abc import Iterable

from crushstore.wire.messages import AskLease, Lease
from osd.replication.context import Context

LEASE_SECONDS = 0.3
# The granter waits this much longer than the holder trusts, since their clocks may run at different rates.
_GRANT_SECONDS = LEASE_SECONDS * 1.1


class Leases:
    def __init__(self, context: Context, restarted: bool) -> None:
        self._context = context
        self._held_until: dict[int, float] = {}
        self._asking: set[int] = set()
        self._granted_until: dict[int, float] = {}
        # What was granted before a restart is forgotten, so all of it is waited out.
        self._forgotten_until = context.monotonic() + _GRANT_SECONDS * restarted

    def held_until(self, osds: Iterable[int], now: float) -> float:
        """Return the time up to which reads are covered by all of these, and renew what is half spent."""
        until = float("inf")
        for osd in osds:
            held = self._held_until.get(osd, float("-inf"))
            if held - now < LEASE_SECONDS / 2 and osd not in self._asking:
                self._asking.add(osd)
                self._context.to_peer(osd, AskLease(self._context.osd, self._context.epoch, now))
            until = min(until, held)
        return until

    def received(self, osd: int, lease: Lease) -> None:
        self._asking.discard(osd)
        # A granter with a newer map may already follow another primary.
        if lease.epoch <= self._context.epoch:
            self._held_until[osd] = lease.asked_at + LEASE_SECONDS

    def peer_lost(self, osd: int) -> None:
        self._asking.discard(osd)

    def grant(self, ask: AskLease) -> Lease:
        self._granted_until[ask.osd] = self._context.monotonic() + _GRANT_SECONDS
        return Lease(self._context.epoch, ask.asked_at)

    def promised_until(self, old_primary: int | None) -> float:
        """Before this time, no other primary may be accepted."""
        return max(self._forgotten_until, self._granted_until.get(-1 if old_primary is None else old_primary, 0.0))
