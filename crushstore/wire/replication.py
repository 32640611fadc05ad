"""A PG's log, and what a primary asks of the other copies. An address is a record's place in an OSD's store."""

import msgspec

Position = tuple[int, int]  # A log entry's term and index.


class _Part(msgspec.Struct, array_like=True, gc=False):
    pass


class Outcome(_Part):
    """What a call came to, kept so that a retry gets the same answer."""

    client: int
    first: int
    floor: int
    failed: bool
    result: bytes


class LogEntry(_Part):
    term: int
    index: int
    addresses: list[bytes]
    outcome: Outcome | None


class ClientOutcomes(_Part):
    floor: int
    outcomes: dict[int, Outcome]
    idle_minutes: int = 0


class History(_Part):
    """The end of a PG's log, and the outcomes that clients may still ask for."""

    base: Position  # The last entry that was trimmed.
    entries: list[LogEntry]
    sessions: dict[int, ClientOutcomes]


class Record(_Part):
    address: bytes
    value: memoryview | None  # None deletes, unless `lost` is set.
    lost: tuple[int, int] | None = None  # The size and checksum of a value that the sender has no good copy of.


class Probe(_Part, tag=1):
    """Open a link. `spans` gives the first and last index of each term in the primary's log."""

    spans: dict[int, tuple[int, int]]


class Probed(_Part, tag=1):
    common: Position | None  # The last entry that both logs have. None if there is none, or the copy is unfinished.
    addresses: list[bytes]  # What the copy's log names after that.
    settled: Position
    last: Position
    given_way: bool = False  # It cannot lead, since it has a damaged record that only another member can replace.


class Align(_Part, tag=2):
    """Take these records and the primary's history, in one commit. Unless `whole`, the copy becomes unfinished."""

    history: History | None  # None if the logs are the same already.
    records: list[Record]
    whole: bool


class Compare(_Part, tag=3):
    start: bytes
    end: bytes
    digest: int
    verify: bool  # Read every value, and list a damaged one with checksum 0.


class Differs(_Part, tag=3):
    checksums: dict[bytes, int]
    end: bytes  # Where the listing stops: before the end that was asked, if it grew too long.


class Patch(_Part, tag=4):
    records: list[Record]
    last: bool  # The copy now holds everything.


class Fetch(_Part, tag=5):
    """Ask for a record's value, if it has this checksum. Needs no link."""

    address: bytes
    checksum: int


class Fetched(_Part, tag=5):
    value: memoryview | None
    sound: bool = False  # The copy is whole, and whatever it has at that address, if anything, is undamaged.


class Done(_Part, tag=6):
    pass


QuestionBody = Probe | Align | Compare | Patch | Fetch
AnswerBody = Probed | Differs | Fetched | Done
