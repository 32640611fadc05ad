"""What a logged-in client may ask a gateway. Fields go by position: a new one goes last and has a default."""

from typing import Any, ClassVar, Literal

import msgspec

from crushstore.namespace.history.log import LogPage
from crushstore.namespace.model.bucket_records import BucketInfo, BucketSettings, Schedule, Snapshot
from crushstore.namespace.model.records import (
    Brief,
    Change,
    Condition,
    Deleted,
    Details,
    FolderListing,
    Found,
    Head,
    Listing,
    Lock,
    Part,
    PartListing,
    Record,
    Upload,
    UploadListing,
    Usage,
    VersionListing,
    Written,
)
from crushstore.namespace.model.trash import Erased, RemovedBucket, TrashRow
from crushstore.namespace.undo.restoring import Restored
from crushstore.namespace.undo.snapshots import Changed

PROTOCOL = "crushstore/1"
PROTOCOL_HEADER = "x-amz-crushstore-protocol"  # Signed, which the Upgrade header need not be.
PIECE_BYTES = 4 << 20  # The most of a file's bytes in one ask or answer.
MAX_ASK_BYTES = 8 << 20
TICKET_IDS = 1 << 32
BEAT_SECONDS = 1.0
SILENT_BEATS = 10
UNAVAILABLE = "Unavailable"
BEAT, GOODBYE = 0, -1  # Numbers of answers to no ask. After a goodbye, whatever has no answer was never begun.


class Ask[Result](msgspec.Struct, array_like=True, tag=True, gc=False):
    number: int
    # Doing it twice is harmless, so it is sent again if its answer is lost.
    repeatable: ClassVar[bool] = True


class Answer(Record):
    number: int
    code: str = ""
    message: str = ""
    result: Any = None


class Beat(Ask[None]):
    """It gets no answer, and lets go of these handles."""

    closed: list[int] = []


class Ticket(Record):
    """Ids from `first` on, which only this user may give to new files and to their locks."""

    first: int
    signature: bytes


class Welcome(Record):
    user: str
    ticket: Ticket
    features: tuple[str, ...]


class Greet(Ask[Welcome]):
    via: Literal["mount", "command", "python", "dashboard"]
    ticket: Ticket | None  # From an earlier connection, to any gateway.


class ListBuckets(Ask[list[BucketInfo]]):
    pass


class KindOf(Ask[Literal["user", "group"] | None]):
    name: str


class BucketAsk[Result](Ask[Result]):
    bucket: str


class GetBucket(BucketAsk[BucketInfo]):
    pass


class CreateBucket(BucketAsk[BucketInfo]):
    repeatable = False
    settings: BucketSettings


class Configure(BucketAsk[tuple[bool, BucketInfo]]):
    """Says whether `old` were still the settings."""

    old: BucketSettings
    new: BucketSettings


class RemoveBucket(BucketAsk[None]):
    repeatable = False


class GetUsage(BucketAsk[Usage]):
    pass


class GetSpace(BucketAsk[tuple[int, int]]):
    pass


class Root(BucketAsk[Head | None]):
    change: Change | None


class ListAsk[Result](BucketAsk[Result]):
    prefix: str
    delimiter: str
    after: str
    limit: int


class List(ListAsk[Listing[Head]]):
    pass


class ListBriefly(ListAsk[Listing[Brief]]):
    pass


class ListFolder(ListAsk[FolderListing]):
    pass


class ListVersions(ListAsk[VersionListing]):
    after_version: str | None


class ListUploads(ListAsk[UploadListing]):
    after_upload: str | None


class KeyAsk[Result](BucketAsk[Result]):
    key: str


class HasKeysUnder(KeyAsk[bool]):
    pass


class LookUp(KeyAsk[tuple[Found | None, Head | None, bool, bool]]):
    """The last part of this answer, and of `Open`'s, says whether the caller may write the file."""

    with_bytes: bool


class GetHead(KeyAsk[Head]):
    version: str | None


class Update(KeyAsk[Head]):
    change: Change
    version: str | None
    condition: Condition | None


class Delete(KeyAsk[Deleted]):
    repeatable = False
    version: str | None
    condition: Condition | None
    bypass_governance: bool


class RemoveFolder(KeyAsk[None]):
    repeatable = False


class Rename(KeyAsk[int | None]):
    repeatable = False
    target: str
    replace: bool
    exchange: bool


class Link(KeyAsk[Head]):
    repeatable = False
    target: str


class Open(KeyAsk[tuple[Found, list[tuple[int, int]], bool]]):
    """Gives the parts that are not holes too. The handle is in use only if the bytes did not come along."""

    version: str | None
    handle: int | None


