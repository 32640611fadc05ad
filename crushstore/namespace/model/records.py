"""What the namespace stores about files. Fields go by position: a new one goes last and has a default."""

from typing import Literal

import msgspec

ADMIN = "admin"  # The user who owns what native clients create.
ACL_ATTRIBUTE = "acl"  # Says who may use a file, so a copy does not inherit it.
NULL_VERSION = "null"  # The id of a version written while versioning was off.
RESERVATION_BYTES = 16
CONTENT_ATTRIBUTES = "bytes:"  # Attributes whose names start so describe the bytes, and go when a flush changes them.


class Record(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    pass


class FrozenRecord(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    pass


class Retention(FrozenRecord, frozen=True):
    mode: Literal["GOVERNANCE", "COMPLIANCE"]
    until_ns: int


class Posix(Record):
    """What a mount knows of a file. A file that came in another way has none until a mount changes it."""

    mode: int  # With the type's bits, as in `st_mode`.
    uid: int
    gid: int
    atime_ns: int
    mtime_ns: int
    ctime_ns: int
    device: int = 0
    target: bytes = b""  # Of a symbolic link.
    xattrs: dict[bytes, bytes] = {}


class Seal(FrozenRecord, frozen=True):
    """The file is encrypted with one of the cluster's keys, and its inline body is a list of pieces."""

    key: str  # Its name.
    partly: bool = False  # It still has bytes from when it was clear.


class BriefDetails(Record):
    owner: str = ADMIN
    encrypted: bool = False  # With a customer's key. Only a reader that asks gets the ciphertext.


class Details(BriefDetails):
    """What a writer says about a file."""

    content_type: str = ""  # Read it with `content_type_of`, which guesses when it is empty.
    attributes: dict[str, bytes] = {}  # A front end's own: headers, ACL, checksums, part sizes.
    metadata: dict[str, str] = {}
    posix: Posix | None = None
    tags: dict[str, str] = {}
    retention: Retention | None = None
    legal_hold: bool | None = None  # None: never set.
    seal: Seal | None = None


class RunSeal(FrozenRecord, frozen=True):
    key: int  # Its number.
    end: int  # Where in the blob the run's last chunk ends. A chunk's last segment cannot be read without that.

    def chunk_length(self, chunk_bytes: int, index: int) -> int:
        return min(chunk_bytes, self.end - index * chunk_bytes)


class Run(FrozenRecord, frozen=True):
    """`length` bytes of a file at `offset`, found at `start` in a blob: a numbered series of chunks."""

    offset: int
    length: int
    blob: bytes
    start: int
    chunk_bytes: int
    layout: int = 0  # 0: each chunk is one replicated object.
    claim: bytes = b""  # What keeps the chunks for this file. Their writer's claim is the empty one.
    born: int = 0  # At most the number of snapshots that the bucket had taken when a head first named it.
    seal: RunSeal | None = None

    @property
    def end(self) -> int:
        return self.offset + self.length

    @property
    def reservation(self) -> bytes:
        """The id under which a new run's chunks or claims are queued until it commits."""
        return self.claim[:RESERVATION_BYTES] or self.blob


class Page(FrozenRecord, frozen=True):
    """Names a record that holds `count` runs, the first of them at `offset`."""

    offset: int
    body: int
    count: int


class Lock(FrozenRecord, frozen=True):
    """An advisory lock on `start <= byte < end`. Locks of different kinds never conflict."""

    owner: int  # Tells apart the lockers that share one open file.
    exclusive: bool
    start: int = 0
    end: int = 1 << 63
    kind: Literal["fcntl", "flock"] = "fcntl"
    pid: int = 0
    session: int = 0  # The open file that keeps it alive. The library sets it.


class Brief(Record):
    """The front of a head, which takes half as long to decode."""

    file_id: int  # Kept by renames and flushes, new with each put. It fits in 63 bits.
    size: int
    etag: str  # Without quotes.
    details: BriefDetails
    modified_ns: int = 0  # When the cluster took the bytes.
    link: int = 0  # If set, this is one name of a hard-linked file, whose shared head has the rest.


class Head(Brief):
    """One version of a file. Its bytes are zeros, overlaid by the inline body, overlaid by the runs."""

    details: Details
    sequence: int = 0  # Orders the versions of a key.
    body: int = 0
    body_bytes: int = 0
    runs: tuple[Run, ...] = ()
    version: str = NULL_VERSION
    delete_marker: bool = False
    pages: tuple[Page, ...] = ()  # In place of `runs`, when those are many.
    revision: int = 0  # Counts the changes to this file's runs and bytes.
    links: tuple[int, ...] = ()  # In a shared head: the `link` of each name.
    locks: tuple[Lock, ...] = ()
    born: int = 0  # The number of snapshots that the bucket had taken when it last changed.
    # Never stored. In a snapshot, the owner, ACL and tags that the key has now, if it has changed since.
    live: Details | None = None
    shared_bytes: int = 0  # Of its size, what the version before it already counts towards the quota.

    @property
    def link_count(self) -> int:
        return len(self.links) or 1

    @property
    def is_inline(self) -> bool:
        """Whether the body under this very key is the whole file, in the clear."""
        elsewhere = self.runs or self.pages or self.link or self.links
        return 0 < self.size == self.body_bytes and not (elsewhere or self.details.encrypted or self.details.seal)


class Found(Record):
    head: Head
    body: bytes = b""
    pages: dict[int, bytes] = {}  # Each is an encoded list of runs.


class Opened(Found):
    """An encrypted file whose body has been made clear. It never goes back to a shard."""


class Condition(FrozenRecord, frozen=True):
    """What must hold of the current version, or of the one named, for a change to happen.

    A put with `etag` on a missing key gets `NO_SUCH_KEY`, and a delete of one succeeds. `file_id` gives `STALE`.
    The rest give `PRECONDITION_FAILED`.
    """

    absent: bool = False
    etag: str | None = None  # "*" matches any.
    not_etag: str | None = None
    file_id: int | None = None
    size: int | None = None
    modified_seconds: int | None = None
    twin_absent: bool = False  # `a/` must not exist for `a`, nor `a` for `a/`.

    @property
    def needs_content(self) -> bool:
        return self.etag not in (None, "*") or (self.not_etag, self.size, self.modified_seconds) != (None, None, None)

    def matches(self, head: Head) -> bool:
        return (
            self.etag in (None, "*", head.etag)
            and self.not_etag != head.etag
            and self.size in (None, head.size)
            and self.modified_seconds in (None, head.modified_ns // 10**9)
        )


IF_ABSENT = Condition(absent=True)


class Change(Record):
    """A change to a file's details, and not to its bytes. None leaves a field alone."""

    attributes: dict[str, bytes | None] = {}  # Merged in. None removes one.
    tags: dict[str, str] | None = None
    legal_hold: bool | None = None
    retention: Retention | Literal["none"] | None = None
    bypass_governance: bool = False
    # The fields below need a `Posix`. `default_posix` stands in if the file has none yet.
    default_posix: Posix | None = None
    mode: int | None = None  # Permission bits only.
    uid: int | None = None
    gid: int | None = None
    atime_ns: int | None = None
    mtime_ns: int | None = None
    ctime_ns: int | None = None
    xattrs: dict[bytes, bytes | None] = {}  # Merged in. None removes one, which must exist.
    xattrs_must: Literal["exist", "not exist"] | None = None


class Written(Record):
    file_id: int
    etag: str
    modified_ns: int
    version: str = NULL_VERSION


class Deleted(Record):
    existed: bool
    version: str | None = None  # The marker that was added or the version that was named.
    delete_marker: bool = False
    file_id: int = 0
    link: int = 0  # If the name was a hard link.


class Upload(Record):
    """A multipart upload. Ids sort by age within a key."""

    key: str
    id: str
    details: Details
    started_ns: int


class Part(Record):
    number: int
    size: int
    etag: str
    attributes: dict[str, bytes] = {}
    modified_ns: int = 0
    runs: tuple[Run, ...] = ()


class Version(Record):
    key: str
    head: Head
    latest: bool


class Listing[Listed: Brief](Record):
    """A page. `files` and `prefixes` are each in the order of their UTF-8 bytes, and count together to the limit."""

    files: list[tuple[str, Listed]]
    prefixes: list[str]
    next_after: str | None  # The next page's `after`. None on the last page.


class FolderListing(Record):
    """A page of keys, in order. A subfolder's ends in a slash, and has no head if the folder is only implied."""

    entries: list[tuple[str, Head | None]]
    next_after: str | None


class VersionListing(Record):
    versions: list[Version]  # By key, then newest first, with delete markers.
    prefixes: list[str]
    next_after: str | None
    next_after_version: str | None


class UploadListing(Record):
    uploads: list[Upload]
    prefixes: list[str]
    next_after: str | None
    next_after_upload: str | None


class PartListing(Record):
    upload: Upload
    parts: list[Part]
    truncated: bool


class Usage(Record):
    files: int = 0  # Versions, old ones too, without delete markers.
    bytes: int = 0  # Their sizes, and those of uploaded parts. A quota limits this.
    shard_bytes: int = 0  # What lives in the shards themselves: heads and small files.
    garbage_entries: int = 0
    garbage_bytes: int = 0
    trash_records: int = 0
    trash_bytes: int = 0
    snapshot_bytes: int = 0  # What only snapshots keep.


class Step(Record):
    """One object on the way to a file's bytes."""

    role: Literal["registry", "shard", "chunk"]
    why: str
    object: str
    hash: int
    pg: int
    osds: tuple[int, ...]
    scheme: str = ""  # Of a coded chunk, whose stub is all that `osds` hold.
    fragments: tuple[int, ...] = ()  # The OSD of each, data first.


class BlockLocation(Record):
    offset: int
    length: int
    osds: tuple[int, ...]
    hosts: tuple[str, ...]
