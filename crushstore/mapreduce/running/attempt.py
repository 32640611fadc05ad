"""One attempt at a task: its counters, and the switch that stops it."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from crushstore.mapreduce.job import JobError

MAX_COUNTERS = 1000

current: ContextVar[Attempt] = ContextVar("attempt")
_lock = threading.Lock()
_running: Counter[str] = Counter()
_stopped: set[str] = set()


class Attempt:
    def __init__(self, job_id: str) -> None:
        self.job_id = job_id
        self.counters: Counter[tuple[str, str]] = Counter()
        self.input_file = ""

    def count(self, group: str, name: str, amount: int) -> None:
        self.counters[group, name] += amount
        if len(self.counters) > MAX_COUNTERS:
            raise JobError(f"a task has more than {MAX_COUNTERS:,} counters, the last of them {group},{name}")

    def check(self) -> None:
        if self.job_id in _stopped:
            raise JobError("the job was stopped")

    def checking(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self.check()
            yield block


@contextmanager
def attempting(job_id: str) -> Iterator[Attempt]:
    attempt = Attempt(job_id)
    with _lock:
        attempt.check()
        _running[job_id] += 1
    token = current.set(attempt)
    try:
        yield attempt
    finally:
        current.reset(token)
        with _lock:
            _running.subtract([job_id])


def stop(job_id: str) -> int:
    """Tell a job's attempts in this process to stop, and return how many have yet to."""
    with _lock:
        _stopped.add(job_id)
        return _running[job_id]
