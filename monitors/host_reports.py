"""The latest report of each host's supervisor, kept in memory for managers."""

from collections.abc import Callable

from crushstore.admin.hosts import SILENCE_SECONDS, HostReport, ReportHost
from crushstore.placement.cluster_map import ClusterMap


class HostReports:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._started_at = now()
        self._heard: dict[str, tuple[float, HostReport]] = {}

    def take(self, call: ReportHost) -> None:
        self._heard[call.report.host] = self._now(), call.report

    def latest(self, cluster_map: ClusterMap) -> list[HostReport]:
        """A host that is only a client has no supervisor, so only one that has daemons is missed."""
        self._heard = {host: heard for host, heard in self._heard.items() if host in cluster_map.hosts}
        fresh = {host: report for host, (at, report) in self._heard.items() if self._now() - at < SILENCE_SECONDS}
        expected = set(self._heard)
        if self._now() - self._started_at >= SILENCE_SECONDS:
            expected |= {osd.host for osd in cluster_map.osds.values()} | {each.host for each in cluster_map.monitors}
        return [fresh.get(host) or HostReport(host, [], [], silent=True) for host in sorted(expected)]
