"""What the namespace stores about buckets and users."""

from typing import Literal

from msgspec.structs import replace

from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.paths import Prefixes
from crushstore.namespace.model.records import Details, FrozenRecord

FORMAT = 1
NOTIFY = "notify/"  # What the name of a consumer that sends events to a webhook begins with.
TAGS_DOCUMENT = "tags"
RESTORED_FROM = "restored-from"  # The document with the id of the bucket that this one was restored from.


class LifecycleRule(FrozenRecord, frozen=True):
    """An enabled rule. It covers a version that passes every filter."""

    id: str = ""
    prefix: str = ""
    tags: dict[str, str] = {}  # noqa: RUF012
    larger_than: int | None = None
    smaller_than: int | None = None
    expire_days: int | None = None
    expire_at_ns: int | None = None
    expire_delete_markers: bool = False
    noncurrent_days: int | None = None
    keep_noncurrent: int = 0
    abort_upload_days: int | None = None


class DefaultRetention(FrozenRecord, frozen=True):
    mode: Literal["GOVERNANCE", "COMPLIANCE"]
    days: int


class Schedule(FrozenRecord, frozen=True):
    """How many snapshots of each period the cluster takes and keeps."""

    hourly: int = 0
    daily: int = 0
    weekly: int = 0


class BucketSettings(FrozenRecord, frozen=True):
    versioning: Literal["off", "enabled", "suspended"] = "off"  # It never goes back to "off".
    object_lock: bool = False  # Needs versioning, and stays on.
    default_retention: DefaultRetention | None = None
    lifecycle: tuple[LifecycleRule, ...] = ()
    quota_bytes: int | None = None
    # A front end's own: policy, ACL, CORS, tags.
    documents: dict[str, bytes] = {}  # noqa: RUF012
    day_seconds: int = 86400  # The length of a lifecycle rule's day, and of a schedule's.
    trash_seconds: int = 3 * 86400  # 0 turns the trash off.
    schedule: Schedule | None = None
    encryption: str | None = None  # The name of the key that seals new bytes. The cluster's own has the empty name.
    log_seconds: int = 0  # For how long the feed's entries are kept to be shown.
    consumers: tuple[str, ...] = ()  # Those that read the feed. Only `crushstore.feed.consumers` changes this.
    log_began: tuple[int, int] = (0, 0)  # The generation and the time at which the log was turned on.

    @property
    def feeds(self) -> bool:
        return bool(self.log_seconds or self.consumers)

    @property
    def notifies(self) -> bool:
        return any(name.startswith(NOTIFY) for name in self.consumers)


def key_name_for(details: Details, settings: BucketSettings) -> str | None:
    """The key for a file's new bytes, if they need one. What a customer's key has sealed does not."""
    return details.seal.key if details.seal else None if details.encrypted else settings.encryption


def as_successor(settings: BucketSettings, bucket_id: int) -> BucketSettings:
    """For a bucket that is restored from that one, and so may take over its mirror."""
    return replace(settings, documents=settings.documents | {RESTORED_FROM: str(bucket_id).encode()})


class Snapshot(FrozenRecord, frozen=True):
    name: str
    number: int  # From 1, and never reused.
    created_ns: int
    user: str
    period: str = ""  # The field of the `Schedule` that took it, and will remove it.
    prefixes: Prefixes = ()


class BucketInfo(FrozenRecord, frozen=True):
    format: int
    name: str
    id: int  # Random, so that it is not reused even if the registry is lost.
    owner: str
    created_ns: int
    settings: BucketSettings
    shards: tuple[int, ...]  # The first place of each, in order. A shard's own copy may lack others' splits.
    generation: int  # Grows with each change to any other field, except a split of a bucket that is `by_folder`.
    snapshots: tuple[Snapshot, ...] = ()  # Oldest first.
    snapshots_taken: int = 0
    # Keys from this on are placed by their own hash alone, as all were in the first release. A conversion raises it.
    hashed_from: bytes | None = b""
    prefixes: Prefixes = ()  # The folders that are stored under another name.
    viewed: Snapshot | None = None  # Never stored. The snapshot that a handle reads, whose prefixes these are.

    @property
    def shown_name(self) -> str:
        return f"{self.name}@{self.viewed.name}" if self.viewed else self.name

    def snapshot_named(self, name: str) -> Snapshot:
        for snapshot in self.snapshots:
            if snapshot.name == name:
                return snapshot
        raise refusal(Code.NO_SUCH_SNAPSHOT, f"the snapshot {self.name}@{name[:80]} does not exist")

    def as_of(self, snapshot: Snapshot) -> BucketInfo:
        """Its name and settings stay those of now, so the live bucket's rules judge who may read."""
        return replace(self, prefixes=snapshot.prefixes, viewed=snapshot)

    @property
    def by_folder(self) -> bool:
        """It was made so, or its conversion has begun."""
        return self.hashed_from != b""

    @property
    def has_hints(self) -> bool:
        """Every key is placed by its folder, so that folder's shards know all that is in it now."""
        return self.hashed_from is None and self.viewed is None


class KeyLimits(FrozenRecord, frozen=True):
    """What a further key may do, of all that its user may."""

    path: str = ""  # `bucket/` or `bucket/folder/`. Empty for every bucket.
    read_only: bool = False
    expires_ns: int | None = None


class User(FrozenRecord, frozen=True):
    format: int
    name: str
    email: str
    access_key: str
    secret_key: str
    created_ns: int
    groups: tuple[str, ...] = ()
    makes_buckets: bool = True
    limits: KeyLimits | None = None  # Set when the keys above are a further key, and not the user's own.

    def __repr__(self) -> str:
        return f"User({self.name!r})"
