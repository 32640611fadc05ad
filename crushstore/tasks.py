"""Waiting for asyncio work, and not waiting."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from typing import Any


async def gather_all[T](work: Iterable[Awaitable[T]]) -> list[T]:
    """Like `asyncio.gather`, but nothing is still running when it raises."""
    results = []
    for result in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


async def for_each[T](
    items: Iterable[T] | AsyncIterable[T], work: Callable[[T], Awaitable[object]], limit: int
) -> None:
    """Work on up to `limit` items at a time. The first failure cancels the rest, and is raised once they have ended."""
    slots = asyncio.Semaphore(limit)

    async def run(item: T) -> None:
        await work(item)
        slots.release()

    async def start(item: T) -> None:
        await slots.acquire()
        tasks.create_task(run(item))

    try:
        async with asyncio.TaskGroup() as tasks:
            if isinstance(items, AsyncIterable):
                async for item in items:
                    await start(item)
            else:
                for item in items:
                    await start(item)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


def ignore(future: asyncio.Future[Any]) -> None:
    """Let a call run whose outcome does not matter."""
    future.add_done_callback(lambda done: done.cancelled() or done.exception())


async def uncancelled[T](future: asyncio.Future[T]) -> T:
    """Wait for work that goes on if the waiter is cancelled. `asyncio.shield` would log its failure then."""
    ignore(future)
    await asyncio.wait([future])
    return future.result()
