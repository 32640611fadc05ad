"""Waiting for asyncio work, and not waiting."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import Any


async def gather_all[T](work: Iterable[Awaitable[T]]) -> list[T]:
    """Like `asyncio.gather`, but nothing is still running when it raises."""
    results = []
    for result in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


def ignore(future: asyncio.Future[Any]) -> None:
    """Let a call run whose outcome does not matter."""
    future.add_done_callback(lambda done: done.cancelled() or done.exception())


async def uncancelled[T](future: asyncio.Future[T]) -> T:
    """Wait for work that goes on if the waiter is cancelled. `asyncio.shield` would log its failure then."""
    ignore(future)
    await asyncio.wait([future])
    return future.result()
