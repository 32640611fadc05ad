"""What the trash stores, and what it shows."""

from crushstore.namespace.model.actors import Action, Actor
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.garbage import Entry
from crushstore.namespace.model.records import Head, Record


class BriefTrashed(Record):
    """The front of a record, which is all that a search decodes."""

    path: bytes  # As the user saw it then. A hard-linked file's shared head has its own key.
    time_ns: int


class Trashed(BriefTrashed):
    """A head that was deleted or replaced. It owns its body and pages, and puts off the garbage that it made."""

    action: Action
    actor: Actor | None
    head: Head | None  # None if the record only puts off garbage that an earlier one needs.
    garbage: Entry | None = None
    last_snapshot: int = 0  # The newest that there was. No later one sees it.
    restored: bool = False


class TrashRow(Record):
    id: str
    key: str
    size: int
    time_ns: int
    action: Action
    actor: Actor | None  # None for a lifecycle rule.
    etag: str = ""
    modified_ns: int = 0
    file_id: int = 0
    is_link: bool = False  # It was one name of a hard-linked file.
    restored: bool = False


class Erased(Record):
    files: int = 0
    bytes: int = 0
    held_files: int = 0  # Of those, the ones that a snapshot still holds.


class RemovedBucket(Record):
    """Its shards stay for as long as they have trash."""

    info: BucketInfo
    time_ns: int
    actor: Actor | None
