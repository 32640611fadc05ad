"""What went with PGs that have no copy left, as far as the rest can tell, and mending the namespace afterwards."""

import functools
from collections.abc import AsyncIterator, Collection, Iterable

import msgspec

from crushstore.admin.status import Packing
from crushstore.errors import MethodError, UnavailableError
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.calls.catalogs import DescribeShard, GetBucket, ListBucketIds, NoteBucketId, RestoreBucket
from crushstore.namespace.calls.chunks import HasChunk
from crushstore.namespace.calls.files import GetFile
from crushstore.namespace.calls.folders import AddHint
from crushstore.namespace.calls.listing import ListShard
from crushstore.namespace.calls.moves import CreateShard
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.file.content import chunk_pieces
from crushstore.namespace.model.names import shared_key
from crushstore.namespace.model.objects import (
    BUCKET_IDS,
    HASHES,
    REGISTRY,
    USERS,
    chunk_name,
    first_shards,
    shard_end,
    shard_name,
    shard_names,
)
from crushstore.namespace.model.paths import folders_above
from crushstore.namespace.model.places import merged
from crushstore.namespace.model.records import Head
from crushstore.namespace.routing.links import find_file
from crushstore.namespace.routing.session import Table
from crushstore.packing.stubs import GetStub
from crushstore.placement.hashing import object_hash, pg_of
from crushstore.tasks import gather_all

_PAGE_ROWS = 1000


class DamagedFile(msgspec.Struct):
    key: str
    version: str | None  # None for the current one.
    size: int
    lost_bytes: int


class BucketLoss(msgspec.Struct):
    name: str
    lost_fraction: float = 0  # Of its keys. Their names went with their shards.
    unread_fraction: float = 0  # In shards that exist, but do not serve just now.
    files_seen: int = 0
    damaged: list[DamagedFile] = []
    by_folder: bool = False  # A folder's names lie together, so the fractions are of folders, and say little of files.


class LossReport(msgspec.Struct):
    pgs: list[int]
    osds: list[int]  # The last members of those PGs.
    waiting_pgs: int  # They have a copy but do not serve, so what is in them could not be checked.
    users_lost: bool
    bucket_list_lost: bool
    buckets_known: bool = True
    chunks: int = 0  # In PGs that serve, with too few fragments left.
    fragment_osds: list[int] = []  # The OSDs that are down and have the rest.
    buckets: list[BucketLoss] = []
    # Images are a layer of their own, so the caller fills these in.
    image_list_lost: bool = False
    images: list[str] = []


async def _restore_hints(bucket: Bucket) -> None:
    """A lost shard took its hints with it, and folders that have outlived it would be missing from their parents."""
    hinted = {b""}
    after: str | None = "" if bucket.info.by_folder else None
    while after is not None:
        page = await bucket.list_briefly(after=after, limit=_PAGE_ROWS)
        keys = [key for name, _ in page.files if bucket.table.places.is_by_folder(key := name.encode())]
        folders = {folder for key in keys for folder in folders_above(key)}
        await gather_all(bucket.call(AddHint(0, folder)) for folder in sorted(folders - hinted))
        hinted, after = folders, page.next_after


