"""What commands can ask of this host's supervisor."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from crushstore.errors import CrushstoreError
from crushstore.host.folder import Folder, NotRunningError
from crushstore.host.network import environment
from crushstore.placement.cluster_map import Address
from crushstore.wire.asking import ask_once
from crushstore.wire.messages import Failure, Reply

NAME = SOCKET = "supervisor"
_LIST_SECONDS = 10

State = Literal["running", "restarting", "stopped", "failed", "idle"]


class Daemon(msgspec.Struct, frozen=True):
    name: str  # As "osd.0", "monitor" or "gateway.0".
    pid: int | None
    state: State
    reason: str = ""  # Why it last exited.
    restarts: int = 0


class ListDaemons(msgspec.Struct, tag=True):
    pass


class AddOsd(msgspec.Struct, tag=True):
    path: str | None
    weight: int | None


class SetOsdStopped(msgspec.Struct, tag=True):
    id: int
    stopped: bool


class ForgetOsd(msgspec.Struct, tag=True):
    id: int


class Restart(msgspec.Struct, tag=True):
    name: str


class Reload(msgspec.Struct, tag=True):
    pass


Order = ListDaemons | AddOsd | SetOsdStopped | ForgetOsd | Restart | Reload


async def _ask[Result](folder: Folder, order: Order, result: type[Result], timeout_seconds: float = 120) -> Result:
    here = environment(folder)
    try:
        message = await ask_once(here.network, Address(here.host, SOCKET), "Order", order, timeout_seconds)
    except TimeoutError:
        raise CrushstoreError(f"the supervisor does not answer. See {folder.logs / 'supervisor.log'}") from None
    match message:
        case Reply():
            return msgspec.msgpack.decode(message.result, type=result)
        case Failure():
            raise CrushstoreError(message.message)
    raise folder.not_running()


async def daemons(folder: Folder) -> list[Daemon]:
    deadline = time.monotonic() + _LIST_SECONDS
    while True:
        try:
            return await _ask(folder, ListDaemons(), list[Daemon], _LIST_SECONDS)
        except NotRunningError:
            # A supervisor that is being replaced keeps its lock, and listens again in a moment.
            if not folder.supervisor_pid() or time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.05)


async def add_osd(folder: Folder, path: Path | None = None, weight: int | None = None) -> int:
    """Format an empty folder, put it in the map and start it. `weight` is in the map's units. Returns the new id."""
    return await _ask(folder, AddOsd(None if path is None else str(path.absolute()), weight), int)


async def start_osd(folder: Folder, osd_id: int) -> None:
    await _ask(folder, SetOsdStopped(osd_id, False), type(None))


async def stop_osd(folder: Folder, osd_id: int) -> None:
    """Keep the OSD down until `start_osd`, across `down` and `up` too."""
    await _ask(folder, SetOsdStopped(osd_id, True), type(None))


async def forget_osd(folder: Folder, osd_id: int) -> None:
    """Stop the OSD and never start it again. Its folder is left as it is."""
    await _ask(folder, ForgetOsd(osd_id), type(None))


async def restart(folder: Folder, name: str) -> None:
    await _ask(folder, Restart(name), type(None))


async def restart_supervisor(folder: Folder) -> None:
    """Its daemons go on running."""
    # It never answers: its connections close as it becomes the new one.
    with suppress(NotRunningError):
        await restart(folder, NAME)
    await daemons(folder)


async def reload(folder: Folder) -> None:
    """Start and stop daemons to match the folder's config as it is now."""
    await _ask(folder, Reload(), type(None))
