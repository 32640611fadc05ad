"""The way in: a cluster's users and buckets."""

from typing import Self

from crushstore.client import Client
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.calls.catalogs import ListBuckets
from crushstore.namespace.model.actors import Actor
from crushstore.namespace.model.bucket_records import BucketInfo, BucketSettings
from crushstore.namespace.model.objects import REGISTRY
from crushstore.namespace.model.records import ADMIN
from crushstore.namespace.moves.buckets import create_bucket
from crushstore.namespace.routing.route import Guard
from crushstore.namespace.routing.session import Session
from crushstore.namespace.routing.tuning import Tuning
from crushstore.namespace.users import Users


class Namespace:
    """Belongs to its client's event loop. Calls that run at the same time travel together, so gather many."""

    def __init__(self, client: Client, tuning: Tuning | None = None, *, via: str = "python") -> None:
        self.client = client
        self.users = Users(client)
        self.session = Session(client, tuning or Tuning(), Actor(ADMIN, via, client.environment.host))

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
        """
        table = None if fresh else self.session.tables.get(name)
        return Bucket(self.session, table or await self.session.look_up(name), guard, actor)

    async def list_buckets(self, owner: str | None = None, *, documents: tuple[str, ...] = ()) -> list[BucketInfo]:
        """In order of name, with only the `settings.documents` that are named."""
        infos: list[BucketInfo] = []
        while page := await self.client.call(REGISTRY, ListBuckets(infos[-1].name if infos else "", documents)):
            infos += page
        return [info for info in infos if owner in (None, info.owner)]
