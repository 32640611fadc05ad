"""Turns the daemons' counters into the rates and latencies of the last minutes."""

from collections import Counter, deque
from collections.abc import Hashable, Iterator, Mapping

import msgspec

from crushstore.admin.hosts import HostReport
from crushstore.admin.status import Status
from crushstore.host.gateway_counters import LATENCY_BOUNDS_SECONDS

SAMPLE_SECONDS = 2.0
KEPT_POINTS = 450
# Counters reach the manager on timers of their own, so the rate of a single sample would jump about.
SMOOTHED_SAMPLES = 3

Totals = Mapping[str, float]


class Point(msgspec.Struct):
    """Rates are per second. Bytes are counted at the OSDs, once, whichever front end moved them."""

    time: float
    read_bytes: float
    written_bytes: float
    recovered_bytes: float
    requests: float  # Of S3 and WebHDFS, as are the rest.
    errors: float
    median_seconds: float | None
    p99_seconds: float | None


def _sources(status: Status, hosts: list[HostReport]) -> Iterator[tuple[Hashable, Totals]]:
    for osd in status.osds:
        if osd.counters:
            yield osd.id, osd.counters
    for report in hosts:
        for gateway in report.gateways:
            totals: Counter[str] = Counter()
            for operation in gateway.operations.values():
                totals["answers"] += sum(operation.statuses.values())
                totals["errors"] += sum(count for code, count in operation.statuses.items() if code >= 500)
                totals.update({f"latency{place}": count for place, count in enumerate(operation.latencies)})
            yield (report.host, gateway.pid), totals


def quantile(counts: list[float], share: float) -> float | None:
    """As Prometheus does: in a straight line within the bucket, and never above the last bound."""
    rank, lower = share * sum(counts), 0.0
    if not rank:
        return None
    for count, upper in zip(counts, LATENCY_BOUNDS_SECONDS, strict=False):
        if rank <= count:
            return lower + (upper - lower) * rank / count
        rank, lower = rank - count, upper
    return lower


class History:
    def __init__(self) -> None:
        self.points: deque[Point] = deque(maxlen=KEPT_POINTS)
        self._totals: dict[Hashable, Totals] = {}
        self._sampled_at: float | None = None
        self._recent: deque[tuple[float, dict[str, float]]] = deque(maxlen=SMOOTHED_SAMPLES)

    def add(self, status: Status, hosts: list[HostReport], monotonic: float, time: float) -> None:
        before, self._totals = self._totals, dict(_sources(status, hosts))
        previous, self._sampled_at = self._sampled_at, monotonic
        if previous is None:
            return
        growth: dict[str, float] = {}
        # A daemon that is seen for the first time may have counted for days, so it adds nothing yet.
        for source in self._totals.keys() & before.keys():
            now, then = self._totals[source], before[source]
            restarted = any(now.get(name, 0) < total for name, total in then.items())
            for name, total in now.items():
                growth[name] = growth.get(name, 0) + total - (0 if restarted else then.get(name, 0))
        self._recent.append((monotonic - previous, growth))
        latencies = [self._rate(f"latency{place}") for place in range(len(LATENCY_BOUNDS_SECONDS) + 1)]
        self.points.append(
            Point(
                time=time,
                read_bytes=self._rate("read_bytes"),
                written_bytes=self._rate("written_bytes"),
                recovered_bytes=self._rate("recovered_bytes"),
                requests=self._rate("answers"),
                errors=self._rate("errors"),
                median_seconds=quantile(latencies, 0.5),
                p99_seconds=quantile(latencies, 0.99),
            )
        )

    def _rate(self, name: str) -> float:
        return sum(growth.get(name, 0) for _, growth in self._recent) / sum(seconds for seconds, _ in self._recent)
