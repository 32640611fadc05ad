"""The calls on the registry of buckets."""

from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.wire.call import Call


class GetBucket(Call[BucketInfo]):
    name: str


class ListBuckets(Call[list[BucketInfo]]):
    after: str
    documents: tuple[str, ...] = ()  # The rest of `settings.documents` is left out.


class RestoreBucket(Call[bool]):
    effect = "write"
    info: BucketInfo


class DescribeShard(Call[BucketInfo | None]):
    """The bucket as a shard knows it. None if the shard does not exist or serve."""


class NoteBucketId(Call[None]):
    """Bucket ids are also kept apart from the registry, so that the shards can be found if it is lost."""

    effect = "free"
    id: int
    exists: bool


class ListBucketIds(Call[list[int]]):
    after: int
