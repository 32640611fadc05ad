"""S3 requests beside Ceph's gateway and SeaweedFS, by `peers/s3load`."""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from benchmarks.harness import PEERS, Row, Run, Store
from benchmarks.startup import pss_megabytes

KIB, MIB = 1 << 10, 1 << 20

# Title, operation, bytes in an object, connections, and the ratio to reach.
CASES = [
    ("PUT 4 KiB, 64 connections", "put", 4 * KIB, 64, 4),
    ("PUT 4 KiB, 1 connection", "put", 4 * KIB, 1, 2.5),
    ("GET 4 KiB, 64 connections", "get", 4 * KIB, 64, 3.5),
    ("GET 4 KiB, 1 connection", "get", 4 * KIB, 1, 3),
    ("HEAD, 64 connections", "head", 4 * KIB, 64, 2),
    ("DELETE, 64 connections", "delete", 4 * KIB, 64, 1),
    ("LIST pages of 1,000, 4 connections", "list", 16, 4, 3),
    ("PUT 200 KiB, 16 connections", "put", 200 * KIB, 16, 2),
    ("GET 200 KiB, 16 connections", "get", 200 * KIB, 16, 2),
    ("PUT 1.5 MiB, 8 connections", "put", 1536 * KIB, 8, 1.5),
    ("GET 1.5 MiB, 8 connections", "get", 1536 * KIB, 8, 1.5),
    ("PUT 16 MiB, 4 connections", "put", 16 * MIB, 4, 1.5),
    ("GET 16 MiB, 4 connections", "get", 16 * MIB, 4, 1.2),
]
# Each turn of a large PUT stops here, so that the peer's 10 GiB OSDs do not fill.
PUT_BYTES_FOR_EACH_TURN = 512 * MIB
PRELOADED = {"delete": 4000, "list": 5000}


def s3load(
    store: Store, operation: str, size: int, connections: int, seconds: int, bucket: str = "s3load", folders: int = 0
) -> dict[str, float]:
    """It fails if any request did, or if what was stored reads back wrong."""
    objects = PUT_BYTES_FOR_EACH_TURN // size if operation == "put" and size > 64 * KIB else PRELOADED.get(operation, 0)
    options = ("--size", size, "--concurrency", connections, "--seconds", seconds, "--objects", objects)
    options += ("--bucket", bucket, "--folders", folders)
    figures: dict[str, float] = json.loads(store.output_of(sys.executable, PEERS / "s3load", operation, *options))
    return figures


def compare(run: Run) -> Iterator[Row | None]:
    def measure(store: Store, operation: str, size: int, connections: int) -> float:
        return s3load(store, operation, size, connections, run.seconds)["ops_per_s"]

    with run.beside("ceph") as stores, ExitStack() as stack:
        if not run.alone:
            stores.append(stack.enter_context(replace(run, port=run.port + 50).peer("seaweed")))
        for title, operation, size, connections, target in CASES:
            contenders = {store.name: partial(measure, store, operation, size, connections) for store in stores}
            yield run.take_turns(title, "requests/s", contenders, target=target)
        memory = {store.name: [pss_megabytes(store)] for store in stores[:2]}
        yield Row("Memory after that load (PSS)", "MB", memory, higher_is_better=False, target=3)
