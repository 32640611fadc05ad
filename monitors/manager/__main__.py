"""The manager's process. The supervisor starts it at the first connection to its port, and it leaves when idle."""

import argparse
import asyncio
import logging
import os
import socket

import uvloop

from crushstore.host.folder import find
from monitors.manager.app import create_app
from monitors.manager.server import new_server
from monitors.manager.state import Manager

IDLE_SECONDS = 15 * 60


async def _serve(options: argparse.Namespace) -> None:
    manager = Manager(find(options.dir))
    app = create_app(manager)
    server = new_server(app, options.cert, options.key)
    serving = asyncio.create_task(server.serve([socket.socket(fileno=options.fd)]))
    try:
        while not serving.done() and app.idle_seconds < options.idle_seconds:
            await asyncio.wait([serving], timeout=options.idle_seconds - app.idle_seconds)
        server.should_exit = True
        await serving
    finally:
        await manager.close()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m monitors.manager", description=__doc__)
    parser.add_argument("--dir", required=True)
    parser.add_argument("--fd", type=int, required=True, help="the listening socket")
    parser.add_argument("--cert")
    parser.add_argument("--key")
    parser.add_argument(
        "--idle-seconds", type=float, default=os.environ.get("CRUSHSTORE_MANAGER_IDLE_SECONDS", IDLE_SECONDS)
    )
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    uvloop.run(_serve(parser.parse_args()))


if __name__ == "__main__":
    main()
