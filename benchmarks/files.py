"""`put` and `get` of Python's standard library and of one large file, beside rclone on Ceph's gateway."""

import filecmp
import itertools
import os
import shutil
import sysconfig
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import CRUSHSTORE, OURS, BenchmarkError, Row, Run, Store, output_of, seconds_of

LARGE_MEBIBYTES = 512
RCLONE = (
    *("rclone", "--config=", "--transfers=32", "--s3-provider=Ceph", "--s3-env-auth", "--s3-no-head"),
    "--use-server-modtime",
)


def whole_library(scratch: Path) -> Path:
    """A copy of the standard library, with its tests and compiled files."""
    left_out = shutil.ignore_patterns("site-packages")
    return Path(shutil.copytree(sysconfig.get_path("stdlib"), scratch / "library", ignore=left_out))


def _rclone(store: Store, *arguments: object) -> None:
    env = {name: value for name, value in store.env.items() if name != "AWS_CA_BUNDLE"}
    output_of(*RCLONE, f"--s3-endpoint={store.env['AWS_ENDPOINT_URL']}", *arguments, env=env)


def _same(left: Path, right: Path) -> bool:
    files = [path.relative_to(left) for path in left.rglob("*") if path.is_file()]
    return len(filecmp.cmpfiles(left, right, files, shallow=False)[0]) == len(files)


def compare(run: Run) -> Iterator[Row | None]:
    library, large, back = whole_library(run.scratch), run.scratch / "large", run.scratch / "back"
    large.mkdir()
    with (large / "file").open("wb") as file:
        file.writelines(os.urandom(1 << 20) for _ in range(LARGE_MEBIBYTES))
    numbers = itertools.count()
    latest: dict[tuple[str, Path], str] = {}

    def put(store: Store, source: Path) -> float:
        remote = latest[store.name, source] = f"files/{next(numbers)}"
        if store.name == OURS:
            return seconds_of(lambda: store.output_of(*CRUSHSTORE, "put", "-r", source, remote))
        return seconds_of(lambda: _rclone(store, "copy", "--s3-no-check-bucket", source, f":s3:{remote}"))

    def get(store: Store, source: Path) -> float:
        if (store.name, source) not in latest:
            put(store, source)
        remote = latest[store.name, source]
        if store.name == OURS:
            seconds = seconds_of(lambda: store.output_of(*CRUSHSTORE, "get", "-r", remote, back))
        else:
            seconds = seconds_of(lambda: _rclone(store, "copy", "--fast-list", f":s3:{remote}", back))
        if not _same(source, back):
            raise BenchmarkError(f"{store.name} gave back something other than {source}")
        shutil.rmtree(back)
        return seconds

    count = sum(path.is_file() for path in library.rglob("*"))
    with run.beside("ceph") as stores:
        for store in stores:
            _rclone(store, "mkdir", ":s3:files")
        for source, name in ((library, f"{count:,} files of the standard library"), (large, f"{LARGE_MEBIBYTES} MiB")):
            for verb in (put, get):
                contenders = {store.name: partial(verb, store, source) for store in stores}
                yield run.take_turns(f"{verb.__name__} {name}", "s", contenders, higher_is_better=False, target=2)
