"""The work that nobody asks for: feeding newcomers, scrubbing on schedule, and deleting copies that have moved."""

from crushstore.wire.messages import Ping
from crushstore.wire.osd_reports import ScrubResult
from osd.replication.context import Context
from osd.replication.jobs import Job, Jobs
from osd.replication.leader import Leader, Link
from osd.replication.recovery import feed
from osd.replication.scrub import scrub
from osd.store.address import pg_addresses


class Upkeep:
    def __init__(self, context: Context, jobs: Jobs, leaders: dict[int, Leader]) -> None:
        self._context = context
        self._jobs = jobs
        self._leaders = leaders
        self._scrubbing: Leader | None = None
        self._purging = False

    def start_fills(self) -> None:
        """The PGs with the fewest live members go first."""
        context = self._context
        osds = context.map.osds
        moving = [self._leaders[pg] for pg in context.map.pinned if pg in self._leaders]
        moving = [leader for leader in moving if not leader.stalled]
        running = sum(not link.required for leader in moving for link in leader.links.values())
        cramped = set()
        for leader in sorted(moving, key=lambda leader: (sum(osds[osd].up for osd in leader.members), leader.pg)):
            for osd in context.layout.targets(leader.pg):
                if running >= context.tuning.fills:
                    return
                if not leader.began or osd in leader.links:
                    continue
                if context.may_fill(osd):
                    running += 1
                    self._jobs.resume(leader, self._fill(leader, Link(osd, required=False)))
                else:
                    cramped.add(osd)
        # We may have no connection to one, and would then never hear that it has room again.
        for osd in sorted(cramped):
            context.to_peer(osd, Ping())

    def _fill(self, leader: Leader, link: Link) -> Job[None]:
        yield from feed(leader, link)
        self._context.later(0, self.start_fills)

    def start_scrub(self) -> None:
        interval_ns = self._context.map.settings.scrub_interval_seconds * 10**9
        if interval_ns and (self._scrubbing is None or self._scrubbing.ended):
            serving = [leader for leader in self._leaders.values() if leader.serving]
            leader = min(serving, key=lambda leader: leader.copy.scrubbed_ns, default=None)
            if leader is not None and abs(self._context.time_ns() - leader.copy.scrubbed_ns) > interval_ns:
                self._scrubbing = leader
                self._jobs.resume(leader, self._scrub(leader))

    def _scrub(self, leader: Leader) -> Job[None]:
        yield from scrub(leader, ScrubResult())
        self._scrubbing = None

    def void_strays(self) -> None:
        context = self._context
        for pg, copy in context.copies.by_pg.items():
            if not copy.void and self._is_stray(pg):
                # This commits no later than the first of its records goes.
                copy.void, copy.whole = True, False
                context.copies.save(pg, copy)
        if not self._purging:
            self._purge()

    def _is_stray(self, pg: int) -> bool:
        cluster_map, members = self._context.map, self._context.layout.members(pg)
        full_strength = len(members) >= cluster_map.settings.copies and all(cluster_map.osds[osd].up for osd in members)
        return full_strength and pg not in cluster_map.pinned and self._context.osd not in members

    def _purge(self) -> None:
        """Delete one page of a void copy, and come back for the next when that is on disk."""
        context = self._context
        pg = next((pg for pg, copy in context.copies.by_pg.items() if copy.void), None)
        self._purging = pg is not None
        if pg is not None:
            rows = context.records.rows(*pg_addresses(pg, context.map.pg_bits), context.tuning.page_records)
            for row in rows:
                context.records.write(row[0], None)
            if not rows:
                context.copies.save(pg, None)
            context.when_durable(lambda: context.later(0.05 * context.clients_busy, self._purge))
