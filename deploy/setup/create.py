"""Creating a cluster in a folder, and checking that a folder is ours."""

import os
import secrets
import socket
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from crushstore.errors import CrushstoreError
from crushstore.host.config import CONFIG_NAME, Config
from crushstore.host.durable import sync_folder, write_durably
from crushstore.host.folder import Folder
from crushstore.placement.cluster_map import Address, Settings
from deploy.setup import disks
from osd import folder as osd_folder

DEFAULT_OSDS = 3
MOST_OSDS = 256
# While this file exists no daemon has ever run here, so an empty OSD folder may be formatted.
CREATING = "creating"


def check_is_ours(folder: Folder, data: Sequence[Path]) -> None:
    if folder.has_cluster() or not folder.path.exists():
        return
    if not folder.path.is_dir():
        raise CrushstoreError(f"{folder.path} is not a folder")
    if folder.has_login():
        raise CrushstoreError(
            f"{folder.path} is logged in to a gateway.\nGive another --dir, or run: crushstore logout"
        )
    allowed = {disks.LOST_AND_FOUND}
    allowed |= {own.name for own in (folder.run, folder.logs) if folder.run.is_dir() and not any(folder.run.iterdir())}
    allowed |= {path.relative_to(folder.path).parts[0] for path in data if folder.path in path.parents}
    if folder.supervisor_lock.exists():
        allowed |= {folder.run.name, folder.logs.name, folder.tls.name, CREATING}
    ours = (f".{CONFIG_NAME}.", f".{CREATING}.")
    foreign = sorted(name for name in os.listdir(folder.path) if name not in allowed and not name.startswith(ours))
    if any((folder.path / name).is_dir() and osd_folder.identity(folder.path / name) for name in foreign[:MOST_OSDS]):
        raise CrushstoreError(
            f"{folder.path} holds OSDs, but no {CONFIG_NAME}.\n"
            "To bring the cluster back from them, run: crushstore recover"
        )
    if foreign:
        raise CrushstoreError(
            f"{folder.path} is not a crushstore folder: it holds {foreign[0]!r} and no {CONFIG_NAME}.\n"
            "Give --dir a new or empty folder."
        )


def new_config(folder: Folder, osd_count: int | None, data: Sequence[Path]) -> Config:
    if data and osd_count not in (None, len(data)):
        raise CrushstoreError(f"--osds is {osd_count}, but --data names {len(data)}.\nEach --data is one OSD.")
    if osd_count is not None and not 1 <= osd_count <= MOST_OSDS:
        raise CrushstoreError(f"--osds must be from 1 to {MOST_OSDS}, not {osd_count}")
    disks.check_new_paths(folder, data)
    paths: Sequence[Path | None] = data or [None] * (osd_count or DEFAULT_OSDS)
    osds = tuple(disks.local_osd(folder, osd_id, path) for osd_id, path in enumerate(paths))
    host = socket.gethostname().partition(".")[0] or "host"
    return Config(secrets.token_hex(8), host, (Address(host, "monitor"),), osds)


def existing_config(folder: Folder, osd_count: int | None, data: Sequence[Path]) -> Config:
    """The stored config, in which an OSD follows its disk when `--data` finds that at a new path."""
    config = folder.config()
    osds = {osd.id: osd for osd in config.osds}
    if osd_count is not None and osd_count > len(osds):
        raise CrushstoreError(
            f"this cluster exists with {len(osds)} OSDs here, and --osds only sizes a new one.\n"
            "Start it without --osds, then run: crushstore osd add"
        )
    known = {folder.data_path(osd).resolve() for osd in config.osds}
    for path in data:
        if path.resolve() in known:
            continue
        found = osd_folder.identity(path)
        if not found or found.cluster != config.cluster or found.osd not in osds:
            raise CrushstoreError(
                f"this cluster exists, and --data {path} is none of its OSDs.\n"
                f"Start it without that, then run: crushstore osd add --data {path}"
            )
        osds[found.osd] = replace(osds[found.osd], path=disks.local_osd(folder, found.osd, path).path)
    return replace(config, osds=tuple(osds.values()))


def store(folder: Folder, config: Config) -> None:
    """Save the config, and create the cluster if that is not done yet. A crash at any step can be resumed."""
    marker = folder.path / CREATING
    if not folder.has_cluster():
        for osd in config.osds:
            folder.data_path(osd).mkdir(mode=0o700, parents=True, exist_ok=True)
        write_durably(marker, b"")
    if not folder.has_cluster() or config != folder.config():
        folder.save_config(config)
    if marker.exists():
        _create(folder, config)
        marker.unlink()
        sync_folder(folder.path)
        sync_folder(folder.path.parent)


def _create(folder: Folder, config: Config) -> None:
    from monitors.create import create_cluster

    osds = [disks.format_osd(folder, config, osd) for osd in config.osds]
    create_cluster(folder, osds, min(Settings().copies, len(osds)))
