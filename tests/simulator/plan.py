"""What a seed decides before the run starts."""

from dataclasses import dataclass, field

from crushstore.placement.cluster_map import Settings
from osd.replication.tuning import Tuning

_BESIDE_A_RESTORE = {"restored_disk", "client_crash", "client_pause", "clock_step", "congestion", "full_disk", "scrub"}
_BESIDE_A_RESTORE |= {"add_osd", "drain", "reweight", "settings", "slow_disk", "split"}


@dataclass(frozen=True)
class Plan:
    osds: int
    hosts: int
    monitors: int
    clients: int
    pg_bits: int
    settings: Settings
    tuning: Tuning
    latency_seconds: float
    sync_seconds: float
    think_seconds: float  # A client's usual rest between two calls.
    storm_seconds: float  # How long faults go on.
    fault_seconds: float  # The usual time between two faults.
    faults: tuple[str, ...]
    traps: tuple[str, ...]  # Kinds of message that a fault may wait for. Empty means any.
    last_blackout: bool  # Cut all power before the checks.
    options: dict = field(default_factory=dict)  # Choices that the workload would otherwise draw.


def draw_plan(random, fault_names):
    """Each run has only a few kinds of fault, since some bugs need the same one again and again."""
    choice = random.choice
    copies = choice((3, 3, 3, 3, 2))
    osds = copies + choice((0, 1, 1, 2))
    storm_seconds = choice((1, 1.5, 2, 2, 3, 3, 4, 9))
    faults = random.sample(fault_names, choice((2, 3, 5, 8)))
    if "rot" in faults:
        # Draining an OSD that is down gives up what only it has a good copy of.
        faults = [name for name in faults if name not in ("drain", "remove_osd")]
    if "restored_disk" in faults:
        # A lone survivor is believed, whatever its age, so the other OSDs must stay within its reach.
        faults = [name for name in faults if name in _BESIDE_A_RESTORE]
    return Plan(
        osds=osds,
        hosts=choice((osds, osds, 2, 1)),
        monitors=choice((1, 1, 1, 1, 2, 3)),
        clients=choice((2, 2, 3)),
        pg_bits=choice((0, 1, 1, 2, 2)),
        settings=Settings(
            copies=copies,
            min_copies=choice((2, 2, 2, 2, 2, copies, 1)),
            heal_after_seconds=choice((0, 0, 1, 3)),
            scrub_interval_seconds=choice((2, 1 << 20, 1 << 20)),
            garbage_delay_seconds=choice((1, 2)),
        ),
        tuning=Tuning(
            dense_bytes=choice((16, 200)),
            file_bytes=choice((200, 200, 1000)),
            log_records=choice((1, 4, 16, 200)),
            journal_entries=choice((3, 20, 1000)),
            held_bytes=choice((1, 5000, 1 << 20, 1 << 20)),
            queued_bytes=choice((2000, 1 << 20, 1 << 20)),
            page_records=choice((2, 5, 100)),
            patch_bytes=choice((50, 1000, 1 << 20)),
            fills=choice((1, 3)),
            quick_sync_seconds=choice((0, 0, 0, 1)),
        ),
        latency_seconds=choice((0.0002, 0.002, 0.006)),
        sync_seconds=choice((0.0005, 0.004, 0.015)),
        think_seconds=storm_seconds / choice((15, 30)),
        storm_seconds=storm_seconds,
        fault_seconds=storm_seconds / choice((3, 6, 10)),
        faults=tuple(faults),
        traps=(),
        last_blackout=random.random() < 0.1,
    )
