"""A bucket's log through a gateway."""

from crushstore.namespace.bucket import Bucket
from crushstore.namespace.history.log import Log, LogPage
from crushstore.remote import asks
from crushstore.remote.line import Line
from crushstore.remote.stand_in import StandIn


class RemoteLog(StandIn, Log):
    def __init__(self, line: Line, bucket: Bucket) -> None:
        self._line = line
        self._bucket = bucket

    async def keep(self, seconds: int) -> None:
        await self._line.call(asks.KeepLog(0, self._bucket.name, seconds))
        await self._bucket.refresh()

    async def page(self, path: str, since_seconds: float | None, bookmark: bytes) -> LogPage:
        return await self._line.call(asks.ReadLog(0, self._bucket.name, path, since_seconds, bookmark))
