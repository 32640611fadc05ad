"""up and down."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from crushstore.cli.console.options import Directory
from crushstore.errors import CrushstoreError
from crushstore.host.config import Config
from crushstore.host.folder import find
from deploy.commands import exposure
from deploy.commands.exposure import Exposure
from deploy.setup import create
from deploy.supervisor import shutdown

Data = Annotated[
    list[Path] | None,
    Parameter(help="A new or empty folder for one OSD, best on a drive of its own. Repeat it.", consume_multiple=True),
]
Detach = Annotated[bool, Parameter(name=["--detach", "-d"], help="Return once it serves, and go on in the background.")]


def up(
    *,
    osds: Annotated[int | None, Parameter(help="How many OSDs a new cluster keeps in its own folder: 3.")] = None,
    data: Data = None,
    detach: Detach = False,
    wanted: Exposure | None = None,
    directory: Directory = None,
) -> int:
    """Create the cluster, or start it again. Ports and addresses stay as they were last given.

    Example: `crushstore up --data /mnt/a/osd --data /mnt/b/osd --data /mnt/c/osd --detach`
    """
    from deploy.supervisor import host
    from monitors.etcd import member

    folder, paths = find(directory), [path.expanduser().absolute() for path in data or ()]

    def plan() -> Config:
        create.check_is_ours(folder, paths)
        config = (create.existing_config if folder.has_cluster() else create.new_config)(folder, osds, paths)
        changed = exposure.apply(config, wanted or Exposure())
        if member.uses_etcd(folder) and changed.local_monitor != config.local_monitor:
            raise CrushstoreError(
                "--host and --port cannot change here, since etcd knows this monitor by them.\n"
                "Remove the monitor first (crushstore monitor remove), or join anew from the new address."
            )
        return changed

    return host.run(host.Start(folder, plan, detach))


async def down(
    *,
    force: Annotated[bool, Parameter(help="Kill a mount or image server that does not end.")] = False,
    directory: Directory = None,
) -> None:
    """Flush and end this machine's mounts and image servers, then stop every daemon. The data stays.

    Example: `crushstore down`
    """
    folder = find(directory)
    if not folder.supervisor_pid():
        folder.config()
    print("stopped" if await shutdown.stop_host(folder, force=force) else "the cluster was not running")
