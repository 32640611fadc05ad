"""S3 requests beside Ceph's gateway, by `peers/s3load`."""

import json
import sys
from collections.abc import Iterator
from functools import partial

from benchmarks.harness import PEERS, Row, Run, Store
from benchmarks.startup import pss_megabytes

KIB, MIB = 1 << 10, 1 << 20

# Title, operation, bytes in an object, connections, and the ratio to reach.
CASES = [
    ("PUT 4 KiB, 64 connections", "put", 4 * KIB, 64, 5),
    ("GET 4 KiB, 64 connections", "get", 4 * KIB, 64, 2.5),
    ("PUT 4 KiB, 1 connection", "put", 4 * KIB, 1, 3),
    ("GET 4 KiB, 1 connection", "get", 4 * KIB, 1, 2),
    ("HEAD, 64 connections", "head", 4 * KIB, 64, 2),
    ("DELETE, 64 connections", "delete", 4 * KIB, 64, 3),
    ("LIST pages of 1,000, 4 connections", "list", 16, 4, 2),
    ("PUT 256 KiB, 16 connections", "put", 256 * KIB, 16, 2),
    ("GET 256 KiB, 16 connections", "get", 256 * KIB, 16, 2),
    ("PUT 16 MiB, 4 connections", "put", 16 * MIB, 4, 1.2),
    ("GET 16 MiB, 4 connections", "get", 16 * MIB, 4, 1.2),
]
# Each turn of a large PUT stops here, so that the peer's 10 GiB OSDs do not fill.
PUT_BYTES_FOR_EACH_TURN = 512 * MIB
PRELOADED = {"delete": 4000, "list": 5000}


def s3load(store: Store, operation: str, size: int, connections: int, seconds: int) -> dict[str, float]:
    """It fails if any request did, or if what was stored reads back wrong."""
    objects = PUT_BYTES_FOR_EACH_TURN // size if operation == "put" and size > 64 * KIB else PRELOADED.get(operation, 0)
    options = ("--size", size, "--concurrency", connections, "--seconds", seconds, "--objects", objects)
    figures: dict[str, float] = json.loads(store.output_of(sys.executable, PEERS / "s3load", operation, *options))
    return figures


def compare(run: Run) -> Iterator[Row | None]:
    def measure(store: Store, operation: str, size: int, connections: int) -> float:
        return s3load(store, operation, size, connections, run.seconds)["mib_per_s" if size > 64 * KIB else "ops_per_s"]

    with run.beside("ceph") as stores:
        for title, operation, size, connections, target in CASES:
            contenders = {store.name: partial(measure, store, operation, size, connections) for store in stores}
            yield run.take_turns(title, "MiB/s" if size > 64 * KIB else "requests/s", contenders, target=target)
        memory = {store.name: [pss_megabytes(store)] for store in stores}
        yield Row("Memory after that load (PSS)", "MB", memory, higher_is_better=False, target=3)