class Losses:
    """`lost` are the PGs that have no live member, or whose loss has only just been accepted."""

    def __init__(self, namespace: Namespace, lost: Collection[int], packing: Packing) -> None:
        self._namespace = namespace
        self._client = namespace.client
        self._lost = set(lost)
        self._packing = packing
        self._fragments_lost = bool(packing.chunks.unreadable or packing.chunks.given_up or not packing.counted)

    def _pg(self, name: str) -> int:
        return pg_of(object_hash(name), self._client.map.pg_bits)

    def _live(self, pg: int) -> int:
        return sum(self._client.map.osds[osd].up for osd in self._client.layout.members(pg))

    def serves(self, name: str) -> bool:
        return self._live(self._pg(name)) >= self._client.map.settings.min_copies

    def is_lost(self, name: str) -> bool:
        return self._pg(name) in self._lost

    def _is_reborn(self, name: str) -> bool:
        return self._pg(name) in self._client.map.reborn

    async def _described(self, shards: Iterable[str]) -> list[BucketInfo]:
        calls = [self._client.call(shard, DescribeShard()) for shard in shards if self.serves(shard)]
        return [info for info in await gather_all(calls) if info]

    async def _pieced_together(self, info: BucketInfo) -> BucketInfo:
        """A shard knows of its own splits, and need not know of its children's."""
        while (fuller := functools.reduce(merged, await self._described(shard_names(info)), info)) is not info:
            info = fuller
        return info

    async def _buckets(self) -> list[BucketInfo]:
        """Those in the registry, and those that it has forgotten but whose shards remember them."""
        client, found = self._client, {}
        if self.serves(REGISTRY):
            for listed in await self._namespace.list_buckets():
                found[listed.id] = await client.call(REGISTRY, GetBucket(listed.name))
        if self.serves(BUCKET_IDS) and (self._is_reborn(REGISTRY) or not self.serves(REGISTRY)):
            after, lows = -1, first_shards(self._namespace.session.tuning.shards)
            while ids := await client.call(BUCKET_IDS, ListBucketIds(after)):
                for bucket_id in set(ids) - found.keys():
                    if infos := await self._described(shard_name(bucket_id, n) for n in lows):
                        found[bucket_id] = await self._pieced_together(functools.reduce(merged, infos))
                after = ids[-1]
        return sorted(found.values(), key=lambda info: info.name)

    async def _shard_is_lost(self, shard: str) -> bool:
        if not self.serves(shard):
            return not self._live(self._pg(shard))
        return self._is_reborn(shard) and not await self._described([shard])

    async def _chunk_is_lost(self, chunk: str) -> bool:
        if not self.serves(chunk):
            return not self._live(self._pg(chunk))
        if self._fragments_lost and (stub := await self._client.call(chunk, GetStub())):
            osds = self._client.map.osds
            return stub.lost or sum(osd in osds and osds[osd].up for osd in stub.osds) < stub.data
        return self._is_reborn(chunk) and not await self._client.call(chunk, HasChunk())

    async def _versions(self, bucket: Bucket, shard: str) -> AsyncIterator[tuple[str, str | None, Head]]:
        start: bytes | None = b""
        while start is not None:
            page = await bucket.call_shard(bucket.table, shard, ListShard(0, "versions", b"", b"", start, _PAGE_ROWS))
            for position, value in zip(page.positions, page.values, strict=True):
                head = msgspec.msgpack.decode(value[1:], type=Head)
                if not head.delete_marker:
                    yield position.partition(b"\0")[0].decode(), None if value[0] else head.version, head
            start = page.rest

    async def _damage(self, bucket: Bucket, key: str, version: str | None, head: Head) -> DamagedFile | None:
        if head.link:
            home = bucket.shard_of(shared_key(head.file_id))
            if await self._shard_is_lost(home):
                return DamagedFile(key, version, head.size, head.size)
            if not self.serves(home):
                return None
        runs = list(head.runs)
        if head.link or head.pages:
            try:
                reader = Reader(bucket, key.encode(), await find_file(bucket, GetFile(0, key.encode(), version)))
            except MethodError as error:
                if error.code == Code.MISSING_SHARD:
                    return DamagedFile(key, version, head.size, head.size)
                if error.code in (Code.NO_SUCH_KEY, Code.NO_SUCH_VERSION):
                    return None
                raise
            head, runs = reader.head, reader.content.runs.touching(0, reader.head.size)
        lost_bytes = 0
        for run in runs:
            for _, index, _, length in chunk_pieces(run):
                lost_bytes += length * await self._chunk_is_lost(chunk_name(run.blob, index))
        return DamagedFile(key, version, head.size, lost_bytes) if lost_bytes else None

    async def _bucket_loss(self, info: BucketInfo) -> BucketLoss:
        bucket, loss = Bucket(self._namespace.session, Table(info)), BucketLoss(info.name, by_folder=info.by_folder)
        for low, shard in zip(info.shards, shard_names(info), strict=True):
            fraction = (shard_end(info, low) - low) / HASHES
            try:
                if await self._shard_is_lost(shard):
                    loss.lost_fraction += fraction
                    continue
                if not self.serves(shard):
                    raise UnavailableError
                async for version in self._versions(bucket, shard):
                    loss.files_seen += 1
                    if damaged := await self._damage(bucket, *version):
                        loss.damaged.append(damaged)
            except UnavailableError:
                loss.unread_fraction += fraction
        loss.damaged.sort(key=lambda damaged: damaged.key)
        return loss

    async def report(self) -> LossReport:
        layout = self._client.layout
        report = LossReport(
            pgs=sorted(self._lost),
            osds=sorted({osd for pg in self._lost if not self._live(pg) for osd in layout.members(pg)}),
            waiting_pgs=sum(0 < self._live(pg) < layout.map.settings.min_copies for pg in layout.pgs),
            users_lost=self.is_lost(USERS),
            bucket_list_lost=self.is_lost(REGISTRY),
            chunks=self._packing.chunks.unreadable,
            fragment_osds=self._packing.awaited_osds,
        )
        if not self._lost and not layout.map.reborn and not self._fragments_lost:
            return report
        report.buckets_known = self.serves(REGISTRY) or self.serves(BUCKET_IDS)
        if report.bucket_list_lost and self.is_lost(BUCKET_IDS):
            report.buckets_known = False
        for info in await self._buckets():
            loss = await self._bucket_loss(info)
            if loss.lost_fraction or loss.unread_fraction or loss.damaged:
                report.buckets.append(loss)
        return report

    async def mend(self) -> None:
        """Put back the list of buckets, and give each bucket empty shards for those it lost. Safe to repeat."""
        client = self._client
        for info in await self._buckets():
            await client.call(REGISTRY, RestoreBucket(info))
            await client.call(BUCKET_IDS, NoteBucketId(info.id, True))
            reborn = [pair for pair in zip(shard_names(info), info.shards, strict=True) if self._is_reborn(pair[0])]
            await gather_all(client.call(shard, CreateShard(info, low, None)) for shard, low in reborn)
            bucket = await self._namespace.bucket(info.name, fresh=True)
            if reborn and bucket.info.id == info.id:
                # A new generation makes the shards agree again on their folder moves.
                await bucket.configure(lambda settings: settings)
                await _restore_hints(bucket)
        await self._namespace.users.admin()
