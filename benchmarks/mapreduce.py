"""Word count on real text: one large file beside a shell pipeline, and many small ones beside Spark on HDFS.

Every run's counts are checked against those of `sort | uniq -c`. TEXT_SCALE=0.1 makes the inputs a tenth as large.
"""

import hashlib
import itertools
import os
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import uvloop

from benchmarks.harness import CRUSHSTORE, OURS, BenchmarkError, Row, Run, Store, output_of, seconds_of
from crushstore.host import supervisor
from crushstore.host.folder import find

SCALE = float(os.environ.get("TEXT_SCALE", 1))
LARGE_BYTES = int((1 << 30) * SCALE)
SMALL_FILES, SMALL_BYTES = int(50_000 * SCALE), 10 << 10
WORDS = r"tr -s ' \t' '\n'", "uniq -c"
EXAMPLE = Path(__file__).parent.parent / "examples/word_count"
SCRIPTS = f"{sys.executable} {EXAMPLE}/mapper.py", f"{sys.executable} {EXAMPLE}/reducer.py"
SPARK_JOB = Path(__file__).parent / "peers/spark_word_count.py"


def _texts() -> Iterator[bytes]:
    """Python's library, the installed packages and the C headers, over again once they run out."""
    roots = {sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "/usr/include"}
    paths = sorted({path for root in roots for kind in ("py", "h", "txt") for path in Path(root).rglob(f"*.{kind}")})
    for path in itertools.cycle(paths):
        # Spark and the shell would disagree on what these mean.
        if path.is_file() and (text := path.read_bytes()).isascii() and b"\r" not in text:
            yield text


def _pieces(size: int) -> Iterator[bytes]:
    """Whole lines, about `size` bytes at a time."""
    rest = b""
    for text in _texts():
        rest, start = rest + text, 0
        while end := rest.find(b"\n", start + size - 40) + 1:
            yield rest[start:end]
            start = end
        rest = rest[start:]


def _digest(lines: Iterable[bytes]) -> bytes:
    """Of lines in any order. `tr` gives an empty word if its input starts with a blank, and that is left out."""
    kept = sorted(line.strip(b" \n") for line in lines if not line.strip(b" \n").isdigit())
    return hashlib.sha256(b"\n".join(kept)).digest()


class _Case:
    def __init__(self, store: Store, source: Path, steps: tuple[str, str]) -> None:
        self.store, self.source, self.steps = store, source, steps
        self.expected: bytes | None = None

    def pipeline(self) -> float:
        sort = f"sort -S 25% -T {self.source.parent}"
        script = f"find {self.source} -type f -exec cat {{}} + | {self.steps[0]} | {sort} | {self.steps[1]}"
        result = self.source.parent / "counts"
        seconds = seconds_of(lambda: output_of("sh", "-c", f"{script} > {result}", env=os.environ | {"LC_ALL": "C"}))
        self.expected = _digest(result.read_bytes().split(b"\n")[:-1])
        return seconds

    def check(self, name: str, output: str) -> None:
        if self.expected is None:
            self.pipeline()
        if _digest(output.encode().split(b"\n")[:-1]) != self.expected:
            raise BenchmarkError(f"the counts of {name} are not those of the pipeline")

    def job(self, watch: Callable[[psutil.Popen], object] = psutil.Popen.wait) -> float:
        paths = "--input", f"text/{self.source.name}", "--output", "text/out"
        steps = "--mapper", self.steps[0], "--reducer", self.steps[1], "--cmdenv", "LC_ALL=C"
        started = time.perf_counter()
        process = psutil.Popen(
            [*CRUSHSTORE, "mapreduce", *paths, *steps], env=self.store.env, stdout=subprocess.DEVNULL
        )
        watch(process)
        if process.wait():
            raise BenchmarkError("the job failed")
        seconds = time.perf_counter() - started
        self.check(OURS, self.store.output_of(*CRUSHSTORE, "cat", "text/out/part-00000"))
        self.store.output_of(*CRUSHSTORE, "rm", "-r", "text/out")
        return seconds

    def job_with_kills(self) -> float:
        def kill(job: psutil.Popen) -> None:
            [osd] = [each for each in uvloop.run(supervisor.daemons(place)) if each.name == "osd.1"]
            commands: set[psutil.Process] = set()
            while job.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    workers = [worker for pool in job.children() for worker in pool.children()]
                    for worker in workers:
                        commands.update(running := worker.children())
                        # With more commands than workers, some task has ended and its runs must outlive the kills.
                        if running and len(commands) > len(workers) and osd.pid:
                            worker.kill()
                            os.kill(osd.pid, signal.SIGKILL)
                            return
                time.sleep(0.1)
            raise BenchmarkError("the job ended before a worker could be killed")

        place = find(self.store.directory)
        return self.job(kill)

    def peak_megabytes(self) -> float:
        peak = 0

        def watch(job: psutil.Popen) -> None:
            nonlocal peak
            while job.poll() is None:
                with suppress(psutil.Error):
                    peak = max(peak, sum(each.memory_full_info().pss for each in [job, *job.children(recursive=True)]))
                time.sleep(0.2)

        self.job(watch)
        return peak / 1e6


