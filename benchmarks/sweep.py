"""Every operation through every interface, at each size and depth. Example: python -m benchmarks.sweep empty

It has no peer: it is for finding the cell that is out of line with its neighbours.
"""

import argparse
import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import uvloop

from benchmarks import interfaces
from benchmarks.harness import CRUSHSTORE, Run, Store, output_of
from benchmarks.healing import fill
from benchmarks.interfaces import BUCKET, Batch, Measured, Operations

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
# Title, bytes, in flight and files. Sixty-four files of 1 GiB at once would only measure the disk's size.
CASES = [
    ("1 KiB, 1", KIB, 1, 150),
    ("1 KiB, 64", KIB, 64, 1000),
    ("100 KiB, 1", 100 * KIB, 1, 50),
    ("100 KiB, 64", 100 * KIB, 64, 256),
    ("1 MiB, 1", MIB, 1, 20),
    ("1 MiB, 64", MIB, 64, 128),
    ("1 GiB, 1", GIB, 1, 1),
]
INTERFACES = ["s3", "webhdfs", "native", "fsspec", "command_line", "mount", "nbd"]
CONDITIONS = {"empty": INTERFACES, "https": INTERFACES[:2], "slow-sync": INTERFACES, "million": INTERFACES}
SLOW_SYNC = """import os, time
for name in "fsync", "fdatasync":
    setattr(os, name, lambda descriptor, sync=getattr(os, name): sync(descriptor) or time.sleep(0.005))
"""


@contextmanager
def cluster(run: Run, condition: str) -> Iterator[Store]:
    arguments: tuple[object, ...] = ()
    variables = {}
    if condition == "https":
        certificate, key = run.scratch / "certificate.pem", run.scratch / "key.pem"
        subject = "-subj", "/CN=sweep", "-addext", "subjectAltName=IP:127.0.0.1"
        output_of("openssl", "req", "-x509", "-newkey", "rsa", "-nodes", *subject, "-out", certificate, "-keyout", key)
        arguments, variables = ("--cert", certificate, "--key", key), {"CURL_CA_BUNDLE": str(certificate)}
    elif condition == "slow-sync":
        (run.scratch / "sitecustomize.py").write_text(SLOW_SYNC)
        variables = {"PYTHONPATH": str(run.scratch)}
    with patch.dict(os.environ, variables), run.crushstore(*arguments) as store:
        store.output_of(*CRUSHSTORE, "mkdir", BUCKET)
        if condition == "million":
            uvloop.run(fill(store.directory, BUCKET, 1_000_000))
        yield store


def _cell(operations: Operations, name: str, batch: Batch) -> str:
    started = time.perf_counter()
    result = operations[name](batch)
    rate = batch.count / (result if isinstance(result, Measured) else time.perf_counter() - started)
    if name in ("write", "read", "copy") and batch.size >= MIB:
        return f"{rate * batch.size / MIB:,.0f} MiB/s"
    return f"{rate:,.0f}"


def sweep(run: Run, condition: str, cases: list[tuple[str, int, int, int]]) -> None:
    print(f"\n## {condition}\n\n| Files a second; size, in flight | {' | '.join(case[0] for case in cases)} |")
    print("|---" * (len(cases) + 1) + "|")
    for size in {case[1] for case in cases}:
        with (run.scratch / str(size)).open("wb") as file:
            file.writelines([os.urandom(min(size, MIB))] * max(size // MIB, 1))
    with cluster(run, condition) as store:
        for interface in filter(run.wants, CONDITIONS[condition]):
            with getattr(interfaces, interface)(run, store) as operations:
                rows: dict[str, list[str]] = {name: [] for name in operations}
                for number, (_, size, in_flight, count) in enumerate(cases):
                    files = 1 if interface == "command_line" and in_flight == 1 else count
                    batch = Batch(f"{interface}{number}", run.scratch / str(size), size, files, in_flight)
                    for name, cells in rows.items():
                        cells.append(_cell(operations, name, batch))
            for name, cells in rows.items():
                print(f"| {interface.replace('_', ' ')}, {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("conditions", nargs="*", help=f"any of {', '.join(CONDITIONS)}; default: all")
    parser.add_argument("--only", default="", help=f"a regular expression over {', '.join(INTERFACES)}")
    parser.add_argument("--sizes", default="", help="a regular expression over the columns' titles")
    parser.add_argument("--port", type=int, default=16000)
    parser.add_argument("--scratch", type=Path, help="a folder on the drive to measure, with 50 GB free")
    options = parser.parse_args()
    if unknown := set(options.conditions) - set(CONDITIONS):
        parser.error(f"there is no condition {unknown.pop()!r}")
    for condition in options.conditions or CONDITIONS:
        with tempfile.TemporaryDirectory(prefix="bench-", dir=options.scratch) as scratch:
            cases = [case for case in CASES if re.search(options.sizes, case[0])]
            sweep(Run(Path(scratch), options.port, 1, 1, options.only), condition, cases)


if __name__ == "__main__":
    main()
