"""What OSDs tell monitors, and what operators ask of one OSD."""

from typing import Literal

import msgspec

from crushstore.placement.cluster_map import FOREVER_SECONDS, Address, Fullness
from crushstore.wire.call import Call

BEACON_SECONDS = 0.5
SILENCE_SECONDS = 4.0
MOST_LOST_NAMED = 100  # By a scrub of one PG.

# peering: making the members identical. waiting: too few members are alive. filling: serving, and feeding a newcomer.
PgState = Literal["peering", "waiting", "filling", "active"]


class PgReport(msgspec.Struct, array_like=True):
    pg: int
    term: int
    state: PgState
    filled: float = 0.0  # How far along the slowest newcomer is, from 0 to 1.
    lost_records: int = 0  # Damaged on every copy.
    stalled: bool = False  # A record is damaged on the primary, and a member that is down may have a good copy.


class Boot(Call[int]):
    """An OSD that is in the map asks to be marked up with this boot. Returns the epoch that does."""

    osd: int
    disk: str
    boot: int
    address: Address
    drive: str
    epoch: int = 0  # Of the map on its disk.
    features: int = 0  # How many it knows.


class ChunkCounts(msgspec.Struct):
    packed: int = 0
    waiting: int = 0  # Cold, and not yet packed as the settings ask.
    recoding: int = 0  # Whole, in another scheme than the one that is wanted.
    misplaced: int = 0  # Whole, with fragments that belong elsewhere.
    degraded: int = 0  # Some fragments are on OSDs that are down.
    unreadable: int = 0  # Too many are.
    blocked: int = 0  # Those of the five kinds above for which nothing can be done just now.
    flawed: int = 0  # A damaged fragment is yet to be made again.
    damaged: int = 0  # Too many are damaged for that.
    given_up: int = 0


class PackingReport(msgspec.Struct, omit_defaults=True):
    """The chunks in the PGs that one OSD leads."""

    counted: list[int] = []  # The PGs that it covers.
    unchecked_pgs: int = 0  # Their OSDs have yet to show that they still have the fragments.
    chunks: ChunkCounts = msgspec.field(default_factory=ChunkCounts)
    schemes: dict[str, int] = {}  # How many chunks have each.
    fragments: dict[int, int] = {}  # How many each OSD holds.
    stranded: list[int] = []  # The OSDs of unreadable chunks.
    survives: tuple[int, int, int, int] | None = None  # The least `Tolerance` of any coded chunk.
    unpacked_bytes: int = 0
    # Of packed chunks: as written, after compression, and with all copies or parity.
    data_bytes: int = 0
    compressed_bytes: int = 0
    stored_bytes: int = 0


class Beacon(Call[None]):
    """Sent to every monitor each `BEACON_SECONDS`, and at once when a PG's state changes."""

    osd: int
    boot: int
    epoch: int
    used_bytes: int  # By this OSD.
    free_bytes: int  # On its filesystem.
    total_bytes: int
    fullness: Fullness
    pgs: list[PgReport]  # Those it leads.
    copies: int  # How many PG copies it holds, unfinished and unwanted ones too.
    counters: dict[str, float]  # Totals since it started.
    gauges: dict[str, float]  # Sums of what the chores of its objects last reported.
    features: int = 0  # How many it knows.
    packing: PackingReport | None = None
    room_bytes: int = 0  # What it can still take.
    trash_seconds: int = FOREVER_SECONDS  # How long that room lets the trash keep a file.


class ReportFailure(Call[None]):
    reporter: int
    reporter_boot: int
    osd: int
    boot: int
    refused: bool  # A refused connection, not mere silence.


class ChangeMembers(Call[None]):
    """A primary asks for new members. Every OSD in `members` holds everything, and the primary waits for them all.

    It is void unless `term` is the PG's term. Otherwise a new term starts whether it is granted or not: that is how
    the primary learns the answer. The monitor may keep any subset of the old members and `members` that has
    `min_copies` OSDs, or as many as there were.
    """

    changes: list[tuple[int, int, tuple[int, ...]]]  # Each is (pg, term, members).
    pg_bits: int


class ScrubResult(msgspec.Struct):
    records: int = 0
    damaged: int = 0
    repaired: int = 0
    lost: list[tuple[str, bytes]] = []  # Object and key of the first records that are damaged on every copy.

    def add(self, other: ScrubResult) -> None:
        self.records += other.records
        self.damaged += other.damaged
        self.repaired += other.repaired
        self.lost += other.lost


class ScrubPg(Call[ScrubResult]):
    """Check every copy of the PG that holds the named object."""

    discard_lost: bool = False  # Delete the records that are damaged on every copy.


class ListObjects(Call[list[str]]):
    """Names of objects in the PG of the named one, in the store's order, for reports. Empty at the end."""

    after: str = ""
    limit: int = 1000
