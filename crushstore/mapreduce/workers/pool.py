"""One job's workers on one host. They are forks of this process, so Dask is imported once and a restart is quick."""

import asyncio
import os
import select
import signal
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from typing import Any, NoReturn

import msgspec

from crushstore import allocator
from crushstore.host.folder import find
from crushstore.mapreduce.workers.order import Order

CHECK_SECONDS = 0.2
JOIN_SECONDS = 30


def _end_session(leader: int) -> None:
    """Kill a worker and the commands that it started, which have process groups of their own."""
    members = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            if pid != leader and os.getsid(pid) == leader:
                members.append(pid)
    for pid in (*members, leader):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)


async def _work(order: Order, address: str) -> None:
    from crushstore.mapreduce.workers import private_dask

    secured = private_dask.security(order.certificate, order.key)
    # Tasks bound their own memory, and their results are tiny, so Dask has nothing to spill.
    options: dict[str, Any] = {"nthreads": 1, "memory_limit": 0, "death_timeout": JOIN_SECONDS}
    with private_dask.quietly():
        async with private_dask.Worker(order.scheduler, host=address, security=secured, **options) as worker:
            await worker.finished()


def _become_worker(order: Order, address: str, lifeline: tuple[int, int]) -> NoReturn:
    def end_with_the_pool() -> None:
        os.read(lifeline[0], 1)
        _end_session(os.getpid())

    try:
        os.setsid()
        os.close(lifeline[1])
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        threading.Thread(target=end_with_the_pool, daemon=True).start()
        asyncio.run(_work(order, address))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def _keep_running(order: Order, address: str, count: int) -> None:
    lifeline = os.pipe()
    workers: set[int] = set()
    try:
        while True:
            while len(workers) < count:
                workers.add(os.fork() or _become_worker(order, address, lifeline))
            if select.select([sys.stdin], [], [], CHECK_SECONDS)[0]:
                return
            # Not reaped before its session is ended, so that its number cannot have gone to another process.
            while workers and (dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
                _end_session(dead.si_pid)
                os.waitpid(dead.si_pid, 0)
                workers.discard(dead.si_pid)
    finally:
        for pid in workers:
            os.kill(pid, signal.SIGKILL)
            _end_session(pid)
            os.waitpid(pid, 0)


def main(directory: str, count: str) -> None:
    # There is a worker for each core already, and a library's threads do not survive a fork.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    os.environ["CRUSHSTORE_DIR"] = directory
    # The job's stdout is for its report.
    os.dup2(2, 1)
    allocator.reuse_large_buffers()
    import crushstore.mapreduce.workers.private_dask  # noqa: F401

    if not (line := sys.stdin.buffer.readline()):
        return
    order = msgspec.json.decode(line, type=Order)
    sys.path += order.module_path
    with tempfile.TemporaryDirectory(prefix="crushstore-job-") as scratch:
        tempfile.tempdir = scratch
        _keep_running(order, find(directory).config().address or "127.0.0.1", int(count))


if __name__ == "__main__":
    main(*sys.argv[1:])
    # Unloading Dask takes longer than a small job's tasks do.
    os._exit(0)
