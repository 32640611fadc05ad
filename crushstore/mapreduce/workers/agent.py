"""The daemon of `--worker`. It holds no Dask: when a job on another host asks, it starts workers for that job."""

import argparse
import asyncio
import logging
import signal
import sys
from contextlib import suppress

import msgspec
import uvloop

from crushstore import folder
from crushstore.admin import worker_hosts
from crushstore.client import Client
from crushstore.errors import CrushstoreError
from crushstore.host.folder import Folder, find
from crushstore.mapreduce.workers.order import Answer, Order, as_line, core_count, pool_command
from crushstore.wire import tls
from crushstore.wire.hosts import CONNECT_SECONDS, RECHECK_SECONDS, split_endpoint

ORDER_SECONDS = 60
FAREWELL_SECONDS = 1

log = logging.getLogger(__name__)


async def invite(place: Folder, host: str, endpoint: str, order: Order) -> tuple[int, asyncio.StreamWriter]:
    """Ask a host for workers, and return how many will come. They stay until the connection is closed."""
    identity = tls.Identity(place.tls)
    async with asyncio.timeout(CONNECT_SECONDS):
        reader, writer = await asyncio.open_connection(*split_endpoint(endpoint), ssl=identity.context(server=False))
        try:
            if (peer := _peer(writer)).host != host or not _is_admitted(identity, peer):
                raise CrushstoreError(f"{peer.host} answers at its address, and not with its key")
            writer.write(as_line(order))
            answer = msgspec.json.decode(await reader.readuntil(), type=Answer)
            if answer.refusal:
                raise CrushstoreError(answer.refusal)
        except BaseException:
            writer.close()
            raise
    return answer.workers, writer


def _peer(writer: asyncio.StreamWriter) -> tls.Peer:
    return tls.peer_of(writer.get_extra_info("ssl_object"))


def _is_admitted(identity: tls.Identity, peer: tls.Peer) -> bool:
    return identity.admitted().get(peer.host) == peer.key


class Agent:
    def __init__(self, place: Folder) -> None:
        self._place = place
        self._identity = tls.Identity(place.tls)

    async def serve(self, endpoint: str) -> None:
        context = self._identity.context(server=True)
        await asyncio.start_server(self._answer, *split_endpoint(endpoint), ssl=context)
        client = folder.new_client(self._place)
        await client.start(patient=True)
        try:
            while not await self._announce(client, endpoint):
                await asyncio.sleep(RECHECK_SECONDS)
            while True:
                await asyncio.sleep(RECHECK_SECONDS)
                self._identity.context(server=True)  # Takes up a renewed certificate.
        finally:
            await self._announce(client, "", seconds=FAREWELL_SECONDS)

    @staticmethod
    async def _announce(client: Client, endpoint: str, seconds: float = 10) -> bool:
        call = worker_hosts.SetWorkerHost(client.environment.host, endpoint)
        with suppress(CrushstoreError):
            await client.call(worker_hosts.OBJECT, call, seconds=seconds)
            return True
        return False

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = _peer(writer)
        try:
            if not _is_admitted(self._identity, peer):
                writer.write(as_line(Answer(0, f"host {peer.host} is not in this cluster, or was removed")))
                return
            order = msgspec.json.decode(await asyncio.wait_for(reader.readuntil(), ORDER_SECONDS), type=Order)
            if order.python != sys.version_info[:2]:
                writer.write(as_line(Answer(0, f"it has another Python, {sys.version.split()[0]}")))
                return
            writer.write(as_line(Answer(core_count())))
            log.info("working for a job on %s", peer.host)
            await self._lend(order, reader, peer)
        except (OSError, EOFError, msgspec.DecodeError, asyncio.LimitOverrunError) as error:
            log.warning("the job on %s broke off: %r", peer.host, error)
        finally:
            writer.close()

    async def _lend(self, order: Order, job: asyncio.StreamReader, peer: tls.Peer) -> None:
        command = pool_command(self._place.path, core_count())
        pool = await asyncio.create_subprocess_exec(*command, stdin=asyncio.subprocess.PIPE, start_new_session=True)
        if pool.stdin:
            try:
                pool.stdin.write(as_line(order))
                while pool.returncode is None and _is_admitted(self._identity, peer):
                    with suppress(TimeoutError):
                        await asyncio.wait_for(job.read(1), RECHECK_SECONDS)
                        break
            finally:
                pool.stdin.close()
        await pool.wait()


async def _run(directory: str, endpoint: str) -> None:
    serving = asyncio.create_task(Agent(find(directory)).serve(endpoint))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, serving.cancel)
    with suppress(asyncio.CancelledError):
        await serving


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", required=True)
    parser.add_argument("--endpoint", required=True)
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    uvloop.run(_run(options.dir, options.endpoint))


if __name__ == "__main__":
    main()
