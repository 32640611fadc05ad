"""Deciding when a release's features may turn on: once nothing older runs, and no OSD or monitor is unaccounted for."""

from collections.abc import Callable, Collection, Iterator, Mapping

from crushstore.admin.calls import Notes
from crushstore.admin.status import UPGRADE_ENDING, UPGRADE_WAITS, Problem
from crushstore.placement.cluster_map import ClusterMap, with_features
from crushstore.placement.layout import Layout
from crushstore.wire.osd_reports import Beacon
from monitors.epochs.transition import Proposal

# Every client watches the map, and finds a monitor again well within this.
SETTLE_SECONDS = 2.0
_MAX_NAMES = 8


class Upgrade:
    """An old mount or image server holds the features off, as it would lose its unflushed writes if it were refused.

    That is a kindness only. What keeps data safe is that OSDs and monitors refuse whoever comes later.
    """

    def __init__(self, known: tuple[str, ...], now: Callable[[], float]) -> None:
        self._known = known
        self._now = now
        self._older_seen_at = now()
        self.older_hosts: list[str] = []

    def observe(self, older_hosts: Collection[str]) -> None:
        """Take the hosts from which older programs watch the map at this monitor."""
        self.older_hosts = sorted(older_hosts)
        if older_hosts:
            self._older_seen_at = self._now()

    @property
    def settled(self) -> bool:
        return self._now() - self._older_seen_at > SETTLE_SECONDS

    def is_pending(self, cluster_map: ClusterMap) -> bool:
        return len(cluster_map.features) < len(self._known)

    def awaited(
        self, cluster_map: ClusterMap, beacons: Mapping[int, Beacon], others: Mapping[str, Notes | None]
    ) -> Iterator[str]:
        """`others` has what each other monitor says, or None if it is down."""
        for osd in cluster_map.osds.values():
            beacon = beacons.get(osd.id)
            if beacon is None or beacon.boot != osd.boot or beacon.features < len(self._known):
                yield f"osd.{osd.id} on {osd.host}{'' if osd.up else ', which is down'}"
        hosts = set(self.older_hosts)
        for host, notes in others.items():
            if notes is None or notes.features < len(self._known):
                yield f"the monitor on {host}{'' if notes else ', which is down'}"
            else:
                hosts.update(notes.older_hosts)
        yield from (f"an older daemon, mount, image server or script on {host}" for host in sorted(hosts))

    def is_due(
        self, cluster_map: ClusterMap, beacons: Mapping[int, Beacon], others: Mapping[str, Notes | None]
    ) -> bool:
        if not self.is_pending(cluster_map) or any(self.awaited(cluster_map, beacons, others)):
            return False
        return self.settled and all(notes and notes.settled for notes in others.values())

    def turn_on(self, layout: Layout, beacons: Mapping[int, Beacon], others: Mapping[str, Notes | None]) -> Proposal:
        due = self.is_due(layout.map, beacons, others)
        return Proposal(with_features(layout.map, self._known) if due else layout.map)

    def problem(self, awaited: list[str]) -> Problem:
        summary = "The new release's features are not on yet"
        if not awaited:
            return Problem(UPGRADE_ENDING, "note", summary, "Everything runs it now.", "Nothing: this takes seconds.")
        more = f"; and {len(awaited) - _MAX_NAMES} more" if len(awaited) > _MAX_NAMES else ""
        action = (
            "On those hosts, upgrade crushstore, run crushstore restart, and start mounts and image servers again. "
            "If an OSD or a monitor is gone for good, remove it."
        )
        return Problem(
            UPGRADE_WAITS, "note", summary, f"They wait for {'; '.join(awaited[:_MAX_NAMES])}{more}.", action
        )
