"""The way in: a cluster's users and buckets."""

from typing import Literal, Self

from crushstore.client import Client
from crushstore.errors import MethodError
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.calls.catalogs import ListBuckets
from crushstore.namespace.model.actors import Actor
from crushstore.namespace.model.bucket_records import BucketInfo, BucketSettings
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.names import split_snapshot
from crushstore.namespace.model.objects import REGISTRY
from crushstore.namespace.model.records import ADMIN
from crushstore.namespace.model.trash import RemovedBucket
from crushstore.namespace.moves.buckets import create_bucket, remake_bucket
from crushstore.namespace.routing.route import Guard, Route
from crushstore.namespace.routing.session import Session, Table
from crushstore.namespace.routing.tuning import Tuning
from crushstore.namespace.undo.bins import removed_buckets
from crushstore.namespace.undo.trash import Trash
from crushstore.namespace.users import Users


class Namespace:
    """Belongs to its client's event loop. Calls that run at the same time travel together, so gather many."""

    def __init__(self, client: Client, tuning: Tuning | None = None, *, via: str = "python") -> None:
        self.client = client
        self.session = Session(client, tuning or Tuning(), Actor(ADMIN, via, client.environment.host))
        self.users = Users(client, self.session.actor)

    @property
    def logged_in_as(self) -> str | None:
        """None on a host of the cluster, which is trusted with everything."""
        return None

    @property
    def features(self) -> tuple[str, ...]:
        return self.client.map.features

    async def kind_of(self, name: str) -> Literal["user", "group"] | None:
        return "user" if await self.users.by_name(name) else "group" if name in await self.users.groups() else None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the client too."""
        await self.session.close()
        self.client.close()

    async def create_bucket(self, name: str, *, owner: str = ADMIN, settings: BucketSettings | None = None) -> Bucket:
        return Bucket(self.session, await create_bucket(self.session, name, owner, settings or BucketSettings()))

    async def bucket(
        self, name: str, *, guard: Guard | None = None, fresh: bool = False, actor: Actor | None = None
    ) -> Bucket:
        """A handle with cached settings, unless `fresh`. No shard acts on old ones: see `Bucket`.

        Its changes are recorded as made by `actor`, or else by the administrator on this host.
        `BUCKET@NAME` and `BUCKET_NAME` are a snapshot.
        """
        table = None if fresh else self.session.tables.get(name)
        return Bucket(self.session, table or await self._look_up(name, fresh), guard, actor)

    async def _look_up(self, name: str, fresh: bool) -> Table:
        name, snapshot = split_snapshot(name)
        table = None if fresh else self.session.tables.get(name)
        if table is None or all(each.name != snapshot for each in table.info.snapshots):
            table = await self.session.look_up(name)
        return table if snapshot is None else table.as_of(table.info.snapshot_named(snapshot))

    async def removed_buckets(self) -> list[RemovedBucket]:
        """Those that can still be restored, newest first."""
        live = {info.name: info.owner for info in await self.list_buckets()}
        return [each for each in await removed_buckets(self.session) if live.get(each.info.name) != each.info.owner]

    async def _last_removed(self, name: str) -> BucketInfo:
        for removed in await removed_buckets(self.session, name):
            return removed.info
        raise refusal(Code.NO_SUCH_BUCKET, f"the bucket {name[:80]} does not exist, and is not in the trash")

    async def trash(self, name: str) -> Trash:
        """That of a bucket, which may have been removed."""
        try:
            return (await self.bucket(name, fresh=True)).trash
        except MethodError as error:
            if error.code != Code.NO_SUCH_BUCKET:
                raise
        return Trash(Route(self.session, Table(await self._last_removed(name))), is_removed=True)

    async def restore_bucket(self, name: str) -> Bucket:
        """Make a removed bucket again, with its owner and settings. Its `trash.restore()` brings the files back."""
        return Bucket(self.session, await remake_bucket(self.session, await self._last_removed(name)))

    async def list_buckets(self, owner: str | None = None, *, documents: tuple[str, ...] = ()) -> list[BucketInfo]:
        """In order of name, with only the `settings.documents` that are named."""
        infos: list[BucketInfo] = []
        while page := await self.client.call(REGISTRY, ListBuckets(infos[-1].name if infos else "", documents)):
            infos += page
        return [info for info in infos if owner in (None, info.owner)]
