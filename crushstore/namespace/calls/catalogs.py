"""The calls on the registries of buckets and of users."""

from typing import Literal

from crushstore.namespace.model.bucket_records import BucketInfo, User
from crushstore.wire.call import Call


class GetBucket(Call[BucketInfo]):
    name: str


class ListBuckets(Call[list[BucketInfo]]):
    after: str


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


class AddUser(Call[None]):
    effect = "write"
    user: User
    restore: bool = False


class RotateUser(Call[User]):
    effect = "free"
    name: str
    access_key: str
    secret_key: str


class RemoveUser(Call[None]):
    effect = "free"
    name: str


class FindUser(Call[User | None]):
    by: Literal["name", "email", "access_key"]
    value: str


class ListUsers(Call[list[User]]):
    after: str
