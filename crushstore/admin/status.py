"""The cluster's state as `status --json` prints it."""

from typing import Literal

import msgspec

from crushstore.placement.cluster_map import Fullness, Settings
from crushstore.wire.osd_reports import ChunkCounts

Health = Literal["ok", "warning", "error"]


# The codes of the problem that stands while the map lacks features which the monitor knows.
UPGRADE_WAITS = "upgrade_waits"
UPGRADE_ENDING = "upgrade_ending"


class Problem(msgspec.Struct):
    code: str
    severity: Literal["note", "warning", "error"]  # A note leaves the health "ok".
    summary: str
    why: str
    action: str
    progress: float | None = None  # From 0 to 1, for one that is mending itself.


class PgCounts(msgspec.Struct):
    total: int
    clean: int = 0  # All copies are where they belong.
    serving: int = 0
    degraded: int = 0  # Fewer live copies than `copies`.
    moving: int = 0  # All copies exist, but not all where they belong.
    peering: int = 0
    waiting: int = 0  # Some members are alive, but too few to serve.
    down: int = 0  # No member is alive.


class OsdStatus(msgspec.Struct):
    id: int
    host: str
    rack: str
    drive: str
    up: bool
    inside: bool = msgspec.field(name="in")
    drained: bool
    weight: float
    fullness: Fullness
    pgs: int  # How many it is a member of.
    wanted_pgs: int
    used_bytes: int = 0
    free_bytes: int = 0
    total_bytes: int = 0
    counters: dict[str, float] = {}
    fragments: int = 0
    # The monitor leaves these empty. The command fills them in for its own host.
    pid: int | None = None
    data_dir: str | None = None


class MonitorStatus(msgspec.Struct):
    host: str
    endpoint: str
    up: bool
    votes: bool  # It can change the map. One that is still joining, or cut off from a quorum, cannot.


class Survives(msgspec.Struct):
    """How many of each could be lost right now, whichever they are, with no data lost."""

    osds: int
    drives: int
    hosts: int
    racks: int
    summary: str


class Capacity(msgspec.Struct):
    """Raw bytes, over all copies. A drive that several OSDs share counts once."""

    used_bytes: int
    free_bytes: int
    total_bytes: int
    down_bytes: int = 0  # Of those used, what OSDs that are down held when they last reported.
    room_bytes: int | None = None  # Not raw: the files that fit, before packing, until the first drive is full.


class Wider(msgspec.Struct):
    scheme: str
    bytes_per_byte: float
    saves_bytes: int
    risk: str


class Packing(msgspec.Struct):
    """Chunks only. Small files are compressed by each OSD, which counts that as `small_bytes_saved`."""

    scheme: str = "copies"  # Or K+M: what cold chunks become.
    bytes_per_byte: float = 0  # What that takes, before compression.
    survives: str = ""  # What loss that survives.
    counted: bool = True  # False while the primaries still take stock, as after a restart.
    counted_pgs: int = 0
    chunks: ChunkCounts = msgspec.field(default_factory=ChunkCounts)
    schemes: dict[str, int] = {}  # How many chunks have each now.
    unpacked_bytes: int = 0
    # Of packed chunks: as written, after compression, with all copies or parity, and how much less that is than copies.
    data_bytes: int = 0
    compressed_bytes: int = 0
    stored_bytes: int = 0
    saved_bytes: int = 0
    wider: Wider | None = None
    awaited_osds: list[int] = []  # They are down, and unreadable chunks have fragments there.

    @property
    def is_whole(self) -> bool:
        """No fragment is missing."""
        return self.counted and not (self.chunks.degraded or self.chunks.unreadable or self.chunks.flawed)

    @property
    def unsettled(self) -> int:
        chunks = self.chunks
        return chunks.recoding + chunks.misplaced + chunks.degraded + chunks.unreadable + chunks.flawed


class FeedStatus(msgspec.Struct):
    """A bucket's mirror, or a webhook that it names."""

    bucket: str
    kind: str  # "mirror" or "notify".
    webhook: str
    lag_seconds: float  # The age of the oldest change that waits.
    ready: bool  # False during a mirror's first copy.
    stuck: str
    dropped: int


# One letter for each PG, in `Status.pg_states`.
PG_LETTERS = {"clean": "c", "moving": "m", "degraded": "d", "peering": "p", "waiting": "w", "down": "x"}


class Status(msgspec.Struct):
    health: Health
    cluster: str
    epoch: int
    pgs: PgCounts
    pg_states: str
    survives: Survives
    capacity: Capacity
    problems: list[Problem]
    osds: list[OsdStatus]
    monitors: list[MonitorStatus]
    settings: Settings
    gauges: dict[str, float]  # Background work that waits, such as garbage.
    monitor_messages: int = 0  # All that the answering monitor has received since it started, beacons too.
    packing: Packing = msgspec.field(default_factory=Packing)
    feeds: list[FeedStatus] = []  # The monitor leaves it empty. The command and the manager fill it in.

    @property
    def upgrade_is_ending(self) -> bool:
        return any(problem.code == UPGRADE_ENDING for problem in self.problems)

    @property
    def clean(self) -> bool:
        return self.pgs.clean == self.pgs.total and self.packing.counted and not self.packing.unsettled

    @property
    def serving(self) -> bool:
        return self.pgs.serving == self.pgs.total
