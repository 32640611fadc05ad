"""token, join and host."""

import socket
from typing import Annotated

import uvloop
from cyclopts import App, Parameter
from msgspec.structs import replace

from crushstore.admin.calls import ExpelHost
from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import note, print_json, print_table
from crushstore.errors import CrushstoreError
from crushstore.folder import connect
from crushstore.host.config import Config
from crushstore.host.durable import write_durably
from crushstore.host.folder import Folder, find
from crushstore.placement.cluster_map import Address
from crushstore.wire import tls
from deploy.commands import exposure
from deploy.commands.exposure import Exposure
from deploy.commands.up_down import Data, Detach
from deploy.setup import create, disks, ports
from deploy.supervisor import host as this_host
from deploy.supervisor.membership import ADMITTED
from deploy.trust import certificates, enrolment, tokens
from monitors.etcd import member
from osd.folder import identity

LONGEST_TOKEN_SECONDS = 24 * 3600

host = App(name="host", help="List the cluster's hosts, and lock one out.\n\nExample: `crushstore host list`")


def token(
    *,
    monitor: Annotated[bool, Parameter(help="Allow `join --monitor`. Such a host can admit others.")] = False,
    expires: Annotated[int, Parameter(help="Seconds until it stops working.")] = 900,
    json: Json = False,
    directory: Directory = None,
) -> None:
    """Print a token with which one host can join. Whoever holds it can read and change all data.

    Example: `crushstore token`
    """
    folder = find(directory)
    config = folder.config()
    if not config.address:
        raise CrushstoreError(
            f"this cluster is closed to other hosts.\nStop it, then run: {folder.up_command} --host ADDRESS"
        )
    if not certificates.can_issue(folder):
        hosts = ", ".join(monitor.host for monitor in config.monitors)
        raise CrushstoreError(f"only a monitor's host gives tokens.\nRun this on one of: {hosts}")
    if not folder.supervisor_pid():
        raise folder.not_running()
    if not 1 <= expires <= LONGEST_TOKEN_SECONDS:
        raise CrushstoreError(f"--expires must be from 1 to {LONGEST_TOKEN_SECONDS} seconds, not {expires}")
    endpoint = ports.endpoint(config, ports.JOIN_OFFSET)
    text = tokens.issue(folder, endpoint, certificates.own_key_id(folder), expires, monitor=monitor)
    if json:
        print_json({"token": text, "expires_seconds": expires, "monitor": monitor})
    else:
        print(text)


def join(
    token: str,
    /,
    *,
    name: Annotated[str | None, Parameter(help="This host's name in the cluster. Default: its hostname.")] = None,
    data: Data = None,
    monitor: Annotated[bool, Parameter(help="Run a monitor here too. It needs a `token --monitor`.")] = False,
    detach: Detach = False,
    wanted: Exposure | None = None,
    directory: Directory = None,
) -> int:
    """Make this machine a host of the cluster that printed the token. Later, `up` and `down` start and stop it.

    With none of `--data`, `--gateway`, `--worker` and `--monitor`, it gets only native client access.

    Example: `crushstore join TOKEN --host 10.0.0.2 --data /mnt/a/osd --gateway --detach`
    """
    invitation, folder = tokens.parse(token), find(directory)
    paths = [path.expanduser().absolute() for path in data or ()]
    if wanted is None or wanted.host is None:
        raise CrushstoreError("--host is needed: the address at which the other hosts reach this one")
    host_name = name or socket.gethostname().partition(".")[0]

    def plan() -> Config:
        if folder.has_cluster():
            raise CrushstoreError(
                f"{folder.path} already belongs to a cluster.\nTo start it, run: {folder.up_command}. "
                "To join another, give --dir a new folder."
            )
        create.check_is_ours(folder, paths)
        disks.check_new_paths(folder, [path for path in paths if not identity(path)])
        if monitor:
            member.check_installed()
        monitors = (Address(host_name, "monitor"),) if monitor else ()
        return exposure.apply(Config("", host_name, monitors, gateway=False), wanted)

    def store(folder: Folder, config: Config) -> None:
        for path in paths:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        request = certificates.signing_request(folder, config)
        disks_of = tuple(found.cluster for found in map(identity, paths) if found)
        application = enrolment.Application(host_name, request, invitation.secret, name is None, monitor, disks_of)
        admission = uvloop.run(enrolment.apply(invitation.endpoint, invitation.key.hex(), application))
        _store_admission(folder, config, admission)
        if monitor:
            member.prepare(folder, folder.config())
        note(f"joined as {admission.host}. Whoever can read {folder.tls} can now read and change every bucket.")

    return this_host.run(this_host.Start(folder, plan, detach, store, paths))


def _store_admission(folder: Folder, config: Config, admission: enrolment.Admission) -> None:
    write_durably(folder.tls / tls.AUTHORITY, admission.authority)
    write_durably(folder.tls / tls.CERTIFICATE, admission.certificate)
    if admission.authority_key:
        write_durably(folder.tls / tls.AUTHORITY_KEY, admission.authority_key)
    folder.save(ADMITTED, tls.Admitted(admission.hosts))
    monitors = (*admission.monitors, *(replace(own, host=admission.host) for own in config.monitors))
    folder.save_config(replace(config, cluster=admission.cluster, host=admission.host, monitors=monitors))


@host.command(name="list")
async def list_hosts(*, json: Json = False, directory: Directory = None) -> None:
    """List the hosts, with the OSDs and the monitor of each.

    Example: `crushstore host list`
    """
    client = await connect(directory)
    client.close()
    monitors = {monitor.host for monitor in client.map.monitors}
    osds: dict[str, list[int]] = {name: [] for name in sorted({*client.map.hosts, *monitors})}
    for osd in client.map.osds.values():
        osds.setdefault(osd.host, []).append(osd.id)
    if json:
        print_json([{"name": name, "monitor": name in monitors, "osds": ids} for name, ids in osds.items()])
    else:
        rows = [(name, "yes" if name in monitors else "no", " ".join(map(str, ids))) for name, ids in osds.items()]
        print_table(("NAME", "MONITOR", "OSDS"), rows)


@host.command
async def remove(name: str, /, *, directory: Directory = None) -> None:
    """Lock a host out: its links are cut, and its certificate opens nothing. Remove its OSDs and monitor first.

    Example: `crushstore host remove old-laptop`
    """
    client = await connect(directory)
    try:
        if name not in client.map.hosts:
            raise CrushstoreError(f"there is no host named {name!r}.\nTo list them, run: crushstore host list")
        await client.ask_monitor(ExpelHost(name))
    finally:
        client.close()
