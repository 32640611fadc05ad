"""The OSD daemon: `python -P -m osd --dir FOLDER --id N --data PATH`."""

import argparse
import asyncio
import gc
import logging
import signal
import sys
from pathlib import Path

import apsw
import uvloop

from crushstore.allocator import reuse_large_buffers
from crushstore.errors import CrushstoreError
from crushstore.folder import new_client
from crushstore.host import locks
from crushstore.host.config import EXIT_DO_NOT_RESTART
from crushstore.host.drives import drive_of
from crushstore.host.folder import Folder, find
from osd import folder as osd_folder
from osd.daemon import Daemon
from osd.store.database import RuinedError
from osd.store.disk import FolderDisk


def _own(path: Path, cluster: str, osd_id: int) -> osd_folder.Identity:
    """An OSD is its disk: an empty or foreign folder never stands in for it."""
    identity = osd_folder.identity(path)
    advice = f"Is the right disk mounted? To replace it, run: crushstore osd remove {osd_id}"
    if identity is None:
        raise CrushstoreError(f"{path} is {'empty' if osd_folder.is_empty(path) else 'not an OSD folder'}. {advice}")
    if identity.cluster != cluster:
        raise CrushstoreError(f"{path} belongs to another cluster. {advice}")
    if identity.osd != osd_id:
        raise CrushstoreError(f"{path} belongs to osd.{identity.osd}. {advice}")
    if locks.acquire(path / osd_folder.LOCK_NAME) is None:
        raise CrushstoreError(f"another process is using {path}")
    return identity


async def serve(folder: Folder, osd_id: int, path: Path) -> None:
    config = folder.config()
    local = next((osd for osd in config.osds if osd.id == osd_id), None)
    if local is None:
        raise CrushstoreError(f"host {config.host} has no osd.{osd_id}")
    identity = _own(path, config.cluster, osd_id)
    daemon = Daemon(new_client(folder), FolderDisk(path), identity, config.osd_address(local), drive_of(path))
    reuse_large_buffers()
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
    running = asyncio.create_task(daemon.run())
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, running.cancel)
    await asyncio.wait([running])
    if not running.cancelled():
        running.result()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m osd", description="Run one OSD.")
    parser.add_argument("--dir", help="the cluster's folder")
    parser.add_argument("--id", type=int, required=True)
    parser.add_argument("--data", type=Path, required=True, help="the OSD's own folder")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        uvloop.run(serve(find(arguments.dir), arguments.id, arguments.data))
    except (RuinedError, apsw.CorruptError, apsw.NotADBError, apsw.CantOpenError) as error:
        advice = f"To replace it, run: crushstore osd remove {arguments.id}"
        print(f"the store in {arguments.data} is ruined: {error}. {advice}", file=sys.stderr)
        return EXIT_DO_NOT_RESTART
    except CrushstoreError as error:
        print(error, file=sys.stderr)
        return EXIT_DO_NOT_RESTART
    except (OSError, apsw.FullError, apsw.IOError) as error:
        print(f"the disk under {arguments.data} failed: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
