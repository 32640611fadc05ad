"""restart: this host's daemons, one at a time, so that no request fails."""

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Annotated

from cyclopts import Parameter

from crushstore.admin.calls import GetStatus
from crushstore.admin.status import UPGRADE_WAITS
from crushstore.cli.console.options import Directory
from crushstore.cli.console.output import note
from crushstore.client import Client
from crushstore.errors import CrushstoreError, MethodError, UnavailableError
from crushstore.folder import connect
from crushstore.host import supervisor
from crushstore.host.folder import Folder, find

POLL_SECONDS = 0.1


async def _until_whole(client: Client, seconds: float, also: Callable[[], bool] = lambda: True) -> bool:
    """Whether every PG had all its copies, every chunk its fragments, and every monitor was in the quorum, in time."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while True:
                with suppress(UnavailableError, MethodError):
                    epoch = client.map.epoch if also() else None
                    status = await client.ask_monitor(GetStatus(), seconds=2)
                    whole = status.serving and not status.pgs.degraded and all(each.votes for each in status.monitors)
                    whole = whole and status.packing.is_whole
                    if whole and epoch is not None and status.epoch >= epoch:
                        return True
                await asyncio.sleep(POLL_SECONDS)
    return False


async def _restart_one(folder: Folder, client: Client, name: str, seconds: float) -> bool:
    kind, _, number = name.partition(".")
    before = client.map.osds.get(int(number)) if kind == "osd" else None
    await (supervisor.restart_supervisor(folder) if name == supervisor.NAME else supervisor.restart(folder, name))

    def is_back() -> bool:
        now = before and client.map.osds.get(before.id)
        return before is None or now is None or (now.up and now.boot != before.boot)

    return await _until_whole(client, seconds, is_back)


async def _tell_of_upgrade(client: Client) -> None:
    while (status := await client.ask_monitor(GetStatus())).upgrade_is_ending and any(
        each.votes for each in status.monitors
    ):
        await asyncio.sleep(POLL_SECONDS)
    for problem in status.problems:
        if problem.code == UPGRADE_WAITS:
            note(f"{problem.summary}. {problem.why}\n{problem.action}")


async def restart(
    *names: str,
    timeout: Annotated[float, Parameter(help="Seconds to wait for all copies after each daemon.")] = 300,
    directory: Directory = None,
) -> None:
    """Restart this host's supervisor and daemons one at a time, as after an upgrade, while requests go on.

    Example: `crushstore restart`, or `crushstore restart osd.2`
    """
    folder = find(directory)
    # The supervisor goes first, so that it starts the others as the new release would.
    running = [supervisor.NAME, *(each.name for each in await supervisor.daemons(folder) if each.state != "stopped")]
    if unknown := [name for name in names if name not in running]:
        raise CrushstoreError(f"no daemon named {unknown[0]!r} runs here. These do: {', '.join(running)}")
    with closing(await connect(directory)) as client:
        if not await _until_whole(client, timeout):
            raise CrushstoreError(
                "nothing was restarted, as copies, fragments or monitors are missing.\nSee: crushstore status"
            )
        for name in names or running:
            # A new release may run other daemons, and the manager leaves when it is idle.
            if name != supervisor.NAME and all(each.name != name for each in await supervisor.daemons(folder)):
                continue
            if not await _restart_one(folder, client, name, timeout):
                raise CrushstoreError(f"stopping here: the cluster is not whole after {name}.\nSee: crushstore status")
            print(f"restarted {name}", flush=True)
        await _tell_of_upgrade(client)
