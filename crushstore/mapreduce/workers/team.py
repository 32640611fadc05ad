"""The Dask workers that a job runs on: those of a scheduler that it was given, or of one that it starts."""

import asyncio
import logging
import os
import queue
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from crushstore.admin import worker_hosts
from crushstore.errors import CrushstoreError
from crushstore.host.folder import Folder, find
from crushstore.mapreduce.connection import Connection
from crushstore.mapreduce.job import Job, JobError
from crushstore.mapreduce.running import attempt, tasks
from crushstore.mapreduce.workers.order import Order, as_line, core_count, new_credentials, pool_command

CONNECT_SECONDS = 10
WORKERS_SECONDS = 60
STOP_SECONDS = 10
POLL_SECONDS = 0.02
# A host is as good as the best one for a task if it holds this share of what that one does.
NEAR_SHARE = 0.9

log = logging.getLogger(__name__)


class Task(NamedTuple):
    input: bytes
    held: Counter[str]


def _carry(job: Job) -> Job:
    return job


class Workers:
    def __init__(self, client: Any, job: Job, expected: int) -> None:
        self._client = client
        self._job_id = job.id
        self._futures: list[Any] = []
        self._seen_at = time.monotonic()
        deadline = self._seen_at + WORKERS_SECONDS / 2
        while len(threads := self._threads()) < (expected if time.monotonic() < deadline else 1):
            time.sleep(POLL_SECONDS)
        self._addresses: defaultdict[str, list[str]] = defaultdict(list)
        self.count_by_host: Counter[str] = Counter()
        for address, host in client.run(tasks.host_name, job.cluster, job.directory).items():
            self._addresses[host].append(address)
            self.count_by_host[host] += threads.get(address, 1)
        try:
            # As a task's result, the job goes once to each worker, and is made again if they all die.
            self._job = client.submit(_carry, job, key=f"job-{job.id}")
        except TypeError as error:
            raise JobError(f"the job's functions cannot be sent to workers: {error.__cause__ or error}") from error

    def _threads(self) -> dict[str, int]:
        threads: dict[str, int] = self._client.nthreads()
        if threads:
            self._seen_at = time.monotonic()
        elif time.monotonic() > self._seen_at + WORKERS_SECONDS:
            raise JobError(f"the Dask scheduler has had no worker for {WORKERS_SECONDS} seconds")
        return threads

    def _near(self, held: Counter[str]) -> dict[str, Any]:
        least = max(held[host] for host in self._addresses) * NEAR_SHARE
        hosts = [host for host in self._addresses if held[host] >= least]
        if len(hosts) == len(self._addresses):
            return {}
        return {"workers": [each for host in hosts for each in self._addresses[host]], "allow_other_workers": True}

    def run(
        self, phase: str, work: Callable[..., object], todo: Sequence[Task], progress: Callable[[str, int, int], None]
    ) -> list[tasks.Report]:
        """One report for each task, in order. The first failure ends the job."""
        ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for number, task in enumerate(todo):
            key = (f"{phase}-{self._job_id}", number)
            future = self._client.submit(work, self._job, number, task.input, key=key, **self._near(task.held))
            future.add_done_callback(ended.put)
            self._futures.append(future)
        reports: dict[int, tasks.Report] = {}
        while len(reports) < len(todo):
            progress(phase, len(reports), len(todo))
            try:
                future = ended.get(timeout=1)
            except queue.Empty:
                self._threads()
                continue
            reports[future.key[1]] = self._report(future, f"{phase} task {future.key[1]}")
            # Dask would run it again if the worker that holds its report were lost.
            future.release()
        progress(phase, len(todo), len(todo))
        return [reports[number] for number in range(len(todo))]

    def _report(self, future: Any, name: str) -> tasks.Report:
        from distributed import KilledWorker

        while True:
            try:
                report: tasks.Report | CrushstoreError = future.result(timeout=CONNECT_SECONDS)
            except TimeoutError:
                self._threads()
                continue
            except KilledWorker as error:
                raise JobError(f"every worker that ran {name} died. Does it crash, or run out of memory?") from error
            except Exception as error:
                raise JobError(f"{name} failed: {error!r}") from error
            if isinstance(report, CrushstoreError):
                raise JobError(str(report))
            return report

    def stop(self) -> None:
        """Wait until no attempt is left that could write after the job has cleaned up."""
        with suppress(OSError, RuntimeError):
            self._client.cancel([*self._futures, self._job])
            deadline = time.monotonic() + STOP_SECONDS
            while time.monotonic() < deadline and any(
                self._client.run(attempt.stop, self._job_id, on_error="ignore", callback_timeout=STOP_SECONDS).values()
            ):
                time.sleep(POLL_SECONDS)


@contextmanager
def connected(connection: Connection, job: Job, scheduler: Any, local_workers: int | None) -> Iterator[Workers]:
    with ExitStack() as stack:
        if scheduler is None:
            client, expected = _start(stack, connection, job, core_count() if local_workers is None else local_workers)
        else:
            client, expected = stack.enter_context(_call(scheduler)) if isinstance(scheduler, str) else scheduler, 1
        workers = Workers(client, job, expected)
        stack.callback(workers.stop)
        yield workers


def _call(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise JobError(f"cannot reach a Dask scheduler at {address}: {error}") from error


def _start(stack: ExitStack, connection: Connection, job: Job, local_workers: int) -> tuple[Any, int]:
    place = find(job.directory)
    others = connection.run(_other_hosts(connection))
    # The pool starts first, so that it imports Dask while this process does. It ends first too.
    early = stack.enter_context(ExitStack())
    command = pool_command(place.path, local_workers)
    pool = early.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True))
    from crushstore.mapreduce.workers import private_dask

    credentials = new_credentials()
    address = place.config().address if others else "127.0.0.1"
    client = stack.enter_context(private_dask.scheduler(address, *credentials))
    stack.push(early.pop_all())
    order = Order(client.scheduler.address, *credentials)
    if pool.stdin:
        pool.stdin.write(as_line(replace(order, module_path=list(map(os.path.abspath, sys.path)))))
    lent = connection.run(_invite_all(place, others, order))
    stack.callback(lambda: connection.run(_dismiss([link for _, link in lent])))
    if not local_workers and not lent:
        raise JobError("the job has no worker here, and no other host lends any. See: crushstore join --worker")
    return client, local_workers + sum(count for count, _ in lent)


async def _other_hosts(connection: Connection) -> dict[str, str]:
    client = connection.namespace.client
    if len(client.map.hosts) < 2:
        return {}
    listed = await client.call(worker_hosts.OBJECT, worker_hosts.ListWorkerHosts())
    return {host: endpoint for host, endpoint in listed.items() if host != connection.host and host in client.map.hosts}


async def _invite_all(place: Folder, hosts: dict[str, str], order: Order) -> list[tuple[int, asyncio.StreamWriter]]:
    from crushstore.mapreduce.workers.agent import invite

    answers = await asyncio.gather(*(invite(place, *host, order) for host in hosts.items()), return_exceptions=True)
    for host, answer in zip(hosts, answers, strict=True):
        if isinstance(answer, BaseException):
            log.warning("warning: the job runs without host %s: %s", host, str(answer) or "it does not answer")
    return [answer for answer in answers if not isinstance(answer, BaseException)]


async def _dismiss(links: list[asyncio.StreamWriter]) -> None:
    for link in links:
        link.transport.abort()
