"""Takes a job from its inputs to `_SUCCESS`. Dask decides when and where each task runs, and runs a lost one again."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import msgspec

from crushstore.errors import CrushstoreError
from crushstore.host.folder import find
from crushstore.mapreduce import splits
from crushstore.mapreduce.connection import Connection
from crushstore.mapreduce.job import (
    Job,
    JobError,
    Mapper,
    Reducer,
    Result,
    asks_for_input_file,
    check_steps,
    read_shipped,
)
from crushstore.mapreduce.output import Output
from crushstore.mapreduce.running import tasks
from crushstore.mapreduce.workers.team import Task, Workers, connected

Progress = Callable[[str, int, int], None]


def run(
    input: str | Sequence[str],
    output: str,
    mapper: str | Mapper,
    reducer: str | Reducer | None = None,
    *,
    combiner: str | Reducer | None = None,
    reducers: int = 1,
    files: Iterable[str | os.PathLike[str]] = (),
    environment: Mapping[str, str] | None = None,
    per_file: bool = False,
    split_bytes: int | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    directory: Path | str | None = None,
    progress: Progress | None = None,
) -> Result:
    """Run a job, and return once its output is complete. A failure raises `JobError` and leaves no output.

    The steps are all shell commands or all functions. `mapper(line)` and `reducer(key, values)` yield
    `(key, value)` tuples of what JSON can hold. With no reducer, the output is the sorted pairs.

    `scheduler` is the address of a Dask scheduler, or a `distributed.Client`. Without it the job starts its own,
    with `workers` processes here. `progress(phase, done, total)` hears of each task that ends.
    """
    started = time.monotonic()
    shipped = read_shipped(files)
    check_steps(mapper, combiner, reducer, reducers, has_files=bool(shipped or environment))
    if split_bytes is not None and split_bytes < 1:
        raise JobError("a split must have at least 1 byte")
    if workers is not None and (workers < 0 or scheduler is not None):
        raise JobError("the number of workers must be 0 or more, and is only for a job that starts its own scheduler")
    per_file = isinstance(mapper, str) and (per_file or asks_for_input_file(mapper, shipped))
    place = find(directory)
    with closing(Connection(place.path)) as connection, ExitStack() as on_failure:
        target = connection.run(Output.at(connection.namespace, output))
        found = connection.run(splits.find_inputs(connection.namespace, [input] if isinstance(input, str) else input))
        job = Job(
            id=os.urandom(8).hex(),
            cluster=place.config().cluster,
            directory=str(place.path),
            bucket=target.bucket.info.name,
            scratch=target.scratch,
            secret=os.urandom(32),
            mapper=mapper,
            combiner=combiner,
            reducer=reducer,
            reducers=reducers,
            files=shipped,
            environment=dict(environment or {}),
            per_file=per_file,
        )
        connection.run(target.claim())
        on_failure.callback(_discard, connection, target)
        with connected(connection, job, scheduler, workers) as pool:
            planned = connection.run(_plan(found, pool, job, split_bytes))
            maps, reduces = _compute(pool, job, planned, progress or (lambda *_: None))
        parts = connection.run(target.publish([report.part for report in reduces or maps]))
        on_failure.pop_all()
    input_bytes = sum(file.head.size for file in found)
    return Result(
        output=target.url,
        parts=parts,
        input_files=len(found),
        input_bytes=input_bytes,
        output_bytes=sum(report.part_bytes for report in reduces or maps),
        shuffle_bytes=sum(segments[-1].end for report in maps for segments in report.runs),
        maps=len(maps),
        reduces=len(reduces),
        local_share=sum(report.local_bytes for report in maps) / input_bytes if input_bytes else 1.0,
        hosts=dict(Counter(report.host for report in maps + reduces)),
        counters=_sum_counters(maps + reduces),
        seconds=round(time.monotonic() - started, 3),
    )


def _discard(connection: Connection, target: Output) -> None:
    # If the cluster is what failed, the first error says so.
    with suppress(CrushstoreError):
        connection.run(target.discard())


async def _plan(found: list[splits.InputFile], pool: Workers, job: Job, split_bytes: int | None) -> list[splits.Split]:
    """On the connection's loop, which owns the map."""
    if len(pool.count_by_host) > 1:
        found = await splits.located(found)
    return splits.plan(found, pool.count_by_host, split_bytes, per_file=job.per_file, in_order=not job.reducers)


def _compute(
    pool: Workers, job: Job, planned: list[splits.Split], progress: Progress
) -> tuple[list[tasks.Report], list[tasks.Report]]:
    encode = msgspec.msgpack.encode
    maps = pool.run("map", tasks.run_map, [Task(encode(split.pieces), split.held) for split in planned], progress)
    runs = [segments for report in maps for segments in report.runs]
    shares = [
        [each[number] for each in runs if each[number].end > each[number].start] for number in range(job.reducers)
    ]
    return maps, pool.run("reduce", tasks.run_reduce, [Task(encode(share), Counter()) for share in shares], progress)


def _sum_counters(reports: list[tasks.Report]) -> dict[str, dict[str, int]]:
    total: Counter[tuple[str, str]] = Counter()
    for report in reports:
        total.update(report.counters)
    groups: dict[str, dict[str, int]] = {}
    for (group, name), amount in sorted(total.items()):
        groups.setdefault(group, {})[name] = amount
    return groups
