"""The calls of a move: on the object that records it, and on the shards that it fences."""
# ruff: noqa: RUF012  (msgspec copies a mutable default for each instance)

from crushstore.namespace.calls.files import ShardCall
from crushstore.namespace.model.actors import Action, Actor
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.records import Found, FrozenRecord, Record, Usage
from crushstore.wire.call import Call


class MoveId(FrozenRecord, frozen=True):
    home: str  # The object that records it. A move that changes a bucket lives in the registry.
    number: int


class Parcel(Record):
    """A head on its way to `key`."""

    key: bytes
    file: Found
    copied: bool = False  # Its chunks are new, so they are garbage if the move aborts.


class Verdict(Record):
    commit: bool
    shards: list[str] = []
    info: BucketInfo | None = None  # The bucket from now on.
    removes: bool = False
    handed_over: Usage | None = None  # What a shard that splits gives up.
    parcels: dict[str, list[Parcel]] = {}  # By shard. A small move stages nothing, and saves a commit.
    actor: Actor | None = None  # Who removes the bucket.


class Fence(Record):
    """What a move keeps others away from. If it commits, the heads at its sources go, and what it staged comes."""

    move: MoveId
    keys: list[bytes] = []
    prefixes: list[bytes] = []
    source_keys: list[bytes] = []
    source_prefixes: list[bytes] = []
    whole: bool = False
    vacated: bool = False
    action: Action = "rename"
    actor: Actor | None = None
    targets: list[bytes] = []  # Keys here that the move may make. Their folders must have hints.
    exchange: tuple[bytes, bytes] | None = None  # Two folders that change prefixes.
    needs_empty: bool = False  # Neither of them may have a file or an upload.
    converts: tuple[bytes, bytes] | None = None  # The range of keys that a conversion gives new places.
    pairs: list[tuple[bytes, bytes]] = []  # For the feed: each old name and its new one.
    remark: str = ""  # For the feed: what a change of settings is for.


class Parcels(Record):
    parcels: list[Parcel]
    rest: bytes | None


class Records(Record):
    records: list[tuple[bytes, bytes | None]]
    rest: bytes | None
    position: int
    sequence: int
    inherited: tuple[int, bool] = (0, False)  # The shard's `folder_moves` and `long_keys`.


class BeginMove(Call[None]):
    effect = "free"
    number: int
    shards: list[str]
    stall_seconds: float


class RenewMove(Call[None]):
    number: int


class DecideMove(Call[bool]):
    """Returns whether the move commits. It does not if it was aborted before."""

    effect = "free"
    number: int
    verdict: Verdict


class ResolveMove(Call[Verdict | None]):
    """Abort the move if it has stalled. None means that it is still running."""

    effect = "free"
    idempotent = True
    number: int


class EndMove(Call[None]):
    effect = "free"
    idempotent = True
    number: int


class ListMoves(Call[list[int]]):
    effect = "free"


class FenceShard(ShardCall[None]):
    effect = "free"
    fence: Fence


class CreateShard(Call[bool]):
    """Make a shard that serves once `move` commits, or at once if there is none. False means that it exists."""

    effect = "write"
    info: BucketInfo
    low: int
    move: MoveId | None


class IsShardEmpty(Call[bool]):
    move: MoveId


class ReadParcels(Call[Parcels]):
    move: MoveId
    start: bytes
    end: bytes
    limit: int


class StageParcels(Call[None]):
    effect = "write"
    move: MoveId
    parcels: list[Parcel]


class FinishMove(Call[bool]):
    """Apply or undo some of the move. True means that its fence is gone."""

    effect = "free"
    idempotent = True
    move: MoveId
    verdict: Verdict
    limit: int


class WatchShard(Call[str]):
    """Note which records change, from the place `low` up, until the term ends. The result names this watch."""

    move: MoveId
    low: int


class IsSplitWorthwhile(Call[bool]):
    """It is not if one key's versions fill the shard. The shard then waits, in this term, until it has doubled."""

    upper_bytes: int


class ExportRecords(Call[Records]):
    """Return watched records from `start` on or, without one, those that changed since `position`."""

    watch: str
    start: bytes | None
    position: int
    limit: int


class ImportRecords(Call[Usage]):
    effect = "write"
    move: MoveId
    records: list[tuple[bytes, bytes | None]]
    sequence: int
    inherited: tuple[int, bool] = (0, False)
