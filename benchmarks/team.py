"""A logged-in mount over TLS beside a direct one, and encrypted transfers beside clear ones. Needs root."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from benchmarks.harness import CRUSHSTORE, OURS, Row, Run, Store, output_of
from benchmarks.mount import Mounted, python_library
from benchmarks.s3 import MIB, s3load


def _mounts(run: Run) -> Iterator[Row | None]:
    library, archive = python_library(run.scratch), run.scratch / "library.tar"
    output_of("tar", "-cf", archive, "-C", library, ".")
    tree = archive, sum(1 for _ in library.rglob("*"))
    with run.crushstore("--host", "127.0.0.1", "--listen", "0.0.0.0") as host, ExitStack() as stack:
        place = run.scratch / "laptop" / "login"
        laptop = replace(host, directory=place, env=host.env | {"CRUSHSTORE_DIR": str(place)})
        host.output_of(*CRUSHSTORE, "mkdir", "files")
        laptop.output_of(*CRUSHSTORE, "login", host.env["AWS_ENDPOINT_URL"], "--ca", host.env["AWS_CA_BUNDLE"])
        mounts = {OURS: Mounted(laptop), "direct": Mounted(host)}
        for mounted in mounts.values():
            stack.callback(mounted.unmount)
            mounted.remount()
        for title, unit, case, *arguments in (
            ("create 10 KiB files with fsync", "files/s", Mounted.create, 1, 1),
            ("tar x", "entries/s", Mounted.untar, *tree),
            ("find -size", "entries/s", Mounted.find, *tree),
            ("ls -l", "files/s", Mounted.list_many),
            ("stat of a missing name", "calls/s", Mounted.miss),
            ("read 10 KiB files", "files/s", Mounted.read, 1),
            ("sequential write", "MiB/s", Mounted.write_large),
            ("sequential read", "MiB/s", Mounted.read_large),
            ("rename a file", "renames/s", Mounted.rename_file, 1),
            ("rm -r", "entries/s", Mounted.remove_tree, *tree),
        ):
            contenders = {name: partial(case, mounted, *arguments) for name, mounted in mounts.items()}
            yield run.take_turns(f"Logged in: {title}", unit, contenders, target=0.6)


def _encryption(run: Run) -> Iterator[Row | None]:
    def rate(store: Store, operation: str, bucket: str) -> float:
        return s3load(store, operation, 16 * MIB, 4, run.seconds, bucket)["mib_per_s"]

    with run.crushstore() as store:
        for command in ("enable", "--recovery-file", run.scratch / "recovery"), ("default", "sealed"):
            store.output_of(*CRUSHSTORE, "mkdir", "sealed" if "default" in command else "clear")
            store.output_of(*CRUSHSTORE, "encryption", *command)
        for operation in "put", "get":
            contenders = {
                OURS: partial(rate, store, operation, "sealed"),
                "clear": partial(rate, store, operation, "clear"),
            }
            yield run.take_turns(f"Encrypted: {operation.upper()} 16 MiB", "MiB/s", contenders, target=0.8)


def compare(run: Run) -> Iterator[Row | None]:
    if run.wants("Logged in"):
        yield from _mounts(run)
    if run.wants("Encrypted"):
        yield from _encryption(run)
