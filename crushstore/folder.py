"""How a client connects through the cluster's folder on this host."""

from pathlib import Path
from typing import TYPE_CHECKING

from crushstore.host.folder import Folder, find
from crushstore.host.network import environment

if TYPE_CHECKING:
    from crushstore.client import Client


def new_client(folder: Folder) -> Client:
    """A client that is not started yet. Daemons use this, since they wait for a cluster that is still starting."""
    from crushstore.client import Client

    config = folder.config()
    return Client(environment(folder), config.monitors, [config.osd_address(osd) for osd in config.osds])


async def connect(directory: Path | str | None = None) -> Client:
    """A started client of the cluster in that folder."""
    folder = find(directory)
    config = folder.config()
    if not config.address and folder.supervisor_pid() is None:
        raise folder.not_running()
    client = new_client(folder)
    await client.start()
    return client
