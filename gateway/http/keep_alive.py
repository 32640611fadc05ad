"""Keeps a client from timing out, and so from trying again, while slow work goes on."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gateway.http.messages import ClientGoneError, Request

BEAT_SECONDS = 0.5


@asynccontextmanager
async def keeping_alive(request: Request) -> AsyncIterator[None]:
    """After the first beat the status is 200, and only the body can tell of an error. It stops if the client goes."""

    async def beat() -> None:
        try:
            while True:
                await asyncio.sleep(BEAT_SECONDS)
                request.connection.promise_success()
        except ClientGoneError:
            deadline.reschedule(0)

    try:
        async with asyncio.timeout(None) as deadline:
            beating = asyncio.create_task(beat())
            try:
                yield
            finally:
                beating.cancel()
    except TimeoutError:
        if deadline.expired():
            raise ClientGoneError from None
        raise
