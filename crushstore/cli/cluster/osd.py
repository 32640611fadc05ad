"""osd."""

import asyncio
import math
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from crushstore.admin import calls
from crushstore.admin.local import add_local_facts
from crushstore.admin.status import Status
from crushstore.cli.cluster.operating import connected, get_status, until
from crushstore.cli.cluster.status import Timeout, print_osds
from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import counted, note, print_json, progress
from crushstore.client import Client
from crushstore.errors import CrushstoreError, MethodError
from crushstore.host import supervisor
from crushstore.host.folder import Folder, find

osd = App(name="osd", help="Add, stop, start, drain and remove OSDs.\n\nExample: `crushstore osd add --data /mnt/d`")

START_SECONDS = 60
STOP_SECONDS = 10
_POLL_SECONDS = 0.02

Id = Annotated[str, Parameter(name="ID", help="As `2` or `osd.2`.")]


def _known_id(client: Client, text: str) -> int:
    number = text.removeprefix("osd.")
    if not number.isdecimal() or int(number) not in client.map.osds:
        raise CrushstoreError(f"there is no OSD {text!r}. To list them, run: crushstore osd list")
    return int(number)


def _local_id(client: Client, text: str) -> int:
    osd_id = _known_id(client, text)
    if (host := client.map.osds[osd_id].host) != client.environment.host:
        raise CrushstoreError(f"osd.{osd_id} is on host {host}. Run this command there.")
    return osd_id


def _map_weight(weight: float) -> int:
    if not math.isfinite(weight) or not 0.001 <= weight <= 1_000_000:
        raise CrushstoreError(f"a weight is from 0.001 to 1,000,000, not {weight:g}")
    return round(weight * 1000)


async def _until_up(folder: Folder, client: Client, osd_id: int) -> None:
    deadline = asyncio.get_running_loop().time() + START_SECONDS
    while not (osd_id in client.map.osds and client.map.osds[osd_id].up):
        daemon = next((each for each in await supervisor.daemons(folder) if each.name == f"osd.{osd_id}"), None)
        if daemon is not None and daemon.state == "failed":
            raise CrushstoreError(daemon.reason)
        if asyncio.get_running_loop().time() > deadline:
            raise CrushstoreError(f"osd.{osd_id} is not up after {START_SECONDS} s. See {folder.logs}/osd.{osd_id}.log")
        await asyncio.sleep(_POLL_SECONDS)


@osd.command(name="list")
async def list_osds(*, json: Json = False, directory: Directory = None) -> None:
    """List the OSDs.

    Example: `crushstore osd list`
    """
    async with connected(directory) as client:
        report = await get_status(client)
    await add_local_facts(find(directory), report)
    if json:
        print_json(report.osds)
    else:
        print_osds(report.osds)


@osd.command
async def add(
    *,
    data: Annotated[Path | None, Parameter(help="A new or empty folder. Default: one in the cluster's own.")] = None,
    weight: Annotated[float | None, Parameter(help="Its share of the data. Default: its drive's size in TiB.")] = None,
    json: Json = False,
    directory: Directory = None,
) -> None:
    """Add an OSD on this host. Its share of the data then moves to it in the background.

    Example: `crushstore osd add --data /mnt/d/osd`
    """
    folder, units = find(directory), None if weight is None else _map_weight(weight)
    async with connected(directory) as client:
        osd_id = await supervisor.add_osd(folder, data and data.expanduser(), units)
        await _until_up(folder, client, osd_id)
        added = client.map.osds[osd_id]
        others = sorted(other.weight for other in client.map.osds.values() if other.id != osd_id)
    path = next(folder.data_path(local) for local in folder.config().osds if local.id == osd_id)
    if json:
        print_json({"id": osd_id, "data_dir": str(path), "weight": added.weight / 1000})
    else:
        print(f"osd.{osd_id} is up in {path}, with weight {added.weight / 1000:g}")
        note("Its share of the data is moving to it. To follow that, run: crushstore wait")
    if weight is not None and others and not others[0] / 4 <= added.weight <= others[-1] * 4:
        note(f"The other OSDs' weights are {others[0] / 1000:g} to {others[-1] / 1000:g}: a weight is a size in TiB.")


