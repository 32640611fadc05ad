"""What all of one client's buckets share: ids, holds, budgets and cached settings."""

import asyncio
from collections.abc import Coroutine
from typing import Any, NamedTuple

from crushstore.client import Client
from crushstore.errors import MethodError
from crushstore.namespace.calls.catalogs import GetBucket
from crushstore.namespace.calls.moves import MoveId
from crushstore.namespace.model.actors import Actor
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.objects import REGISTRY, shard_names
from crushstore.namespace.routing.holds import Holds
from crushstore.namespace.routing.tuning import Tuning
from crushstore.tasks import ignore


class Table:
    """One generation of a bucket, with its shards' names worked out."""

    __slots__ = ("counting", "generation", "info", "lows", "names")

    def __init__(self, info: BucketInfo) -> None:
        self.info = info
        self.generation = info.generation
        self.lows = info.shards
        self.names = shard_names(info)
        self.counting = asyncio.Lock()


class Begun(NamedTuple):
    """A move whose record is written, or on its way."""

    move: MoveId
    recorded: asyncio.Future[None]
    at: float


class Session:
    def __init__(self, client: Client, tuning: Tuning, actor: Actor | None = None) -> None:
        self.client = client
        self.actor = actor  # Of a bucket that was given none. None for the cluster's own work.
        self.tuning = tuning
        self.holds = Holds(client, tuning.lock_seconds)
        self.tables: dict[str, Table] = {}
        self.write_slots = asyncio.Semaphore(tuning.total_chunks)
        self.read_ahead_bytes = tuning.total_chunks * tuning.chunk_bytes
        self.page_turn = asyncio.Lock()
        self.helping: set[MoveId] = set()
        self.spare_moves: list[Begun] = []
        self.last_move_at = float("-inf")
        self._id = client.environment.random.getrandbits(62) + 2
        self._background: dict[asyncio.Task[Any], None] = {}

    def new_id(self) -> int:
        """Counting on from a random start costs no system call, and keeps one client's ids apart for certain."""
        self._id += 1
        return self._id

    def adopt(self, info: BucketInfo) -> Table:
        table = self.tables.get(info.name)
        if table is None or table.info.id != info.id or table.generation < info.generation:
            table = self.tables[info.name] = Table(info)
        return table

    async def look_up(self, name: str) -> Table:
        if not name.isascii():
            raise refusal(Code.NO_SUCH_BUCKET, f"the bucket {name[:80]!r} does not exist")
        try:
            return self.adopt(await self.client.call(REGISTRY, GetBucket(name)))
        except MethodError as error:
            if error.code == Code.NO_SUCH_BUCKET:
                self.tables.pop(name, None)
            raise

    def in_background(self, work: Coroutine[Any, Any, Any]) -> None:
        """For tidying that the cluster would also do by itself, later."""
        task = asyncio.ensure_future(work)
        self._background[task] = None
        task.add_done_callback(self._background.pop)
        ignore(task)

    async def close(self) -> None:
        self.holds.close()
        if self._background:
            await asyncio.wait(list(self._background), timeout=1)
        for task in list(self._background):
            task.cancel()
