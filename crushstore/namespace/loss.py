"""When every copy of some PGs is gone: what went with them, and how the rest is made to work again."""

from collections.abc import AsyncIterator, Collection
from typing import Literal

import msgspec

from crushstore.errors import MethodError
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket_records import BucketInfo
from crushstore.namespace.calls import GetFile, HasChunk, ListShard
from crushstore.namespace.codes import Code
from crushstore.namespace.move_calls import CreateShard
from crushstore.namespace.moves import gather_all
from crushstore.namespace.names import (
    BUCKET_IDS,
    HASHES,
    REGISTRY,
    USERS,
    first_shards,
    shard_end,
    shard_name,
    shard_names,
    shared_key,
)
from crushstore.namespace.reader import Reader
from crushstore.namespace.records import Head
from crushstore.namespace.registry_calls import DescribeShard, ListBucketIds, NoteBucketId, RestoreBucket
from crushstore.namespace.route import Route
from crushstore.namespace.session import Table
from crushstore.placement.hashing import object_hash, pg_of

_PAGE_ROWS = 1000


class Loss(msgspec.Struct, omit_defaults=True):
    kind: Literal["users", "registry", "shard", "file"]
    message: str
    bucket: str = ""
    key: str = ""
    version: str = ""


class Mended(msgspec.Struct):
    buckets: list[str]  # Found again through their shards, and put back in the registry.
    shards: dict[str, int]  # For each bucket, how many were made anew, empty.


class _Survey:
    def __init__(self, namespace: Namespace, pgs: Collection[int], accepted: bool) -> None:
        self._namespace = namespace
        self._client = namespace.client
        self._pgs = frozenset(pgs)
        self._pg_bits = namespace.client.map.pg_bits
        self._accepted = accepted

    def in_lost_pg(self, name: str) -> bool:
        return pg_of(object_hash(name), self._pg_bits) in self._pgs

    async def buckets(self) -> list[BucketInfo]:
        if self._accepted or not self.in_lost_pg(REGISTRY):
            return await self._namespace.list_buckets()
        return [] if self.in_lost_pg(BUCKET_IDS) else await self.buckets_by_id()

    async def buckets_by_id(self) -> list[BucketInfo]:
        infos, after = [], -1
        while ids := await self._client.call(BUCKET_IDS, ListBucketIds(after)):
            for bucket_id in ids:
                names = [shard_name(bucket_id, low) for low in first_shards(self._namespace.session.tuning.shards)]
                known = await gather_all(
                    self._client.call(name, DescribeShard()) for name in names if not self.in_lost_pg(name)
                )
                if newest := max(filter(None, known), key=lambda info: info.generation, default=None):
                    infos.append(newest)
            after = ids[-1]
        return infos

    async def losses(self, info: BucketInfo) -> AsyncIterator[Loss]:
        route = Route(self._namespace.session, Table(info))
        lost = [low for low in info.shards if self.in_lost_pg(shard_name(info.id, low))]
        if lost:
            share = sum(shard_end(info, low) - low for low in lost) / HASHES
            message = (
                f"{len(lost)} of its {len(info.shards)} shards, so about {share:.0%} of its keys, "
                "whose names were kept only there"
            )
            yield Loss("shard", message, info.name)
        for shard in route.table.names:
            start = None if self.in_lost_pg(shard) else b""
            while start is not None:
                page = await route.call_shard(route.table, shard, ListShard(0, "versions", b"", b"", start, _PAGE_ROWS))
                start = page.rest
                for position, value in zip(page.positions, page.values, strict=True):
                    key, head = position[:-9], msgspec.msgpack.decode(value[1:], type=Head)
                    if (head.runs or head.pages or head.link) and (why := await self._damage(route, key, head)):
                        yield Loss("file", why, info.name, key.decode(), head.version)

    async def _damage(self, route: Route, key: bytes, head: Head) -> str | None:
        call = GetFile(0, shared_key(head.file_id)) if head.link else GetFile(0, key, head.version)
        link_is_lost = "all of it: it is a hard link, and the shard with the file is lost"
        if not self._accepted and self.in_lost_pg(route.shard_of(call.key)):
            return link_is_lost
        try:
            reader = Reader(route, key, await route.call(call))
        except MethodError as error:
            if error.code not in (Code.NO_SUCH_KEY, Code.NO_SUCH_VERSION, Code.IS_DELETE_MARKER):
                raise
            return link_is_lost if head.link else None
        missing = 0
        for _, length, name in reader.blocks():
            if name.startswith("chunk/") and self.in_lost_pg(name):
                missing += 0 if self._accepted and await self._client.call(name, HasChunk()) else length
        return f"{missing} of its {reader.head.size} bytes" if missing else None


async def survey_loss(namespace: Namespace, pgs: Collection[int], *, accepted: bool = False) -> AsyncIterator[Loss]:
    """Yield what those PGs held. It asks them nothing, unless their loss was `accepted` and then mended."""
    survey = _Survey(namespace, pgs, accepted)
    if survey.in_lost_pg(USERS):
        yield Loss("users", "every user and key. Users added again under the same names own their buckets as before")
    if survey.in_lost_pg(REGISTRY) and survey.in_lost_pg(BUCKET_IDS):
        yield Loss("registry", "both lists of buckets, so no bucket can be found")
    elif survey.in_lost_pg(REGISTRY):
        yield Loss("registry", "the list of buckets, which is rebuilt from their shards")
    for info in await survey.buckets():
        async for loss in survey.losses(info):
            yield loss


async def mend(namespace: Namespace) -> Mended:
    """After a loss was accepted, put back the registry and make lost shards anew. To run it again is harmless."""
    client, mended = namespace.client, Mended([], {})
    for info in await _Survey(namespace, (), True).buckets_by_id():
        if await client.call(REGISTRY, RestoreBucket(info)):
            mended.buckets.append(info.name)
    for listed in await namespace.list_buckets():
        bucket = await namespace.bucket(listed.name, fresh=True)
        info = bucket.info
        await client.call(BUCKET_IDS, NoteBucketId(info.id, True))
        calls = zip(shard_names(info), (CreateShard(info, low, None) for low in info.shards), strict=True)
        if made := sum(await gather_all(client.call(*call) for call in calls)):
            mended.shards[info.name] = made
            # A new generation makes the shards agree again on their folder moves.
            await bucket.configure(lambda settings: settings)
    await namespace.users.admin()
    return mended
