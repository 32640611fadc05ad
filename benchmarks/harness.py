"""Starting the stores, giving them turns, and summing up."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

OURS = "crushstore"
PEERS = Path(__file__).parent / "peers"
HDFS_SCRIPT = Path(__file__).parent.parent / "crushstore/bench/hdfs"
CRUSHSTORE = (sys.executable, "-P", "-m", "crushstore")
PEER_PORT_OFFSETS = {"ceph": 100, "hdfs": 100, "seaweed": 100, "juicefs": 150}
TABLE_HEAD = "| Case | crushstore | Peer | Ratio | Target |\n|---|---|---|---|---|"


class BenchmarkError(Exception):
    pass


def output_of(*command: object, env: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)
    if done.returncode:
        raise BenchmarkError(f"{shlex.join(done.args)} failed: {done.stderr or done.stdout}")
    return done.stdout


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass
class Row:
    title: str
    unit: str
    samples: dict[str, list[float]]
    higher_is_better: bool = True
    target: float | None = None  # The ratio to reach.
    against: str | None = None  # The one peer that the ratio is taken to, where only that one does the same work.

    @property
    def ratio(self) -> float | None:
        """How many times better we are than the best peer."""
        peers = [median(each) for name, each in self.samples.items() if name != OURS and self.against in (None, name)]
        if not peers:
            return None
        ours = median(self.samples[OURS])
        better, worse = (ours, max(peers)) if self.higher_is_better else (min(peers), ours)
        return better / worse if worse else float("inf")

    def _cell(self, name: str) -> str:
        values = self.samples[name]
        spread = f" ({_figure(min(values))} to {_figure(max(values))})" if len(values) > 1 else ""
        return _figure(median(values)) + spread

    def markdown(self) -> str:
        peers = "; ".join(f"{name} {self._cell(name)}" for name in self.samples if name != OURS)
        ratio = (
            "" if self.ratio is None else f"{self.ratio:.{1 if self.ratio >= 2 else 2}f}x {self.against or ''}".rstrip()
        )
        missed = self.target and self.ratio is not None and self.ratio < self.target
        target = f"{self.target:g}x{', missed' if missed else ''}" if self.target else ""
        return f"| {self.title}, {self.unit} | {self._cell(OURS)} | {peers} | {ratio} | {target} |"


@dataclass
class Store:
    """A running store. `env` is a whole environment in which its clients find it."""

    name: str
    directory: Path
    env: dict[str, str]
    start_seconds: float

    def output_of(self, *command: object) -> str:
        return output_of(*command, env=self.env)


def _exports(text: str) -> dict[str, str]:
    return dict(word.split("=", 1) for word in shlex.split(text) if "=" in word)


@dataclass
class Run:
    scratch: Path
    port: int
    rounds: int
    seconds: int
    only: str = ""
    alone: bool = False

    def wants(self, title: str) -> bool:
        return re.search(self.only, title) is not None

    def take_turns(
        self,
        title: str,
        unit: str,
        contenders: Mapping[str, Callable[[], float]],
        *,
        higher_is_better: bool = True,
        target: float | None = None,
        against: str | None = None,
    ) -> Row | None:
        """Measure each once a round. The order flips each round, so that a drifting machine favours nobody."""
        if not self.wants(title):
            return None
        samples: dict[str, list[float]] = {name: [] for name in contenders}
        for number in range(self.rounds):
            for name in list(contenders)[:: -1 if number % 2 else 1]:
                os.sync()
                try:
                    samples[name].append(contenders[name]())
                except BenchmarkError as error:
                    raise BenchmarkError(f"{title}, on {name}: {error}") from error
        return Row(title, unit, samples, higher_is_better, target, against)

    @contextmanager
    def crushstore(self, *up_arguments: object) -> Iterator[Store]:
        directory = self.scratch / OURS
        env = os.environ | {"CRUSHSTORE_DIR": str(directory), "AWS_EC2_METADATA_DISABLED": "true"}
        up = (*CRUSHSTORE, "up", "--detach", "--port", self.port, *up_arguments)
        try:
            seconds = seconds_of(lambda: output_of(*up, env=env))
            yield Store(OURS, directory, env | _exports(output_of(*CRUSHSTORE, "env", env=env)), seconds)
        finally:
            subprocess.run([*CRUSHSTORE, "down", "--force"], env=env, capture_output=True)
            shutil.rmtree(directory, ignore_errors=True)

    @contextmanager
    def peer(self, name: str, **variables: str) -> Iterator[Store]:
        """Start "hdfs", or a store in `peers/`. `variables` are the script's own, such as `OSDS`."""
        directory, env = self.scratch / name, os.environ | variables
        script = HDFS_SCRIPT if name == "hdfs" else PEERS / name
        has_env = name not in ("gluster", "juicefs")
        port = [self.port + PEER_PORT_OFFSETS[name]] if name in PEER_PORT_OFFSETS else []
        try:
            seconds = seconds_of(lambda: output_of(script, "up", directory, *port, env=env))
            yield Store(
                name, directory, env | _exports(output_of(script, "env", directory) if has_env else ""), seconds
            )
        finally:
            output_of(script, "down", directory)
            shutil.rmtree(directory, ignore_errors=True)

    @contextmanager
    def beside(self, peer: str, *up_arguments: object) -> Iterator[list[Store]]:
        """Our cluster and, unless the run is alone, the peer's."""
        with self.crushstore(*up_arguments) as ours:
            if self.alone:
                yield [ours]
                return
            with self.peer(peer) as theirs:
                yield [ours, theirs]
