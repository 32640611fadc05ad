"""The first map of a new cluster, and of one that is brought back from its disks."""

import random
from collections.abc import Sequence

from msgspec.structs import replace

from crushstore.host.folder import Folder
from crushstore.placement.cluster_map import Address, ClusterMap, Osd, Settings
from monitors.epochs.changes import first_map, usual_min_copies
from monitors.store import create_map_file

_EPOCH_GAP = 1_000_000


def create_cluster(folder: Folder, osds: Sequence[Osd], copies: int) -> None:
    config, settings = folder.config(), Settings(copies, usual_min_copies(copies))
    create_map_file(folder.monitor, first_map(config.cluster, osds, config.monitors, settings))


def restored_map(latest: ClusterMap, monitor: Address, hosts: dict[str, str], chance: random.Random) -> ClusterMap:
    """The map to go on from when the monitors' own is lost. Members stay as they are, and every PG starts a term."""
    # The lost monitors may have given out later epochs, and a disk that turns up may have entries of those terms.
    epoch = latest.epoch + chance.randrange(_EPOCH_GAP, 2 * _EPOCH_GAP)
    osds = {osd.id: replace(osd, up=False) for osd in latest.osds.values()}
    terms = [epoch] * len(latest.terms)
    return replace(latest, epoch=epoch, terms=terms, osds=osds, monitors=(monitor,), etcd={}, hosts=hosts, invited=())
