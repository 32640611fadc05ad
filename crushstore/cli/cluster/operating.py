"""What the operator's commands share: a client, the status, and waiting for it to change."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from crushstore import folder
from crushstore.admin.calls import GetStatus
from crushstore.admin.status import Status
from crushstore.client import Client
from crushstore.errors import CrushstoreError, UnavailableError

STATUS_SECONDS = 10
_POLL_SECONDS = 0.05
_SLOWEST_POLL_SECONDS = 0.5


@asynccontextmanager
async def connected(directory: Path | None) -> AsyncIterator[Client]:
    client = await folder.connect(directory)
    try:
        yield client
    finally:
        client.close()


async def get_status(client: Client) -> Status:
    return await client.ask_monitor(GetStatus(), seconds=STATUS_SECONDS)


def worst_problem(status: Status) -> str:
    problems = [problem for problem in status.problems if problem.code.startswith("pgs_")] or status.problems
    return "".join(f"{problem.summary}. {problem.why}\n{problem.action}" for problem in problems[:1])


async def until(client: Client, done: Callable[[Status], bool], timeout_seconds: float | None, failure: str) -> Status:
    """Poll until `done`. A monitor that restarts meanwhile is no failure."""
    if timeout_seconds is not None and not timeout_seconds >= 0:
        raise CrushstoreError(f"--timeout is a number of seconds, not {timeout_seconds}")
    loop = asyncio.get_running_loop()
    start = loop.time()
    while True:
        try:
            status = await client.ask_monitor(GetStatus(), seconds=2)
            if done(status):
                return status
            reason = worst_problem(status)
        except UnavailableError as error:
            reason = str(error)
        waited = loop.time() - start
        if timeout_seconds is not None and waited >= timeout_seconds:
            raise CrushstoreError(f"{failure} after {timeout_seconds:g} s: {reason}")
        await asyncio.sleep(min(_SLOWEST_POLL_SECONDS, _POLL_SECONDS + waited / 50))
