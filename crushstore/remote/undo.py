"""The trash and snapshots through a gateway."""

import asyncio
import builtins

from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.bucket_records import Schedule, Snapshot
from crushstore.namespace.model.trash import Erased, TrashRow
from crushstore.namespace.routing.route import Route
from crushstore.namespace.undo.restoring import Progress, Restored
from crushstore.namespace.undo.snapshots import Changed, Snapshots
from crushstore.namespace.undo.trash import Trash
from crushstore.remote import asks
from crushstore.remote.line import Line
from crushstore.remote.stand_in import StandIn

_PROGRESS_SECONDS = 0.2


async def run_restore(line: Line, ask: asks.RestoreAsk, progress: Progress | None) -> Restored:
    ask.handle = next(line.handles)
    restoring = asyncio.ensure_future(line.call(ask))
    try:
        while progress and (await asyncio.wait([restoring], timeout=_PROGRESS_SECONDS))[1]:
            if counts := await line.call(asks.GetProgress(0, ask.handle)):
                progress(*counts)
        return await restoring
    finally:
        restoring.cancel()


class RemoteTrash(StandIn, Trash):
    def __init__(self, line: Line, name: str, bucket: Bucket | None) -> None:
        self._line = line
        self._name = name
        self._bucket = bucket
        self.is_removed = bucket is None

    async def list(self, path: str = "", *, since_seconds: float | None = None) -> builtins.list[TrashRow]:
        """The rows that the key may list."""
        return await self._line.call(asks.ListTrash(0, self._name, path, since_seconds))

    async def empty(self, path: str = "") -> Erased:
        return await self._line.call(asks.EmptyTrash(0, self._name, path))

    async def keep(self, seconds: int) -> None:
        await self._line.call(asks.KeepTrash(0, self._name, seconds))
        if self._bucket:
            await self._bucket.refresh()

    async def restore(
        self,
        path: str = "",
        *,
        since_seconds: float | None = None,
        row_id: str | None = None,
        to: str | None = None,
        into: Route | None = None,
        replace: bool = False,
        progress: Progress | None = None,
    ) -> Restored:
        target = into.info.shown_name if into else None
        ask = asks.RestoreTrash(0, self._name, path, 0, since_seconds, row_id, to, target, replace)
        return await run_restore(self._line, ask, progress)


class RemoteSnapshots(StandIn, Snapshots):
    def __init__(self, line: Line, bucket: Bucket) -> None:
        self._line = line
        self._bucket = bucket

    async def _change[Result](self, ask: asks.Ask[Result]) -> Result:
        result = await self._line.call(ask)
        await self._bucket.refresh()
        return result

    async def create(self, name: str) -> Snapshot:
        return await self._change(asks.CreateSnapshot(0, self._bucket.name, name))

    async def list(self) -> builtins.list[Snapshot]:
        await self._bucket.refresh()
        return [*self._bucket.info.snapshots]

    async def remove(self, name: str) -> None:
        await self._change(asks.RemoveSnapshot(0, self._bucket.name, name))

    async def schedule(self, *, hourly: int = 0, daily: int = 0, weekly: int = 0) -> None:
        await self._change(asks.ScheduleSnapshots(0, self._bucket.name, Schedule(hourly, daily, weekly)))

    async def diff(self, first: str, second: str | None = None, path: str = "") -> builtins.list[Changed]:
        """Of the keys that the key may list."""
        return await self._line.call(asks.DiffSnapshots(0, self._bucket.name, path, first, second))

    async def restore(self, name: str, path: str = "", *, progress: Progress | None = None) -> Restored:
        return await run_restore(self._line, asks.RestoreSnapshot(0, self._bucket.name, path, 0, name), progress)
