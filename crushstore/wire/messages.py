"""Everything that travels between processes. Fields go by position: a new one goes last and has a default."""

import msgspec

from crushstore.placement.cluster_map import ClusterMap
from crushstore.wire.replication import AnswerBody, LogEntry, QuestionBody


class _Message(msgspec.Struct, array_like=True, gc=False):
    pass


# Between a client and an OSD or a monitor.


class Request(_Message, tag=1):
    client: int
    number: int  # New for each attempt, and echoed by the answer.
    first: int  # The number of the call's first attempt, which names the call.
    floor: int  # Every write whose `first` is below this has been answered or given up.
    epoch: int  # The OSD must reach this epoch before it serves the request.
    name: str
    method: str
    arguments: msgspec.Raw


class Reply(_Message, tag=2):
    number: int
    result: msgspec.Raw


class Failure(_Message, tag=3):
    number: int
    code: str
    message: str
    detail: bytes = b""


class Elsewhere(_Message, tag=4):
    """This OSD does not serve the request. If it has a newer map, that came first."""

    number: int


class WatchMap(_Message, tag=5):
    """Ask for the map if it is newer than `epoch`. A monitor goes on to send every later one."""

    epoch: int


class NewMap(_Message, tag=6):
    map: ClusterMap


class MapChanges(_Message, tag=18):
    since: int
    digest: int  # Of the map of that epoch.
    epoch: int
    difference: msgspec.Raw


class Ping(_Message, tag=7):
    features: int = 0  # How many the sender knows. A client says so in its first message, and 0.1.0 never does.


class Pong(_Message, tag=8):
    pass


# Between a primary and the other copies of its PG. A link is one attempt to feed one copy, within one term.


class Append(_Message, tag=9):
    pg: int
    link: int
    settled: int  # Every member has synced the log up to this index.
    entry: LogEntry
    values: list[memoryview | None]  # One for each of the entry's addresses. None deletes.


class Synced(_Message, tag=10):
    pg: int
    link: int
    index: int


class Gap(_Message, tag=11):
    """An entry did not follow the one before it, so the link is over."""

    pg: int
    link: int


class Question(_Message, tag=12):
    """Travels in order with the link's entries, so it meets the copy as the primary's was when it asked."""

    ticket: int
    epoch: int
    pg: int
    link: int
    body: QuestionBody


class Answer(_Message, tag=13):
    ticket: int
    body: AnswerBody | None  # None: the link is over.


class AskLease(_Message, tag=14):
    osd: int
    epoch: int
    asked_at: float  # By the asker's clock.


class Lease(_Message, tag=15):
    epoch: int
    asked_at: float


class Room(_Message, tag=16):
    """How much more an OSD can take before it is full."""

    room_bytes: int


class Suspect(_Message, tag=17):
    """A copy met a bad checksum, and asks the primary for a repair."""

    address: bytes
    yours: bool = False  # From the primary instead: the receiver's copy was found bad.


Message = (Request | Reply | Failure | Elsewhere | WatchMap | NewMap | MapChanges | Ping | Pong) | (
    Append | Synced | Gap | Question | Answer | AskLease | Lease | Room | Suspect
)
