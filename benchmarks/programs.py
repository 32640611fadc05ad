"""Everyday programs in the mount, beside its peers. Needs root, git, rsync and a package index."""

import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

from benchmarks.harness import Row, Run, output_of, seconds_of
from benchmarks.mount import Mounted, mounted_stores, python_library

PACKAGE = "rich"


def compare(run: Run) -> Iterator[Row | None]:
    source, wheels = python_library(run.scratch), run.scratch / "wheels"
    repository = run.scratch / "repository.git"
    git = "git", "--git-dir", repository, "--work-tree", source, "-c", "user.name=bench", "-c", "user.email=bench"
    output_of("git", "init", "--bare", repository)
    output_of(*git, "add", "--all")
    output_of(*git, "commit", "--message", "Everything")
    output_of(sys.executable, "-m", "pip", "download", "--dest", wheels, PACKAGE)
    clones: dict[Mounted, Path] = {}
    environments: dict[Mounted, Path] = {}

    def rsync(mounted: Mounted) -> float:
        return seconds_of(partial(output_of, "rsync", "-a", f"{source}/", mounted.new_folder()))

    def clone(mounted: Mounted) -> float:
        clones[mounted] = mounted.new_folder()
        return seconds_of(partial(output_of, "git", "clone", f"file://{repository}", clones[mounted]))

    @cache
    def settled(folder: Path) -> Path:
        """The first status after a clone also rewrites the index."""
        output_of("git", "-C", folder, "status")
        return folder

    def status(mounted: Mounted) -> float:
        if mounted not in clones:
            clone(mounted)
        folder = settled(clones[mounted])
        mounted.remount()
        return seconds_of(partial(output_of, "git", "-C", folder, "status"))

    def install(mounted: Mounted) -> float:
        folder = environments[mounted] = mounted.new_folder()
        pip = folder / "bin/python", "-m", "pip", "install", "--no-index", "--find-links", wheels, PACKAGE
        return seconds_of(lambda: (output_of(sys.executable, "-m", "venv", folder), output_of(*pip)))

    def load(mounted: Mounted) -> float:
        if mounted not in environments:
            install(mounted)
        mounted.remount()
        imports = f"import pip._internal.commands.install, {PACKAGE}.markdown"
        return seconds_of(partial(output_of, environments[mounted] / "bin/python", "-c", imports))

    cases: dict[str, Callable[[Mounted], float]] = {
        "rsync -a of Python's library": rsync,
        "git clone of it": clone,
        "git status, fresh mount": status,
        f"Make a venv and pip install {PACKAGE}": install,
        "Import from that venv, fresh mount": load,
    }
    with mounted_stores(run) as mounts:
        for title, case in cases.items():
            contenders = {name: partial(case, mounted) for name, mounted in mounts.items()}
            yield run.take_turns(title, "s", contenders, higher_is_better=False)
