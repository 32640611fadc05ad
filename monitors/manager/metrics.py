"""The whole cluster's metrics, in Prometheus's format."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from crushstore.admin.hosts import HostReport
from crushstore.admin.status import PG_LETTERS, Packing, Status
from crushstore.errors import CrushstoreError
from crushstore.host.gateway_counters import LATENCY_BOUNDS_SECONDS, OperationCounters
from monitors.manager.callers import TheManager
from monitors.manager.state import BucketRow, Manager

router = APIRouter(tags=["Metrics"])

# A counter that is still zero is missing from a beacon, and `increase` would miss its first step.
OSD_COUNTERS = {
    "requests": "Requests from clients.",
    "read_bytes": "Bytes sent to clients.",
    "written_bytes": "Bytes written as a primary.",
    "commits": "Commits to its database.",
    "recovered_records": "Records received while healing or moving.",
    "recovered_bytes": "Bytes received while healing or moving.",
    "scrubbed_records": "Records checked by background scrubs.",
    "repacked_chunks": "Chunks that it packed, healed, moved or recoded as a primary.",
    "fragment_bytes": "Bytes of fragments that it made as a primary.",
    "small_bytes_saved": "Bytes saved by compressing small values.",
    "damaged_records": "Copies of records found damaged.",
    "repaired_records": "Copies of records repaired.",
}
_BOUNDS = [*map(floatToGoString, LATENCY_BOUNDS_SECONDS), "+Inf"]


class _Families(Collector):
    def __init__(self) -> None:
        self._families: dict[str, Metric] = {}

    def collect(self) -> Iterable[Metric]:
        return self._families.values()

    def _add(self, kind: str, name: str, suffix: str, meaning: str, value: float, labels: dict[str, str]) -> None:
        if name not in self._families:
            self._families[name] = Metric(f"crushstore_{name}", meaning, kind)
        self._families[name].add_sample(f"crushstore_{name}{suffix}", labels, value)

    def gauge(self, name: str, meaning: str, value: float, /, **labels: str) -> None:
        self._add("gauge", name, "", meaning, value, labels)

    def counter(self, name: str, meaning: str, value: float, /, **labels: str) -> None:
        self._add("counter", name, "_total", meaning, value, labels)

    def latencies(self, name: str, meaning: str, counters: OperationCounters, /, **labels: str) -> None:
        for bound, count in zip(_BOUNDS, itertools.accumulate(counters.latencies), strict=True):
            self._add("histogram", name, "_bucket", meaning, count, labels | {"le": bound})
        self._add("histogram", name, "_count", meaning, sum(counters.latencies), labels)
        self._add("histogram", name, "_sum", meaning, counters.seconds, labels)


def _cluster(out: _Families, status: Status) -> None:
    out.gauge("health", "0 is ok, 1 a warning, 2 an error.", ("ok", "warning", "error").index(status.health))
    for (code, severity), count in Counter((each.code, each.severity) for each in status.problems).items():
        out.gauge("problems", "What crushstore status reports.", count, code=code, severity=severity)
    out.gauge("map_epoch", "The epoch of the cluster map.", status.epoch)
    out.gauge("maintenance", "Whether maintenance mode holds healing off.", status.settings.maintenance)
    for state in PG_LETTERS:
        out.gauge("pgs", "PGs in each state.", getattr(status.pgs, state), state=state)
    for unit in ("osds", "drives", "hosts", "racks"):
        out.gauge("survivable_losses", "How many could go with no data lost.", getattr(status.survives, unit), of=unit)
    out.gauge("used_bytes", "Stored by all copies.", status.capacity.used_bytes)
    out.gauge("free_bytes", "Free on the drives of live OSDs.", status.capacity.free_bytes)
    out.gauge("size_bytes", "The size of the drives of live OSDs.", status.capacity.total_bytes)
    for name in ("garbage_entries", "garbage_bytes"):
        out.gauge(name, "Deleted or unfinished files that wait to be freed.", status.gauges.get(name, 0))
    for name, keeper in (("trash", "the trash"), ("version", "old versions"), ("snapshot", "snapshots")):
        out.gauge(f"{name}_bytes", f"One copy of what is in {keeper}.", status.gauges.get(f"{name}_bytes", 0))
    _packing(out, status.packing)
    for feed in status.feeds:
        labels = {"bucket": feed.bucket} | ({"webhook": feed.webhook} if feed.webhook else {})
        out.gauge(f"{feed.kind}_lag_seconds", "The age of the oldest change that waits.", feed.lag_seconds, **labels)
        out.gauge(f"{feed.kind}_stuck", "Whether it gets no further.", bool(feed.stuck), **labels)
        if feed.webhook:
            out.counter("notify_dropped", "Changes that passed the backlog's bound.", feed.dropped, **labels)
    for monitor in status.monitors:
        out.gauge("monitor_up", "Whether the monitor answers.", monitor.up, host=monitor.host)
        out.gauge("monitor_in_quorum", "Whether the monitor can change the map.", monitor.votes, host=monitor.host)


def _packing(out: _Families, packing: Packing) -> None:
    for state, count in msgspec.structs.asdict(packing.chunks).items():
        out.gauge("chunks", "Cold chunks in each state. A chunk may be in several.", count, state=state)
    for scheme, count in packing.schemes.items():
        out.gauge("coded_chunks", "Chunks in each scheme.", count, scheme=scheme)
    out.gauge("unpacked_bytes", "In chunks that are not packed yet.", packing.unpacked_bytes)
    out.gauge("packed_data_bytes", "In packed chunks, as they were written.", packing.data_bytes)
    out.gauge("packed_stored_bytes", "What packed chunks take, with all copies or parity.", packing.stored_bytes)
    out.gauge("packing_saved_bytes", "How much less that is than copies would take.", packing.saved_bytes)


def _osds(out: _Families, status: Status) -> None:
    for osd in status.osds:
        labels = {"osd": str(osd.id), "host": osd.host, "rack": osd.rack}
        out.gauge("osd_up", "Whether the map has the OSD up.", osd.up, **labels)
        out.gauge("osd_in", "Whether CRUSH gives the OSD data.", osd.inside, **labels)
        out.gauge("osd_weight", "Its weight in CRUSH.", osd.weight, **labels)
        out.gauge("osd_pgs", "The PGs that it is a member of.", osd.pgs, **labels)
        out.gauge("osd_fragments", "The fragments that stubs name on it.", osd.fragments, **labels)
        if osd.up and osd.total_bytes:
            out.gauge("osd_used_bytes", "Stored by the OSD.", osd.used_bytes, **labels)
            out.gauge("osd_free_bytes", "Free on its drive.", osd.free_bytes, **labels)
            out.gauge("osd_size_bytes", "The size of its drive.", osd.total_bytes, **labels)
            for name, meaning in OSD_COUNTERS.items():
                out.counter(f"osd_{name}", meaning, osd.counters.get(name, 0), **labels)


def _host(out: _Families, report: HostReport) -> None:
    out.gauge("host_up", "Whether the host's supervisor reports.", not report.silent, host=report.host)
    for process in report.processes:
        daemon = process.daemon
        if daemon.state == "stopped":
            continue
        labels = {"host": report.host, "daemon": daemon.name}
        out.gauge("daemon_up", "Whether a daemon that should run does.", daemon.state == "running", **labels)
        out.counter("daemon_restarts", "Times that it crashed and was started again.", daemon.restarts, **labels)
        out.counter("daemon_cpu_seconds", "User and system time.", process.cpu_seconds, **labels)
        out.gauge("daemon_resident_bytes", "Resident memory.", process.resident_bytes, **labels)
    for gateway in report.gateways:
        labels = {"host": report.host, "daemon": f"gateway.{gateway.worker}"}
        out.gauge("gateway_connections", "Open connections.", gateway.connections, **labels)
        for name, counters in gateway.operations.items():
            each = labels | {"operation": name}
            for code, count in counters.statuses.items():
                out.counter("gateway_requests", "Answered requests.", count, code=str(code), **each)
            out.counter("gateway_received_bytes", "Bytes of request bodies.", counters.received_bytes, **each)
            out.counter("gateway_sent_bytes", "Bytes of response bodies.", counters.sent_bytes, **each)
            out.latencies("gateway_request_seconds", "How long requests took.", counters, **each)


def _bucket(out: _Families, row: BucketRow) -> None:
    if row.files is not None and row.used_bytes is not None:
        out.gauge("bucket_files", "Files, old versions too.", row.files, bucket=row.name)
        out.gauge("bucket_used_bytes", "What counts toward its quota.", row.used_bytes, bucket=row.name)
    if row.quota_bytes is not None:
        out.gauge("bucket_quota_bytes", "What it may hold.", row.quota_bytes, bucket=row.name)


def render(status: Status | None, hosts: list[HostReport], buckets: list[BucketRow]) -> bytes:
    out = _Families()
    out.gauge("monitors_reachable", "Whether any monitor answers this manager.", status is not None)
    if status is not None:
        _cluster(out, status)
        _osds(out, status)
    for report in hosts:
        _host(out, report)
    for row in buckets:
        _bucket(out, row)
    return generate_latest(out)


async def _status_or_none(manager: Manager) -> Status | None:
    with suppress(CrushstoreError):
        return await manager.status()
    return None


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(manager: TheManager) -> Response:
    """Prometheus metrics for every daemon on every host. The metrics token opens this, and nothing else."""
    facts = await asyncio.gather(_status_or_none(manager), manager.hosts(), manager.counted_buckets())
    return Response(render(*facts), media_type=CONTENT_TYPE_LATEST)
