"""What each gateway process has counted since it started. It rewrites its file about once a second while busy."""

from pathlib import Path

import msgspec

from crushstore.host.folder import Folder

LATENCY_BOUNDS_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0)


class OperationCounters(msgspec.Struct):
    statuses: dict[int, int] = {}
    # One count for each of LATENCY_BOUNDS_SECONDS, then one for slower requests. They are not cumulative.
    latencies: list[int] = msgspec.field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS_SECONDS) + 1))
    seconds: float = 0
    received_bytes: int = 0
    sent_bytes: int = 0


class GatewayCounters(msgspec.Struct):
    worker: int
    pid: int
    connections: int = 0
    operations: dict[str, OperationCounters] = {}
    format: int = 1


def counters_path(folder: Folder, worker: int) -> Path:
    return folder.run / f"gateway.{worker}.counters"


def read_counters(folder: Folder) -> list[GatewayCounters]:
    """Those of this host's gateways."""
    found = []
    for path in sorted(folder.run.glob("gateway.*.counters")):
        try:
            found.append(msgspec.json.decode(path.read_bytes(), type=GatewayCounters))
        except FileNotFoundError, msgspec.DecodeError:
            continue  # Its gateway has just stopped, or a power cut emptied it.
    return found
