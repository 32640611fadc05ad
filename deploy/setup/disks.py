"""Turning a folder into an OSD of this host."""

import asyncio
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from crushstore.admin import weight_of
from crushstore.admin.calls import ID_TAKEN, AddOsd, NextOsdId
from crushstore.client import Client
from crushstore.errors import CrushstoreError, MethodError
from crushstore.host.config import Config, LocalOsd
from crushstore.host.drives import drive_of, mount_of
from crushstore.host.folder import Folder
from crushstore.placement.cluster_map import Osd
from deploy.setup import ports
from osd import folder as osd_folder

# mkfs leaves this in the root of a new filesystem.
LOST_AND_FOUND = "lost+found"


def local_osd(folder: Folder, osd_id: int, path: Path | None) -> LocalOsd:
    if path is None:
        return LocalOsd(osd_id, f"osd.{osd_id}")
    return LocalOsd(osd_id, str(path.relative_to(folder.path) if path.is_relative_to(folder.path) else path))


def check_new_paths(folder: Folder, paths: Sequence[Path], existing: Sequence[LocalOsd] = ()) -> None:
    """Refuse, before anything is written, folders that cannot become OSDs."""
    taken = [folder.data_path(osd).resolve() for osd in existing]
    for path in paths:
        real = path.resolve()
        if folder.path.resolve().is_relative_to(real):
            raise CrushstoreError(f"--data {path} holds the cluster's own folder.\nGive each OSD a folder of its own.")
        for other in taken:
            if real == other:
                raise CrushstoreError(f"--data {path} is already the folder of another OSD")
            if real.is_relative_to(other) or other.is_relative_to(real):
                raise CrushstoreError(f"--data {path} overlaps {other}, the folder of another OSD")
        taken.append(real)
        if path.exists() and not path.is_dir():
            raise CrushstoreError(f"--data {path} is not a folder.\nFor a drive, mount it and give its mount point.")
        nearest = next(place for place in (real, *real.parents) if place.exists())
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise CrushstoreError(f"--data {path} cannot be used: this user may not write in {nearest}")
        if mount_of(real).kind == "fuse.crushstore":
            raise CrushstoreError(f"--data {path} is in a mounted bucket, and a cluster cannot be stored in itself")
        if not osd_folder.is_empty(path):
            if found := osd_folder.identity(path):
                raise CrushstoreError(
                    f"--data {path} already holds osd.{found.osd} of cluster {found.cluster}.\n"
                    "To bring a cluster back from its disks, run: crushstore recover"
                )
            raise CrushstoreError(f"--data {path} is not empty.\nGive each OSD a new or empty folder.")


def format_osd(folder: Folder, config: Config, osd: LocalOsd, weight: int | None = None) -> Osd:
    """Format the OSD's folder, unless an interrupted attempt already did, and describe it for the map."""
    path = folder.data_path(osd)
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    found = osd_folder.identity(path)
    if found and (found.cluster, found.osd) == (config.cluster, osd.id):
        disk = found.disk
    else:
        disk = osd_folder.create(path, config.cluster, osd.id)
    if weight is None:
        weight = weight_of(shutil.disk_usage(path).total)
    return Osd(osd.id, config.osd_address(osd), disk, drive_of(path), weight, config.rack)


async def add_osd(folder: Folder, client: Client, path: Path | None, weight: int | None) -> LocalOsd:
    """Put a folder in the map. One that is already an OSD of this cluster, but not of this host, keeps its data."""
    config = folder.config()
    while True:
        known = osd_folder.identity(path) if path else None
        if known and (known.cluster != config.cluster or any(osd.id == known.osd for osd in config.osds)):
            known = None
        osd_id = known.osd if known else await client.ask_monitor(NextOsdId())
        osd = replace(local_osd(folder, osd_id, path), endpoint=ports.free_osd_endpoint(config))
        data = folder.data_path(osd)
        if path is None:
            known = osd_folder.identity(data)
        if not known:
            check_new_paths(folder, [data], config.osds)
        try:
            await client.ask_monitor(AddOsd(await asyncio.to_thread(format_osd, folder, config, osd, weight)))
        except MethodError as error:
            if known and error.code == ID_TAKEN:
                raise CrushstoreError(f"{data} holds osd.{osd_id}, which was removed.\nEmpty it first.") from error
            if not known:
                _unformat(data)
            if error.code != ID_TAKEN:
                raise
        else:
            return osd


def _unformat(path: Path) -> None:
    """Only for a folder that was empty a moment ago, and that the map has refused."""
    for entry in path.iterdir():
        if not entry.is_dir():
            entry.unlink()
        elif entry.name != LOST_AND_FOUND:
            shutil.rmtree(entry)
