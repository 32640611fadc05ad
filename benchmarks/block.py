"""fio over NBD on a fully written image, beside Ceph's RBD served by `qemu-nbd`."""

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from benchmarks.harness import CRUSHSTORE, OURS, BenchmarkError, Row, Run, Store, output_of

IMAGE_SIZE = "1G"
# A quarter of the image's blocks, after the timed writes have had their share.
AGEING_SIZE = "256M"
START_SECONDS = 60

# Title, fio's pattern, block size, depth, and the ratio to reach.
Case = tuple[str, str, str, int, float]
READS: list[Case] = [
    ("4 KiB random read, depth 32", "randread", "4k", 32, 2),
    ("4 KiB random read, depth 1", "randread", "4k", 1, 1.5),
    ("1 MiB sequential read, depth 8", "read", "1m", 8, 1),
]
SEQUENTIAL_WRITE: Case = ("1 MiB sequential write, depth 8", "write", "1m", 8, 1.5)
RANDOM_WRITES: list[Case] = [
    ("4 KiB random write, depth 32", "randwrite", "4k", 32, 2),
    ("4 KiB random write, depth 1", "randwrite", "4k", 1, 1.5),
]
AGED_READS: list[Case] = [
    (f"{case[0]}, after random writes", *case[1:4], target) for case, target in zip(READS, (1, 0.75, 1.5), strict=True)
]


@contextmanager
def served(run: Run, store: Store) -> Iterator[str]:
    """Neither server caches: each answers a write once three copies have synced it."""
    socket = run.scratch / f"{store.name}.sock"
    if store.name == OURS:
        store.output_of(*CRUSHSTORE, "image", "create", "bench", IMAGE_SIZE)
        command = [*CRUSHSTORE, "image", "serve", "bench", "--socket", str(socket)]
    else:
        store.output_of("rbd", "create", "bench", "--size", IMAGE_SIZE)
        source = f"rbd:rbd/bench:conf={store.env['CEPH_CONF']}"
        command = ["qemu-nbd", "--persistent", "--format=raw", "--cache=none", f"--socket={socket}", source]
    with subprocess.Popen(command, env=store.env, stdout=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not socket.exists():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise BenchmarkError(f"the NBD server of {store.name} did not start")
                time.sleep(0.05)
            yield f"nbd+unix:///?socket={socket}"
        finally:
            server.terminate()


def fio(uri: str, pattern: str, block: str, depth: int, *options: str) -> float:
    job = ("--name=job", "--ioengine=nbd", f"--uri={uri}", f"--rw={pattern}", f"--bs={block}", f"--iodepth={depth}")
    output = output_of("fio", *job, "--randrepeat=0", "--output-format=json", *options)
    report = json.loads(output[output.index("{") :])["jobs"][0][pattern.removeprefix("rand")]
    return float(report["iops"])


def compare(run: Run) -> Iterator[Row | None]:
    def timed(uri: str, case: Case) -> float:
        return fio(uri, *case[1:4], "--time_based", f"--runtime={run.seconds}")

    def unit(case: Case) -> str:
        return "MiB/s" if case[2] == "1m" else "IOPS"

    with run.beside("ceph") as stores, ExitStack() as servers:
        uris = {store.name: servers.enter_context(served(run, store)) for store in stores}
        for uri in uris.values():
            fio(uri, "write", "1m", 8)
        for case in [*READS, SEQUENTIAL_WRITE]:
            contenders = {name: partial(timed, uri, case) for name, uri in uris.items()}
            yield run.take_turns(case[0], unit(case), contenders, target=case[4])

        # Our OSDs fold small writes when they are idle, which in turns would be at the peer's expense. So from here the
        # peer runs every case first. Ours follow with no pause, and read the image unfolded.
        cases = [case for case in RANDOM_WRITES + AGED_READS if run.wants(case[0])]
        rows = [Row(case[0], unit(case), {}, target=case[4]) for case in cases]
        first_aged = next((case for case in cases if case in AGED_READS), None)
        for name, uri in reversed(uris.items()):
            for case, row in zip(cases, rows, strict=True):
                if case is first_aged:
                    fio(uri, "randwrite", "4k", 32, f"--io_size={AGEING_SIZE}")
                row.samples[name] = [timed(uri, case) for _ in range(run.rounds)]
        yield from rows
