"""Incremental backup of an image, beside `rbd export-diff` and `rbd import-diff`. Each time is a whole command's."""

import time
from collections.abc import Iterator

from benchmarks.block import fio, served
from benchmarks.harness import CRUSHSTORE, OURS, Row, Run, Store

DATA_SIZE = "256M"
CHANGE_SIZE = "4M"


def _seconds(store: Store, *command: str) -> float:
    began = time.monotonic()
    store.output_of(*command)
    return time.monotonic() - began


def _backups(run: Run, store: Store) -> Iterator[tuple[float, float]]:
    """Yield the seconds to export and to apply each of a chain of changes."""
    ours, raw = store.name == OURS, str(run.scratch / f"{store.name}.raw")
    tool = (*CRUSHSTORE, "image") if ours else ("rbd",)
    snapshot = (*tool, "snapshot") if ours else (*tool, "snap", "create")
    with served(run, store) as uri:
        fio(uri, "write", "1m", 8, f"--size={DATA_SIZE}")
        store.output_of(*snapshot, "bench@0")
        store.output_of(*tool, "export", "bench@0", raw)
        store.output_of(*tool, "import", raw, "copy")
        store.output_of(*snapshot, "copy@0")
        for number in range(run.rounds + 1):
            fio(uri, "randwrite", "4k", 32, f"--size={DATA_SIZE}", f"--io_size={CHANGE_SIZE}")
            name, file = f"bench@{number + 1}", f"{raw}.{number}"
            store.output_of(*snapshot, name)
            if ours:
                export, apply = ("export", name, file, "--since", f"bench@{number}"), "apply"
            else:
                export, apply = ("export-diff", name, file, "--from-snap", str(number)), "import-diff"
            yield _seconds(store, *tool, *export), _seconds(store, *tool, apply, file, "copy")


def compare(run: Run) -> Iterator[Row | None]:
    with run.beside("ceph") as stores:
        times = {store.name: list(_backups(run, store)) for store in stores}
    for title, turns, column in [
        ("Export 1,024 scattered 4 KiB changes", slice(1, None), 0),
        ("Apply them, the first time", slice(1), 1),
        ("Apply them, later", slice(1, None), 1),
    ]:
        samples = {name: [turn[column] for turn in found[turns]] for name, found in times.items()}
        yield Row(title, "s", samples, higher_is_better=False, target=2)