class Source(Record):
    """A file that `Open` gave, by which any gateway can open it again while it has that name."""

    handle: int
    bucket: str
    key: str
    version: str | None
    file_id: int
    etag: str


class Read(Ask[memoryview]):
    source: Source
    start: int
    end: int


class Put(KeyAsk[Written]):
    repeatable = False
    details: Details | None
    condition: Condition | None
    data: memoryview


class Copy(KeyAsk[Written]):
    repeatable = False
    source: Source
    details: Details | None
    condition: Condition | None


class BeginWrite(KeyAsk[None]):
    handle: int
    details: Details | None
    size_hint: int
    part: tuple[str, int] | None  # An upload's id, and the part's number.


class Write(Ask[None]):
    handle: int
    data: memoryview


class CommitFile(Ask[Written]):
    handle: int
    details: Details | None
    condition: Condition | None


class CommitPart(Ask[Part]):
    handle: int


class CopyPart(KeyAsk[Part]):
    source: Source
    part: tuple[str, int]
    start: int
    end: int


class CreateUpload(KeyAsk[Upload]):
    details: Details | None
    repeatable = False


class ListParts(KeyAsk[PartListing]):
    upload: str
    after: int
    limit: int


class CompleteUpload(KeyAsk[Written]):
    repeatable = False
    upload: str
    parts: list[tuple[int, str]]
    condition: Condition | None


class AbortUpload(KeyAsk[None]):
    repeatable = False
    upload: str


class Opening(Record):
    """All that a gateway needs to take an open file over, from the start or from another gateway."""

    bucket: str
    file_id: int
    session: int
    locks: tuple[Lock, ...]
    details: Details | None  # Of a file that its first flush will create.
    body: bytes | None  # The whole file, which stays readable if it has lost its name.
    again: bool  # A flush may have been made whose answer was lost.


class FileEdit(Record):
    """A write if it has data, a hole if it has a length, and otherwise a truncation."""

    offset: int
    data: memoryview | None = None
    hole_bytes: int = 0


class FileState[Value](Record):
    head: Head | None  # None if it is as last told.
    size: int
    exists: bool
    dirty: bool
    changed_outside: bool
    writable: bool
    value: Value | None = None
    refusal: tuple[str, str] | None = None  # The state counts even then.


class FileAsk[Value](Ask[FileState[Value]]):
    """The gateway takes the name and the edits first, and then does what the subclass says."""

    handle: int
    opening: Opening | None
    key: str
    name: Literal["kept", "unlinked", "orphan"]
    edits: list[FileEdit]


class Apply(FileAsk[None]):
    pass


class Refresh(FileAsk[None]):
    pass


class ReadFile(Ask[memoryview]):
    """Of a file that is open there, and has been sent every edit."""

    handle: int
    key: str
    offset: int
    length: int


class DataRanges(FileAsk[list[tuple[int, int]]]):
    start: int
    end: int | None


class CheckRoom(FileAsk[int]):
    added: int


class Flush(FileAsk[None]):
    change: Change | None


class CopyRange(FileAsk[int]):
    source: Source
    start: int
    length: int
    offset: int


class GiveName(FileAsk[None]):
    new_key: str
    details: Details
    change: Change | None


class UseLock(FileAsk[Lock]):
    lock: Lock
    how: Literal["test", "lock", "unlock"]


class ListRemovedBuckets(Ask[list[RemovedBucket]]):
    pass


class RestoreBucket(BucketAsk[BucketInfo]):
    repeatable = False


class PathAsk[Result](BucketAsk[Result]):
    """It may visit all that is under the path, so only a few of one user's run at once."""

    path: str


class ListTrash(PathAsk[list[TrashRow]]):
    since_seconds: float | None


class EmptyTrash(PathAsk[Erased]):
    repeatable = False


class KeepTrash(BucketAsk[None]):
    seconds: int


class RestoreAsk(PathAsk[Restored]):
    repeatable = False
    handle: int  # For `GetProgress`.


class GetProgress(Ask[tuple[int, int] | None]):
    handle: int


class RestoreTrash(RestoreAsk):
    since_seconds: float | None
    row_id: str | None
    to: str | None
    into: str | None
    replace: bool


class RestoreTime(RestoreAsk):
    time_ns: int


class RestoreSnapshot(RestoreAsk):
    name: str


class CreateSnapshot(BucketAsk[Snapshot]):
    repeatable = False
    name: str


class RemoveSnapshot(BucketAsk[None]):
    repeatable = False
    name: str


class ScheduleSnapshots(BucketAsk[None]):
    schedule: Schedule


class DiffSnapshots(PathAsk[list[Changed]]):
    first: str
    second: str | None


class KeepLog(BucketAsk[None]):
    seconds: int


class ReadLog(PathAsk[LogPage]):
    since_seconds: float | None
    bookmark: bytes
