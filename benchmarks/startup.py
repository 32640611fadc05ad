"""How long a new cluster takes to serve, its memory at rest, and how long a command takes."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import CRUSHSTORE, OURS, Row, Run, Store, seconds_of

SETTLE_SECONDS = 3


def pss_megabytes(store: Store) -> float:
    """The memory of the store's processes, with each shared page counted once. They all have its folder in their
    command line or their environment."""
    total_kibibytes = 0
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if bytes(store.directory) in (process / "cmdline").read_bytes() + (process / "environ").read_bytes():
                total_kibibytes += sum(
                    map(int, re.findall(r"^Pss: +(\d+)", (process / "smaps_rollup").read_text(), re.M))
                )
        except OSError:
            continue
    return total_kibibytes * 1024 / 1e6


def compare(run: Run) -> Iterator[Row | None]:
    memory: dict[str, list[float]] = defaultdict(list)

    def start(name: str) -> float:
        with run.crushstore() if name == OURS else run.peer(name) as store:
            time.sleep(SETTLE_SECONDS)
            memory[name].append(pss_megabytes(store))
            return store.start_seconds

    contenders = {name: lambda name=name: start(name) for name in ([OURS] if run.alone else [OURS, "ceph"])}
    yield run.take_turns("A new cluster serves after", "s", contenders, higher_is_better=False)
    if memory:
        yield Row("Memory at rest (PSS)", "MB", memory, higher_is_better=False)
    with run.crushstore() as store:
        store.output_of(*CRUSHSTORE, "mkdir", "bucket", "bucket/folder")
        listing = {OURS: lambda: seconds_of(lambda: store.output_of(*CRUSHSTORE, "ls", "bucket"))}
        yield run.take_turns("`crushstore ls`", "s", listing, higher_is_better=False)
