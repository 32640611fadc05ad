"""Calls to a monitor, for `Client.ask_monitor`. Each is safe to repeat. One that changes the map returns the epoch."""

import msgspec

from crushstore.admin.status import Status
from crushstore.placement.cluster_map import Address, EtcdMember, Osd
from crushstore.wire.call import Call

# Codes of the monitors' refusals.
REFUSED = "Refused"
UNKNOWN_OSD = "UnknownOsd"
WRONG_DISK = "WrongDisk"
STALE_MONITOR = "StaleMonitor"
ID_TAKEN = "IdTaken"
IN_USE = "InUse"
DAMPED = "Damped"  # It passes: ask again.
# This one never reaches a caller: it travels as `Elsewhere`.
NO_QUORUM = "NoQuorum"


class GetStatus(Call[Status]):
    pass


class GetEpoch(Call[int]):
    """Return the current epoch. The caller's map is at least that new once this returns."""


class NextOsdId(Call[int]):
    """Reserves nothing: `AddOsd` fails with `ID_TAKEN` if another host got there first."""


class AddOsd(Call[int]):
    osd: Osd


class DrainOsd(Call[int]):
    osd: int
    drained: bool = True


class RemoveOsd(Call[int]):
    """Fails with `IN_USE` while a PG still counts on the OSD. `force` lets a dead one go though too few remain."""

    osd: int
    force: bool = False


class SetWeight(Call[int]):
    osd: int
    weight: int


class SetSetting(Call[int]):
    name: str
    value: int | bool | str


class BarClient(Call[int]):
    """No OSD that has reached the returned epoch serves this client again."""

    client: int


class AcceptLoss(Call[int]):
    """Start these PGs afresh. One that has a live member is left alone."""

    pgs: list[int]
    pg_bits: int
    osds: tuple[int, ...] = ()  # Those of them that are down go out too, so that healing starts.


class AddMonitor(Call[int]):
    """From the new monitor's own host, which must have been admitted with `monitor`."""

    address: Address
    member: EtcdMember


class RemoveMonitor(Call[int]):
    host: str


class ListEtcdMembers(Call[dict[str, bool]]):
    """Returns the URL of each member that etcd has now, and whether it votes. That follows the map within seconds."""


class SetRack(Call[int]):
    """Moves all the host's OSDs."""

    host: str
    rack: str


class AdmitHost(Call[int]):
    """From a monitor's host. Refused if another key has the name."""

    name: str
    key: str
    monitor: bool = False  # It may add one monitor.


class ExpelHost(Call[int]):
    """Refused while the host has an OSD or a monitor."""

    name: str


class Notes(msgspec.Struct, array_like=True):
    heard: list[tuple[int, int, float]]  # Each OSD that the monitor hears itself, its boot, and seconds since.
    has_quorum: bool
    features: int = 0  # How many it knows.
    older_hosts: list[str] = []  # Where programs that know fewer watch its map from.
    settled: bool = False  # None has for a while.


class CompareNotes(Call[Notes]):
    """From one monitor to another."""
