"""The calls that only a bucket placed by folder takes. `routing/hints.py` says how those on hints fit together."""

from crushstore.namespace.calls.files import DeleteFile, KeyCall, ShardCall
from crushstore.namespace.calls.moves import MoveId
from crushstore.namespace.model.records import Found, Head, Record
from crushstore.wire.call import Call


class Ticket(Record):
    """A shard's request to have a folder hinted, before it takes the folder's first key."""

    shard: str
    folder: bytes
    name: str


class Probes(Record):
    # For each folder: True if a head is under it, or else a subfolder that has a hint, or else False.
    found: list[bool | bytes]
    folder_moves: int


class Carried(Record):
    """A record on its way to its key's new place, with the bodies that it names."""

    key: bytes
    record: bytes
    value: bytes
    bodies: dict[int, bytes]
    sequence: int  # The last that its old shard gave out.
    is_current: bool  # It is the key's current head.


class LookUpName(KeyCall[tuple[Found | None, Head | None, bool]]):
    """As `LookUp`, and whether a folder of that name has a hint."""

    with_bytes: bool


class AddHint(KeyCall[None]):
    effect = "free"
    idempotent = True


class RedeemTicket(Call[None]):
    """The folder was hinted after the shard gave out this ticket."""

    ticket: Ticket


class AddMovesHints(Call[None]):
    """Hint folders that a move has fenced."""

    effect = "free"
    move: MoveId
    folders: list[bytes]


class DoubtHint(KeyCall[str]):
    """Returns a mark, which lasts until someone asks for the hint again."""


class ProbeFolders(ShardCall[Probes]):
    folders: list[bytes]
    closes: bool = False  # From now on, a first key in one of them needs a new ticket.


class DropHint(KeyCall[bool]):
    """False means that the mark is gone, and the hint stays."""

    effect = "free"
    idempotent = True
    mark: str


class DeleteFolder(DeleteFile):
    """Delete a folder's head, which must exist, and its hint too if the mark stands."""

    mark: str = ""


class TakeSuspects(Call[list[bytes]]):
    """Folders whose last key here has gone."""

    limit: int


class RenameFile(KeyCall[tuple[bool, Head | None]]):
    """Rename within one shard. Returns False if the source is no longer `checked`, and the head that was replaced."""

    effect = "free"
    action = "rename"
    target: bytes
    may_replace: bool
    checked: Head | None


class MeasureFolder(ShardCall[tuple[int, bool]]):
    """How many keys are under the folder, up to `limit`, and whether the shard has ever had a very long key."""

    folder: bytes
    limit: int


class SampleShard(Call[tuple[list[int], bytes | None, int]]):
    """The place at every `step_bytes` of some of a shard's records, where to go on, and the bytes left over."""

    start: bytes
    step_bytes: int
    left_bytes: int


class PostponeSplit(Call[None]):
    """Ask for no split in this term, unless the shard passes `shard_split_bytes` or is busy again."""


class WakeShard(Call[None]):
    """A read cannot start a shard's chore, so a shard that is busy with reads asks its caller to."""

    effect = "free"
    idempotent = True


class ReleaseBlob(ShardCall[None]):
    """Take out a reservation that has been made again at its key's new place."""

    effect = "free"
    place: int
    blob: bytes


class PlanConversion(ShardCall[bytes | None]):
    """A key before which the shard has about `limit` records left to convert. None if it has no more than that."""

    limit: int


class ReadCarried(Call[tuple[list[Carried], bytes | None]]):
    """Some of the records that a step of a conversion moves, and where to go on."""

    move: MoveId
    start: bytes
    limit: int


class StageCarried(Call[None]):
    effect = "write"
    move: MoveId
    batch: list[Carried]