@osd.command
async def stop(name: Id, /, *, directory: Directory = None) -> None:
    """Stop an OSD of this host, and keep it down until `osd start`.

    Example: `crushstore osd stop 2`
    """
    async with connected(directory) as client:
        osd_id = _local_id(client, name)
        await supervisor.stop_osd(find(directory), osd_id)
        # So that the next command sees it down. Without a quorum it never is, but it has stopped all the same.
        deadline = asyncio.get_running_loop().time() + STOP_SECONDS
        while client.map.osds[osd_id].up and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        layout = client.layout
    print(f"osd.{osd_id} is stopped")
    enough = layout.map.settings.min_copies
    halted = sum(sum(layout.map.osds[member].up for member in layout.members(pg)) < enough for pg in layout.pgs)
    if halted:
        note(f"warning: too few copies are alive for {counted(halted, 'PG')} to serve. See: crushstore status")


@osd.command
async def start(name: Id, /, *, directory: Directory = None) -> None:
    """Start an OSD of this host that was stopped, or that failed.

    Example: `crushstore osd start 2`
    """
    async with connected(directory) as client:
        osd_id = _local_id(client, name)
        await supervisor.start_osd(find(directory), osd_id)
        await _until_up(find(directory), client, osd_id)
    print(f"osd.{osd_id} is up")


async def _until_drained(client: Client, osd_id: int, timeout_seconds: float | None) -> None:
    with progress(f"PGs and fragments moved off osd.{osd_id}") as bar:

        def drained(report: Status) -> bool:
            state = next((each for each in report.osds if each.id == osd_id), None)
            if state is not None and not state.drained:
                raise CrushstoreError(f"the draining of osd.{osd_id} was cancelled")
            left = state.pgs + state.fragments if state else 0
            bar.total = max(bar.total, left)
            bar.done = bar.total - left
            return not left and report.packing.counted

        await until(client, drained, timeout_seconds, f"osd.{osd_id} is still draining")


@osd.command
async def drain(
    name: Id,
    /,
    *,
    wait: Annotated[bool, Parameter(help="Return only once its data has moved.")] = False,
    cancel: Annotated[bool, Parameter(help="Give it its share of the data again.")] = False,
    timeout: Timeout = None,
    directory: Directory = None,
) -> None:
    """Move an OSD's data to the others. For an OSD that is down, this starts healing at once.

    Example: `crushstore osd drain 2 --wait`
    """
    if (wait and cancel) or (timeout is not None and not wait):
        raise CrushstoreError("--wait cannot go with --cancel, and --timeout needs --wait")
    async with connected(directory) as client:
        osd_id = _known_id(client, name)
        await client.ask_monitor(calls.DrainOsd(osd_id, drained=not cancel))
        if wait:
            await _until_drained(client, osd_id, timeout)
    print(f"osd.{osd_id} is {'back in' if cancel else 'drained' if wait else 'draining'}")
    if not wait:
        note("To follow the data as it moves, run: crushstore wait")


@osd.command
async def remove(
    name: Id,
    /,
    *,
    force: Annotated[bool, Parameter(help="Remove a dead OSD although fewer OSDs than copies remain.")] = False,
    timeout: Timeout = None,
    directory: Directory = None,
) -> None:
    """Drain an OSD, wait until no PG needs it, and take it out of the cluster for good. Its folder is not erased.

    Example: `crushstore osd remove 2`
    """
    folder = find(directory)
    local = {f"osd.{each.id}": each for each in folder.config().osds}.get(f"osd.{name.removeprefix('osd.')}")
    async with connected(directory) as client:
        # One that was removed from another host is still in this host's config.
        osd_id = local.id if local else _known_id(client, name)
        while True:
            try:
                await client.ask_monitor(calls.RemoveOsd(osd_id, force))
                break
            except MethodError as error:
                if error.code != calls.IN_USE:
                    raise
            await client.ask_monitor(calls.DrainOsd(osd_id))
            await _until_drained(client, osd_id, timeout)
    print(f"osd.{osd_id} is removed")
    if local:
        await supervisor.forget_osd(folder, osd_id)
        note(f"The cluster no longer needs what is in {folder.data_path(local)}")


@osd.command
async def weight(name: Id, weight: float, /, *, directory: Directory = None) -> None:
    """Change an OSD's share of the data. By default a weight is the drive's size in TiB.

    Example: `crushstore osd weight 2 3.6`
    """
    units = _map_weight(weight)
    async with connected(directory) as client:
        osd_id = _known_id(client, name)
        await client.ask_monitor(calls.SetWeight(osd_id, units))
    print(f"osd.{osd_id} has weight {units / 1000:g}")
