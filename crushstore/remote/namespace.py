"""The way in, after a login."""

from functools import partial
from typing import Literal

from crushstore.errors import MethodError
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.actors import Actor
from crushstore.namespace.model.bucket_records import BucketInfo, BucketSettings
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.names import check_bucket_name
from crushstore.namespace.model.records import ADMIN
from crushstore.namespace.model.trash import RemovedBucket
from crushstore.namespace.routing.route import Guard
from crushstore.namespace.undo.trash import Trash
from crushstore.remote import asks
from crushstore.remote.bucket import RemoteBucket
from crushstore.remote.credentials import Login
from crushstore.remote.line import Line, Via
from crushstore.remote.stand_in import StandIn, only_on_hosts
from crushstore.remote.undo import RemoteTrash
from crushstore.remote.wire import open_wire


class RemoteNamespace(StandIn, Namespace):
    def __init__(self, line: Line) -> None:
        self._line = line
        self._buckets: dict[str, Bucket] = {}

    @property
    def logged_in_as(self) -> str | None:
        return self._line.welcome.user

    @property
    def features(self) -> tuple[str, ...]:
        return self._line.welcome.features

    async def close(self) -> None:
        self._line.close()

    async def kind_of(self, name: str) -> Literal["user", "group"] | None:
        return await self._line.call(asks.KindOf(0, name)) if name.isascii() else None

    async def create_bucket(self, name: str, *, owner: str = ADMIN, settings: BucketSettings | None = None) -> Bucket:
        """It belongs to the user who is logged in."""
        if owner not in (ADMIN, self.logged_in_as):
            raise only_on_hosts("making a bucket for another user")
        check_bucket_name(name)
        info = await self._line.call(asks.CreateBucket(0, name, settings or BucketSettings()))
        return self._keep(name, info)

    def _keep(self, name: str, info: BucketInfo) -> Bucket:
        bucket = self._buckets[name] = RemoteBucket(self._line, info)
        return bucket

    async def bucket(
        self, name: str, *, guard: Guard | None = None, fresh: bool = False, actor: Actor | None = None
    ) -> Bucket:
        """Its settings may be old, unless `fresh`. The gateway never acts on old ones."""
        if guard or actor:
            raise only_on_hosts("acting for another")
        if not name.isascii():
            raise refusal(Code.NO_SUCH_BUCKET, f"the bucket {name[:80]!r} does not exist")
        if fresh or name not in self._buckets:
            self._buckets.pop(name, None)
            return self._keep(name, await self._line.call(asks.GetBucket(0, name)))
        return self._buckets[name]

    async def removed_buckets(self) -> list[RemovedBucket]:
        """Those that the user owned."""
        return await self._line.call(asks.ListRemovedBuckets(0))

    async def trash(self, name: str) -> Trash:
        try:
            return (await self.bucket(name, fresh=True)).trash
        except MethodError as error:
            if error.code != Code.NO_SUCH_BUCKET or all(
                each.info.name != name for each in await self.removed_buckets()
            ):
                raise
        return RemoteTrash(self._line, name, None)

    async def restore_bucket(self, name: str) -> Bucket:
        return self._keep(name, await self._line.call(asks.RestoreBucket(0, name)))

    async def list_buckets(self, owner: str | None = None, *, documents: tuple[str, ...] = ()) -> list[BucketInfo]:
        """Those that the user owns or has a share in."""
        if documents:
            raise only_on_hosts("reading every bucket's documents")
        return [info for info in await self._line.call(asks.ListBuckets(0)) if owner in (None, info.owner)]


async def connect_by(line: Line) -> Namespace:
    await line.connected()
    return RemoteNamespace(line)


async def connect_to(login: Login, via: Via = "python") -> Namespace:
    return await connect_by(Line(login.url, partial(open_wire, login), via))
