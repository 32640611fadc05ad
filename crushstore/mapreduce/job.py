"""What a job is asked to do, and what it reports."""

import os
import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import msgspec

from crushstore.errors import CrushstoreError

MAX_REDUCERS = 10_000
MAX_SHIPPED_BYTES = 256 << 20
INPUT_FILE_VARIABLES = ("mapreduce_map_input_file", "map_input_file")

Mapper = Callable[[str], Iterable[tuple[Any, Any]]]
Reducer = Callable[[Any, Iterator[Any]], Iterable[tuple[Any, Any]]]


class JobError(CrushstoreError):
    """The job was refused or has failed. It left no output."""


class Job(msgspec.Struct, frozen=True):
    """All that a task needs besides its input."""

    id: str
    cluster: str
    directory: str
    bucket: str
    scratch: str  # The prefix under which tasks write.
    secret: bytes  # Seals the shuffle, and is stored nowhere.
    mapper: str | Mapper
    combiner: str | Reducer | None
    reducer: str | Reducer | None
    reducers: int
    files: dict[str, bytes]
    environment: dict[str, str]
    per_file: bool


class Result(msgspec.Struct):
    output: str
    parts: list[str]  # As `crush://` URLs.
    input_files: int
    input_bytes: int
    output_bytes: int
    shuffle_bytes: int
    maps: int
    reduces: int
    local_share: float  # Of the input's bytes, those whose task ran on a host with a copy that it may read.
    hosts: dict[str, int]  # How many tasks each ran.
    counters: dict[str, dict[str, int]]
    seconds: float


def check_steps(mapper: object, combiner: object, reducer: object, reducers: int, *, has_files: bool) -> None:
    if not 0 <= reducers <= MAX_REDUCERS:
        raise JobError(f"the number of reducers must be from 0 to {MAX_REDUCERS:,}, not {reducers}")
    if not reducers and (reducer is not None or combiner is not None):
        raise JobError("a job with 0 reducers only maps, so it takes no reducer and no combiner")
    steps = [mapper, *(step for step in (combiner, reducer) if step is not None)]
    if all(map(callable, steps)):
        if has_files:
            raise JobError("files and variables are for commands. A function takes what it refers to with it.")
    elif not all(isinstance(step, str) for step in steps):
        raise JobError("the mapper, the combiner and the reducer must be all commands or all functions")
    elif not all(str(step).strip() for step in steps):
        raise JobError("a command is empty. To pass lines on unchanged, use: cat")


def read_shipped(paths: Iterable[str | os.PathLike[str]]) -> dict[str, bytes]:
    """Each file by its name, and also by the relative path that was typed, since a command may use either."""
    shipped: dict[str, bytes] = {}
    room = MAX_SHIPPED_BYTES
    for path in map(Path, paths):
        try:
            with path.open("rb") as file:
                data = file.read(room + 1)
        except OSError as error:
            raise JobError(f"cannot ship {path}: {error.strerror}") from error
        if (room := room - len(data)) < 0:
            raise JobError(f"{path} takes the shipped files past their limit of {MAX_SHIPPED_BYTES >> 20} MiB")
        is_below = not path.is_absolute() and ".." not in path.parts
        for name in {path.name, str(path) if is_below else path.name}:
            if shipped.setdefault(name, data) != data:
                raise JobError(f"two different files would be shipped as {name}")
    return shipped


def asks_for_input_file(command: str, shipped: Mapping[str, bytes]) -> bool:
    """Whether the mapper mentions the variable. One process has one environment, so it then gets only one file."""
    needle = INPUT_FILE_VARIABLES[-1].encode()
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise JobError(f"the mapper's command is malformed: {error}") from error
    texts = [os.fsencode(command), *shipped.values()]
    for word in words:
        path = word if PurePath(word).is_absolute() else shutil.which(word)
        if path and os.path.isfile(path) and os.access(path, os.R_OK):
            with open(path, "rb") as file:
                texts.append(file.read(MAX_SHIPPED_BYTES))
    return any(needle in text for text in texts)
