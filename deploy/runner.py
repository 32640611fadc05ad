"""The process that serves buckets' mirrors and notifications. It leaves when there are none, or another host does."""

import argparse
import asyncio
import logging
import signal
from contextlib import suppress

import uvloop

from crushstore.admin.consumers import CONSUMERS, IsRunnerWanted
from crushstore.allocator import reuse_large_buffers
from crushstore.errors import CrushstoreError
from crushstore.feed import delivery
from crushstore.feed.running import Work, run
from crushstore.folder import new_client
from crushstore.host.config import HEARTBEAT_SECONDS
from crushstore.host.folder import find
from crushstore.mirror import worker
from crushstore.namespace.api import Namespace

WORK: dict[str, Work] = {"mirror": worker.work, "notify": delivery.work}


async def _serve(directory: str) -> None:
    client = new_client(find(directory))
    await client.start(patient=True)
    async with Namespace(client) as namespace:
        running = asyncio.create_task(run(namespace, WORK))
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, running.cancel)
        while not running.done():
            print(flush=True)
            with suppress(CrushstoreError):
                if not await client.call(CONSUMERS, IsRunnerWanted(client.environment.host), seconds=HEARTBEAT_SECONDS):
                    running.cancel()
            await asyncio.wait([running], timeout=HEARTBEAT_SECONDS)
        with suppress(asyncio.CancelledError):
            await running


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m deploy.runner", description=__doc__)
    parser.add_argument("--dir", required=True)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    reuse_large_buffers()
    uvloop.run(_serve(parser.parse_args().dir))


if __name__ == "__main__":
    main()
