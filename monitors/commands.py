"""monitor."""

import asyncio
import socket
from urllib.parse import urlsplit

from cyclopts import App

from crushstore.admin.calls import ListEtcdMembers, RemoveMonitor
from crushstore.cli.cluster.operating import connected, get_status, until
from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import note, print_json, print_table
from crushstore.client import Client
from crushstore.errors import CrushstoreError, MethodError
from crushstore.host import supervisor
from crushstore.host.config import Config
from crushstore.host.folder import find
from monitors.etcd import member

monitor = App(
    name="monitor", help="List and remove monitors, and move the map to etcd.\n\nExample: `crushstore monitor list`"
)

CHANGE_SECONDS = 60
_REMOVAL_ATTEMPTS = 20


@monitor.command(name="list")
async def list_monitors(*, json: Json = False, directory: Directory = None) -> None:
    """List the monitors, and whether each is in the quorum.

    Example: `crushstore monitor list`
    """
    async with connected(directory) as client:
        monitors = (await get_status(client)).monitors
        store = "etcd" if client.map.etcd else "embedded"
    if json:
        print_json(
            [{"name": m.host, "endpoint": m.endpoint, "up": m.up, "votes": m.votes, "store": store} for m in monitors]
        )
        return
    rows = [(m.host, m.endpoint or "-", "in quorum" if m.votes else "up" if m.up else "down", store) for m in monitors]
    print_table(("NAME", "ENDPOINT", "STATE", "MAP"), rows)


def _check_ports(config: Config) -> None:
    for url in map(urlsplit, (member.client_url(config), member.listen_url(config))):
        family = socket.AF_INET6 if ":" in str(url.hostname) else socket.AF_INET
        try:
            socket.create_server((url.hostname, url.port), family=family).close()
        except OSError as error:
            raise CrushstoreError(f"etcd cannot listen on {url.netloc}: {error.strerror}") from error


@monitor.command(name="use-etcd")
async def use_etcd(*, directory: Directory = None) -> None:
    """Move the map from this host's file to etcd, so that more monitors can join. Reads and writes go on meanwhile.

    Example: `crushstore monitor use-etcd`
    """
    folder = find(directory)
    async with connected(directory) as client:
        if client.map.etcd:
            print("the map is already in etcd")
            return
        config = folder.config()
        if config.local_monitor is None:
            raise CrushstoreError(f"the map is on host {client.map.monitors[0].host}. Run this command there.")
        if not config.address:
            raise CrushstoreError(
                "this cluster is not open to other hosts.\nFirst run: crushstore down && crushstore up --host ADDRESS"
            )
        member.check_installed()
        if not member.uses_etcd(folder):
            _check_ports(config)
            member.prepare(folder, config)
        await supervisor.reload(folder)
        failure = f"etcd (see {folder.logs / 'etcd.log'}) has not taken the map"
        await until(client, lambda status: bool(client.map.etcd) and status.monitors[0].votes, CHANGE_SECONDS, failure)
    print("the map is in etcd")
    note("For each further monitor, run crushstore token --monitor here, and crushstore join TOKEN --monitor there.")


async def _ask_to_remove(client: Client, name: str) -> None:
    """After a change of members each etcd restarts, and for that moment its monitor does not vote."""
    for _ in range(_REMOVAL_ATTEMPTS):
        try:
            await client.ask_monitor(RemoveMonitor(name))
            return
        except MethodError:
            if not all(each.up for each in (await get_status(client)).monitors) or len(client.map.monitors) == 1:
                raise
        await asyncio.sleep(0.5)
    await client.ask_monitor(RemoveMonitor(name))


@monitor.command
async def remove(name: str, /, *, directory: Directory = None) -> None:
    """Take a host's monitor out of the quorum, dead or alive. The host's OSDs stay.

    Example: `crushstore monitor remove host-b`
    """
    async with connected(directory) as client:
        names = [each.host for each in client.map.monitors]
        if name not in names:
            raise CrushstoreError(f"no monitor is named {name!r}. They are: {', '.join(names)}")
        leaving = client.map.etcd.get(name)
        await _ask_to_remove(client, name)
        deadline = asyncio.get_running_loop().time() + CHANGE_SECONDS
        while leaving is not None and leaving.url in await client.ask_monitor(ListEtcdMembers()):
            if asyncio.get_running_loop().time() > deadline:
                raise CrushstoreError(f"{name} has left the map, but etcd still counts it. See: crushstore status")
            await asyncio.sleep(0.2)
        left = len(client.map.monitors)
    print(f"the monitor on {name} is removed")
    if left % 2 == 0:
        note(f"{left} monitors survive no more failures than {left - 1}. Join another host with --monitor.")