def compare(run: Run) -> Iterator[Row | None]:
    with run.crushstore() as store:
        store.output_of(*CRUSHSTORE, "mkdir", "text")

        @cache
        def case(name: str, steps: tuple[str, str] = WORDS) -> _Case:
            source = run.scratch / name
            if not source.exists():
                source.mkdir()
                if name == "small":
                    for number, piece in enumerate(itertools.islice(_pieces(SMALL_BYTES), SMALL_FILES)):
                        (source / str(number)).write_bytes(piece)
                else:
                    size = LARGE_BYTES // (10 if name == "tenth" else 1)
                    with (source / "text").open("wb") as file:
                        file.writelines(itertools.islice(_pieces(1 << 16), size >> 16))
                store.output_of(*CRUSHSTORE, "put", "-r", source, f"text/{name}")
            return _Case(store, source, steps)

        def turns(title: str, contenders: dict[str, Callable[[], float]], target: float | None = None) -> Row | None:
            # The peer goes first, since the pipeline's counts are what the job's are checked against.
            chosen = {name: work for name, work in contenders.items() if name == OURS or not run.alone}
            unit = "MB" if "memory" in title else "s"
            return run.take_turns(title, unit, chosen, higher_is_better=False, target=target)

        large, small = f"{LARGE_BYTES >> 20:,} MiB", f"{SMALL_FILES:,} files of 10 KiB"
        for title, steps, target in (
            (f"word count of {large} with tr and uniq", WORDS, 1),
            (f"word count of {large} with Python scripts", SCRIPTS, 1),
            (f"sort of the lines of {large}", ("cat", "cat"), None),
        ):
            contenders: dict[str, Callable[[], float]] = {
                "pipeline": lambda steps=steps: case("large", steps).pipeline(),
                OURS: lambda steps=steps: case("large", steps).job(),
            }
            yield turns(title, contenders, target)
        yield turns(
            f"word count of {large}, a worker and an OSD killed", {OURS: lambda: case("large", WORDS).job_with_kills()}
        )
        yield turns("memory of word count on a tenth of that", {OURS: lambda: case("tenth").peak_megabytes()})
        yield turns(f"memory of word count on {large}", {OURS: lambda: case("large", WORDS).peak_megabytes()})
        yield turns(
            f"word count of {small}, a worker and an OSD killed", {OURS: lambda: case("small").job_with_kills()}
        )
        title = f"word count of {small}"
        if run.alone or not run.wants(title):
            yield turns(title, {OURS: lambda: case("small").job()})
            return
        with run.peer("hdfs") as hdfs:
            _spark(hdfs, "put", case("small").source)
            yield turns(title, {"Spark on HDFS": lambda: _count(hdfs, case("small")), OURS: case("small").job}, 3)


def _spark(hdfs: Store, *arguments: object) -> str:
    env = hdfs.env | {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    return output_of(sys.executable, SPARK_JOB, hdfs.env["HDFS_URL"], *arguments, env=env)


def _count(hdfs: Store, case: _Case) -> float:
    seconds = seconds_of(lambda: _spark(hdfs, "count"))
    case.check("Spark", _spark(hdfs, "take"))
    return seconds
