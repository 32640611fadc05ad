"""What runs on a worker. An attempt writes only under names of its own, and the driver picks one for each task."""

import functools
import os
import tempfile
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import msgspec

from crushstore.errors import CrushstoreError
from crushstore.host.folder import Folder, find
from crushstore.mapreduce.connection import Connection
from crushstore.mapreduce.job import INPUT_FILE_VARIABLES, Job, JobError, Reducer
from crushstore.mapreduce.running import functions, shuffle
from crushstore.mapreduce.running.attempt import Attempt, attempting
from crushstore.mapreduce.running.commands import CommandError, run_command
from crushstore.mapreduce.running.reading import SplitReader
from crushstore.mapreduce.splits import Piece


class Report(msgspec.Struct):
    host: str
    counters: Counter[tuple[str, str]]
    local_bytes: int = 0
    runs: list[list[shuffle.Segment]] = []  # Each has a segment for every reducer.
    part: str = ""  # The key of the task's output.
    part_bytes: int = 0


def _find_folder(cluster: str, directory: str) -> Folder:
    for candidate in (find(), find(directory)):
        if os.access(candidate.path, os.X_OK) and candidate.has_cluster() and candidate.config().cluster == cluster:
            return candidate
    raise JobError(
        f"a Dask worker on {os.uname().nodename} has no folder of this cluster.\n"
        "Run `crushstore join` there, and start the worker with CRUSHSTORE_DIR set to that folder."
    )


def host_name(cluster: str, directory: str) -> str:
    """This worker's host, as the cluster's map calls it."""
    return _find_folder(cluster, directory).config().host


@functools.cache
def _connection(cluster: str, directory: str) -> Connection:
    return Connection(_find_folder(cluster, directory).path)


def _file_of(piece: Piece) -> tuple[str, str]:
    return piece.bucket, piece.key


def _describe(pieces: Sequence[Piece]) -> str:
    others = len(set(map(_file_of, pieces))) - 1
    return pieces[0].url + (f" and {others:,} more files, up to {pieces[-1].url}" if others else "")


class _Task:
    def __init__(self, job: Job, number: int, attempt: Attempt, workplace: Path, *, is_map: bool) -> None:
        self.job = job
        self.attempt = attempt
        self.connection = _connection(job.cluster, job.directory)
        self.bucket = self.connection.run(self.connection.namespace.bucket(job.bucket))
        self.runs = shuffle.Runs(self.connection, self.bucket, job.scratch, job.secret)
        self.report = Report(self.connection.host, attempt.counters)
        self._workplace = workplace
        inherited = {name: value for name, value in os.environ.items() if name not in INPUT_FILE_VARIABLES}
        self._environment = inherited | job.environment
        self._environment |= {
            "PATH": os.pathsep.join([str(workplace), self._environment.get("PATH", os.defpath)]),
            "mapreduce_job_id": job.id,
            "mapreduce_job_reduces": str(job.reducers),
            "mapreduce_task_id": f"task_{job.id}_{'m' if is_map else 'r'}_{number:06}",
            "mapreduce_task_ismap": str(is_map).lower(),
            "mapreduce_task_partition": str(number),
        }
        for name, data in job.files.items():
            (workplace / name).parent.mkdir(parents=True, exist_ok=True)
            (workplace / name).write_bytes(data)
            (workplace / name).chmod(0o700)

    def mapped(self, pieces: Sequence[Piece]) -> Iterator[bytes]:
        mapper, reader = self.job.mapper, SplitReader(self.connection)
        if not isinstance(mapper, str):
            for piece, blocks in reader.read(pieces):
                checked = self.attempt.checking(blocks)
                yield from functions.run_mapper(mapper, checked, piece.url, is_output=not self.job.reducers)
        else:
            groups = [list(group) for _, group in groupby(pieces, _file_of)] if self.job.per_file else [list(pieces)]
            for group in groups:
                try:
                    yield from self._map_command(mapper, group, reader)
                except CommandError as error:
                    raise self._blame(mapper, group, error) from None
        self.report.local_bytes = reader.local_bytes

    def _map_command(self, mapper: str, pieces: Sequence[Piece], reader: SplitReader) -> Iterator[bytes]:
        environment = self._environment
        if _file_of(pieces[0]) == _file_of(pieces[-1]):
            environment = environment | dict.fromkeys(INPUT_FILE_VARIABLES, pieces[0].url)
        blocks = (block for _, blocks in reader.read(pieces) for block in blocks)
        return run_command(mapper, blocks, self.attempt, self._workplace, environment)

    def _blame(self, mapper: str, pieces: Sequence[Piece], error: CommandError) -> JobError:
        """Narrow a failure down to one file, by running the mapper on halves of what it was given."""
        if len(set(map(_file_of, pieces))) > 1:
            for half in (pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :]):
                try:
                    deque(self._map_command(mapper, half, SplitReader(self.connection)), maxlen=0)
                except CommandError as narrower:
                    return self._blame(mapper, half, narrower)
        return error.explain("mapper", mapper, _describe(pieces))

    def reduced(
        self, step: str | Reducer | None, batches: Iterable[list[str]], role: str, place: str
    ) -> Iterator[bytes]:
        blocks = self.attempt.checking(shuffle.as_lines(batches))
        if isinstance(step, str):
            try:
                yield from run_command(step, blocks, self.attempt, self._workplace, self._environment)
            except CommandError as error:
                raise error.explain(role, step, place) from None
        elif isinstance(self.job.mapper, str):
            yield from blocks
        else:
            yield from functions.run_reducer(step, blocks, role, place)

    def write_part(self, blocks: Iterable[bytes]) -> None:
        self.report.part = f"{self.job.scratch}{os.urandom(16).hex()}.part"
        self.report.part_bytes = self.connection.write(self.bucket, self.report.part, blocks)


@contextmanager
def _task(job: Job, number: int, *, is_map: bool) -> Iterator[_Task]:
    with attempting(job.id) as attempt, tempfile.TemporaryDirectory(prefix="crushstore-task-") as workplace:
        yield _Task(job, number, attempt, Path(workplace), is_map=is_map)


def run_map(job: Job, number: int, split: bytes) -> Report | CrushstoreError:
    """A failure is returned, since Dask would log a raised one as a crash."""
    pieces = msgspec.msgpack.decode(split, type=list[Piece])
    try:
        with _task(job, number, is_map=True) as task:
            if not job.reducers:
                task.write_part(task.mapped(pieces))
                return task.report
            for records in shuffle.sort(task.mapped(pieces)):
                batches: Iterable[list[str]] = [records]
                if job.combiner:
                    batches = shuffle.sort(task.reduced(job.combiner, batches, "combiner", _describe(pieces)))
                for batch in batches:
                    task.report.runs.append(task.runs.store([part] for part in shuffle.partition(batch, job.reducers)))
                    batch.clear()
                records.clear()
            return task.report
    except CrushstoreError as error:
        return error


def run_reduce(job: Job, number: int, segments: bytes) -> Report | CrushstoreError:
    try:
        with _task(job, number, is_map=False) as task:
            batches = task.runs.merged(msgspec.msgpack.decode(segments, type=list[shuffle.Segment]))
            task.write_part(task.reduced(job.reducer, batches, "reducer", f"part-{number:05}"))
            return task.report
    except CrushstoreError as error:
        return error
