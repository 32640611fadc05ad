"""The monitor daemon: `python -P -m monitors --dir FOLDER`."""

import argparse
import asyncio
import logging
import signal
import sys

import uvloop

from crushstore.errors import CrushstoreError
from crushstore.host import locks
from crushstore.host.config import EXIT_DO_NOT_RESTART
from crushstore.host.folder import Folder, find
from crushstore.host.network import environment
from monitors.core import Monitor
from monitors.etcd.member import uses_etcd
from monitors.store import FileStore


async def serve(folder: Folder, on_etcd: bool) -> None:
    config, env = folder.config(), environment(folder)
    if config.local_monitor is None:
        raise CrushstoreError(f"host {config.host} has no monitor")
    folder.make_private_folders()
    if locks.acquire(folder.run / "monitor.lock") is None:
        raise CrushstoreError(f"another monitor is running in {folder.path}")
    if on_etcd != uses_etcd(folder):
        raise CrushstoreError(f"the map in {folder.monitor} is {'not ' if on_etcd else ''}in etcd")
    if on_etcd:
        from monitors.etcd.daemon import start_monitor

        monitor = await start_monitor(folder, env, config.local_monitor)
    else:
        monitor = Monitor(env, FileStore(env, folder.monitor), config.local_monitor)
        await monitor.start()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, monitor.close)
    await monitor.wait()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m monitors", description="Run a cluster's monitor.")
    parser.add_argument("--dir", help="the cluster's folder")
    parser.add_argument("--etcd", action="store_true", help="the map is in etcd")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("httpx").setLevel(logging.WARNING)
    try:
        uvloop.run(serve(find(options.dir), options.etcd))
    except CrushstoreError as error:
        print(error, file=sys.stderr)
        return EXIT_DO_NOT_RESTART
    return 0


if __name__ == "__main__":
    sys.exit(main())
