"""Adds to a status what only this host knows: its processes and folders."""

from crushstore.admin.status import Problem, Status
from crushstore.errors import CrushstoreError
from crushstore.host import supervisor
from crushstore.host.folder import Folder


async def add_local_facts(folder: Folder, status: Status) -> None:
    try:
        daemons = {daemon.name: daemon for daemon in await supervisor.daemons(folder)}
    except CrushstoreError:
        daemons = {}  # A host that is only a client has no supervisor.
    config = folder.config()
    paths = {osd.id: folder.data_path(osd) for osd in config.osds}
    for osd in status.osds:
        if osd.id in paths:
            osd.data_dir = str(paths[osd.id])
            if osd.up and (daemon := daemons.get(f"osd.{osd.id}")):
                osd.pid = daemon.pid
    for name, daemon in daemons.items():
        if daemon.state == "failed" or (daemon.state == "restarting" and daemon.reason):
            summary = f"{name} on this host {'will not start' if daemon.state == 'failed' else 'is restarting'}"
            # An OSD's failure already counts in the health, for as long as it matters.
            is_osd = name.startswith("osd.")
            action = f"Its log is {folder.logs / name}.log"
            status.problems.append(
                Problem("daemon_failed", "note" if is_osd else "warning", summary, daemon.reason, action)
            )
            if status.health == "ok" and not is_osd:
                status.health = "warning"
    if config.certificate or config.address:
        from crushstore.host.certificates import invalid_certificates  # Slow to import.

        action = "Check the clock. The cluster renews its own. Replace one of yours, and run: crushstore restart"
        for path, why in invalid_certificates(folder):
            status.problems.insert(0, Problem("certificate_invalid", "error", f"Clients refuse {path}", why, action))
            status.health = "error"
