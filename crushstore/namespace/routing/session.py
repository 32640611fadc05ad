"""What all of one client's buckets share: ids, holds, budgets and cached settings."""

import asyncio
import weakref
from bisect import bisect_left, bisect_right
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any, NamedTuple

from crushstore.client import Client
from crushstore.encryption.keys import Keys
from crushstore.errors import MethodError
from crushstore.namespace.calls.catalogs import GetBucket
from crushstore.namespace.calls.moves import MoveId
from crushstore.namespace.model.actors import Actor
from crushstore.namespace.model.bucket_records import BucketInfo, Snapshot
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.objects import FOLDER_PLACES, REGISTRY, shard_names
from crushstore.namespace.model.places import Places, merged, stamp_of
from crushstore.namespace.routing.holds import Holds
from crushstore.namespace.routing.tuning import Tuning
from crushstore.tasks import ignore


class Table:
    """What is known of a bucket at one time, with its shards' names worked out."""

    __slots__ = ("counting", "generation", "info", "is_clustered", "lows", "names", "places", "stamps", "views")

    def __init__(self, info: BucketInfo) -> None:
        self.info = info
        self.generation = info.generation
        self.lows = info.shards
        self.names = shard_names(info)
        self.stamps = {name: stamp_of(info, low) for name, low in zip(self.names, self.lows, strict=True)}
        self.places = Places(info)
        self.counting = asyncio.Lock()
        self.views: dict[int, Table] = {}
        self.is_clustered = False  # The last long page of a listing came from few folders.

    def as_of(self, snapshot: Snapshot) -> Table:
        if snapshot.number not in self.views:
            self.views[snapshot.number] = Table(self.info.as_of(snapshot))
        return self.views[snapshot.number]

    def shard_at(self, place: int) -> str:
        return self.names[bisect_right(self.lows, place) - 1]

    def shard_of(self, path: bytes) -> str:
        return self.names[bisect_right(self.lows, self.places.of_path(path)) - 1]

    def shards_of_folder(self, folder: bytes) -> dict[str, float]:
        """Those that have the names in a folder, each with its share of them."""
        low = self.places.of_folder(folder)
        first, past = bisect_right(self.lows, low), bisect_left(self.lows, low + FOLDER_PLACES)
        cuts = (low, *self.lows[first:past], low + FOLDER_PLACES)
        return {name: (cuts[at + 1] - cuts[at]) / FOLDER_PLACES for at, name in enumerate(self.names[first - 1 : past])}


@dataclass
class Reservation:
    """Where a blob that is being written is queued as garbage, and for how many chunks."""

    place: int
    count: int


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
        self.keys = Keys(client)
        self.holds = Holds(client, tuning.lock_seconds)
        self.tables: dict[str, Table] = {}
        self.write_slots = asyncio.Semaphore(tuning.total_chunks)
        self.read_ahead_bytes = tuning.total_chunks * tuning.chunk_bytes
        self.page_turn = asyncio.Lock()
        self.helping: set[MoveId] = set()
        self.retiring: set[bytes] = set()  # Folders whose stale hints are being dropped.
        self.reservations: weakref.WeakValueDictionary[bytes, Reservation] = weakref.WeakValueDictionary()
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
        if table and table.info.id == info.id:
            info = merged(table.info, info)
        if table is None or table.info is not info:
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
