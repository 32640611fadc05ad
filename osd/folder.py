"""An OSD's folder: whose it is, and making a new one."""

import secrets
from pathlib import Path

import apsw
import msgspec

from crushstore.errors import CrushstoreError
from crushstore.host.durable import sync_folder, write_durably
from crushstore.placement.cluster_map import ClusterMap
from osd.store.database import STORE_FORMAT, Database, create_database
from osd.store.disk import DATABASE_NAME, FILES_NAME, FolderDisk

IDENTITY_NAME = "osd.json"
LOCK_NAME = "osd.pid"


class Identity(msgspec.Struct, frozen=True):
    cluster: str
    osd: int
    disk: str
    format: int = STORE_FORMAT


def is_empty(path: Path) -> bool:
    return not path.exists() or all(entry.name == "lost+found" for entry in path.iterdir())


def create(path: Path, cluster: str, osd_id: int) -> str:
    """Format an empty folder, and return its disk id."""
    if not is_empty(path):
        raise CrushstoreError(f"{path} is not empty. An OSD needs an empty folder of its own")
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(0o700)
    sync_folder(path.parent)
    (path / FILES_NAME).mkdir()
    (path / DATABASE_NAME).touch()
    disk, disk_id = FolderDisk(path), secrets.token_hex(8)
    create_database(disk, disk_id)
    disk.close()
    write_durably(path / IDENTITY_NAME, msgspec.json.encode(Identity(cluster, osd_id, disk_id)) + b"\n")
    return disk_id


def identity(path: Path) -> Identity | None:
    """Return None if the folder is not an OSD's."""
    file = path / IDENTITY_NAME
    try:
        found = msgspec.json.decode(file.read_bytes(), type=Identity)
    except FileNotFoundError, NotADirectoryError:
        return None
    except msgspec.DecodeError as error:
        raise CrushstoreError(f"{file} is damaged: {error}") from error
    if found.format != STORE_FORMAT:
        raise CrushstoreError(f"{file} has format {found.format}, and this release reads {STORE_FORMAT}")
    return found


def read_map(path: Path) -> ClusterMap | None:
    """Return the last map that a stopped OSD saw, or None if it never saw one."""
    if (found := identity(path)) is None:
        raise CrushstoreError(f"{path} is not an OSD's folder")
    disk = FolderDisk(path)
    try:
        database = Database(disk, found.disk)
        stored = database.stored_map()
    except apsw.BusyError as error:
        raise CrushstoreError(f"osd.{found.osd} is running in {path}. Stop it first") from error
    except apsw.Error as error:
        raise CrushstoreError(f"the database in {path} cannot be read: {error}") from error
    database.close()
    disk.close()
    return stored
