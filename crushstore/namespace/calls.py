"""The calls that read and change files: on a shard, on a chunk, and on the objects that keep holds."""
# ruff: noqa: RUF012  (msgspec copies a mutable default for each instance)

from typing import ClassVar, Literal

from crushstore.namespace.records import (
    Change,
    Condition,
    Deleted,
    Details,
    Head,
    Lock,
    Part,
    PartListing,
    Record,
    Run,
    Upload,
    Usage,
    Written,
)
from crushstore.wire.call import Call


class ShardCall[Result](Call[Result]):
    generation: int  # Of the settings and the shard table that the caller knows.


class KeyCall[Result](ShardCall[Result]):
    key: bytes


class Found(Record):
    head: Head
    body: bytes = b""
    pages: dict[int, bytes] = {}  # Each is an encoded list of runs.


class GetHead(KeyCall[Head]):
    version: str | None = None
    markers: bool = False


class GetFile(KeyCall[Found]):
    version: str | None = None


class ReadListedFile(Call[bytes]):
    """The bytes of a file that keeps them all with its head. The ETag says which, so any copy may answer."""

    any_copy = True
    key: bytes
    etag: str


class LookUp(KeyCall[tuple[Found | None, Head | None]]):
    """The file at `key`, and the head of the folder of that name."""

    with_bytes: bool


class PutFile(KeyCall[Written]):
    effect = "write"
    file_id: int
    etag: str
    details: Details
    body: memoryview
    condition: Condition | None = None
    run: Run | None = None  # In place of a body. Its blob must be reserved.


class DeleteFile(KeyCall[Deleted]):
    effect = "free"
    version: str | None = None
    condition: Condition | None = None
    bypass_governance: bool = False


class UpdateHead(KeyCall[Head]):
    effect = "write"
    change: Change
    version: str | None = None
    condition: Condition | None = None


class Edit(Record):
    """Put `data` or `run` at `offset`. With neither, make `offset` the file's size."""

    offset: int
    data: bytes = b""
    run: Run | None = None


class FlushFile(KeyCall[tuple[Head, str]]):
    """Returns the new head, and the ETag that the file had before."""

    effect: ClassVar[Literal["read", "write", "free"]] = "write"
    file_id: int
    edits: list[Edit]
    page_runs: int
    change: Change | None = None
    session: int = 0  # If set, it must still hold a lock.
    compacts: str | None = None  # The edits only lay out anew the bytes that have this ETag.
    creates: Details | None = None  # The file is new, so its name must be free.


class ShrinkFile(FlushFile):
    """A flush that only truncates, so it frees space and a full cluster takes it."""

    effect = "free"


class LockFile(KeyCall[Head]):
    effect = "free"
    file_id: int
    lock: Lock
    release: bool
    holding: bool  # The session believes that it has locks.
    expired: list[int] = []  # Sessions whose locks are to be broken.


class DropLink(KeyCall[None]):
    effect = "free"
    idempotent = True
    link: int


class ShardPage(Record):
    """Rows in order. A common prefix has an empty value. Everything before `rest` has been reported."""

    positions: list[bytes]
    values: list[bytes]
    rest: bytes | None
    folder_moves: int


class ListShard(ShardCall[ShardPage]):
    kind: Literal["files", "versions", "uploads"]
    prefix: bytes
    delimiter: bytes
    start: bytes
    limit: int


class HasKeys(ShardCall[tuple[bool, int]]):
    """Whether the shard may have a key under the prefix, and its `folder_moves`."""

    prefix: bytes


class GetUsage(ShardCall[Usage]):
    pass


class BeginCount(ShardCall[tuple[str, int] | None]):
    """Take away a shard's part of the quota. Returns a mark, and the bytes that it holds."""

    seconds: float  # For this long, writers that need room wait for `EndCount` instead of counting too.
    leads: bool = False  # Return None if another count is under way.


class EndCount(ShardCall[bool]):
    """Give a shard its part of the quota, if the mark is still its latest."""

    mark: str
    ceiling: int


class CreateUpload(KeyCall[Upload]):
    effect = "write"
    token: int
    details: Details


class PutPart(KeyCall[Part]):
    effect = "write"
    upload: str
    part: Part


class ListParts(KeyCall[PartListing]):
    upload: str
    after: int
    limit: int


class CompleteUpload(KeyCall[Written]):
    effect = "write"
    upload: str
    file_id: int
    parts: list[tuple[int, str]]
    details: Details | None
    condition: Condition | None
    min_part_bytes: int
    page_runs: int


class AbortUpload(KeyCall[None]):
    effect = "free"
    upload: str


class ReserveBlob(KeyCall[None]):
    """Queue a blob's first `count` chunks as garbage before they are written. A commit takes them out again."""

    effect = "write"
    blob: bytes
    count: int
    size: int
    extends: bool


class AbandonBlob(KeyCall[None]):
    """Queue the chunks of a blob that will never be committed, even if they were collected once before."""

    effect = "free"
    blob: bytes
    count: int
    size: int


class WriteChunk(Call[None]):
    effect = "write"
    data: memoryview


class ReadChunk(Call[memoryview]):
    any_copy = True
    offset: int
    length: int


class HasChunk(Call[bool]):
    pass


class DeleteChunk(Call[None]):
    effect = "free"
    idempotent = True


class RenewHolds(Call[None]):
    holds: list[tuple[int, int]]  # Each is an id, and the revision that its holder reads.
    seconds: float


class AreHeld(Call[list[bool]]):
    wanted: list[tuple[int, int]]  # Each is an id, and the last revision that matters.
    seconds: float  # How long holders get to renew in a new term.
