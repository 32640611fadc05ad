"""A visit within one process, for a front end on a host that acts for a signed-in user."""

import asyncio
from collections.abc import Callable
from typing import Any, cast

import msgspec

from crushstore.access.decision import Origin
from crushstore.errors import CrushstoreError
from crushstore.namespace.api import Namespace
from crushstore.namespace.model.bucket_records import User
from crushstore.remote import asks
from crushstore.remote.asks import Ask
from crushstore.remote.line import Line, Via
from crushstore.remote.namespace import connect_by
from crushstore.remote.wire import Channel, decoder_of, error_of
from crushstore.tasks import ignore
from crushstore.visits.visit import Visit, Visitors, refusal_of


class LocalChannel:
    """Asks and answers are encoded all the same, so that neither side can change what the other holds."""

    def __init__(self, visit: Visit) -> None:
        self._visit = visit
        self._loop = asyncio.get_running_loop()
        self.is_open = True

    async def answer(self, ask: Ask[Any]) -> Any:
        try:
            result = await self._visit.answer(ask)
        except CrushstoreError as error:
            raise error_of(*refusal_of(error)) from None
        return decoder_of(cast(type, type(ask)))(msgspec.msgpack.encode(result))

    def ask[Result](self, ask: Ask[Result]) -> asyncio.Future[Result]:
        return self._loop.create_task(self.answer(msgspec.msgpack.decode(msgspec.msgpack.encode(ask), type=type(ask))))

    def release(self, handle: int) -> None:
        if self.is_open:
            self._loop.call_soon_threadsafe(lambda: ignore(self.ask(asks.Beat(0, [handle]))))

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._visit.close()


async def visit_as(visitors: Visitors, origin: Origin, user: User, via: Via) -> Namespace:
    """The namespace with exactly the rights of that user's key. Close it when done."""

    async def opener(on_lost: Callable[[], None]) -> Channel:
        return LocalChannel(visitors.admit(origin, user))

    return await connect_by(Line("the cluster", opener, via))
