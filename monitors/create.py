"""The first map of a new cluster."""

from collections.abc import Sequence

from crushstore.folder import Folder
from crushstore.placement.cluster_map import Osd, Settings
from monitors.changes import first_map, usual_min_copies
from monitors.store import create_map_file


def create_cluster(folder: Folder, osds: Sequence[Osd], copies: int) -> None:
    config, settings = folder.config(), Settings(copies, usual_min_copies(copies))
    create_map_file(folder.monitor, first_map(config.cluster, osds, config.monitors, settings))
