"""recover: the cluster's folder, or its monitors' map, rebuilt from the OSDs' disks."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter
from msgspec.structs import replace

from crushstore.cli.console.options import Directory
from crushstore.cli.console.output import counted, note
from crushstore.encryption.admin import read_recovery_file
from crushstore.encryption.keyring import master_id, next_generation, secrets_by_recovery
from crushstore.errors import CrushstoreError
from crushstore.host import locks
from crushstore.host.config import FOLDER_FORMAT, Config
from crushstore.host.durable import write_durably
from crushstore.host.folder import Folder, find
from crushstore.host.key_file import KeyFile
from crushstore.placement.cluster_map import Address, ClusterMap, decode_map, encode_map, is_partial
from crushstore.placement.keys import MasterKey
from crushstore.wire import tls
from deploy.commands import exposure
from deploy.commands.exposure import Exposure
from deploy.commands.up_down import Detach
from deploy.setup import disks
from deploy.supervisor import host
from monitors.create import restored_map
from monitors.etcd import member
from monitors.store import create_map_file
from osd import folder as osd_folder


class Survey(msgspec.Struct):
    """What one host's disks say. Each OSD stores a map before it acts on it."""

    cluster: str
    disks: dict[int, str]  # Those whose map was read.
    map: bytes  # The latest among them.
    format: int = FOLDER_FORMAT


def _own_paths(folder: Folder) -> list[Path]:
    paths = sorted(folder.path.glob("osd.*"))
    if folder.has_cluster():
        paths += [folder.data_path(osd) for osd in folder.config().osds]
    return [path for path in paths if path.is_dir() and osd_folder.identity(path)]


def _find_disks(folder: Folder, data: Sequence[Path]) -> dict[Path, osd_folder.Identity]:
    found: dict[Path, osd_folder.Identity] = {}
    for path in [*data, *_own_paths(folder)]:
        identity = osd_folder.identity(path)
        if identity is None:
            raise CrushstoreError(f"{path} is not an OSD's folder: it has no {osd_folder.IDENTITY_NAME}")
        if any(path.samefile(other) for other in found):
            continue
        for other, known in found.items():
            if known.cluster != identity.cluster:
                raise CrushstoreError(f"{other} and {path} belong to different clusters")
            if known.osd == identity.osd:
                raise CrushstoreError(f"{other} and {path} are both osd.{known.osd}. Give only the one that ran last.")
        found[path] = identity
    if not found:
        raise CrushstoreError(f"there is no OSD in {folder.path}. Name each one's folder with --data.")
    return found


def _survey(found: dict[Path, osd_folder.Identity]) -> Survey:
    maps, read = [], {}
    for path, identity in found.items():
        if running := locks.holder(path / osd_folder.LOCK_NAME):
            raise CrushstoreError(f"osd.{identity.osd} is still running, as pid {running.pid}. Stop it first.")
        try:
            stored = osd_folder.read_map(path)
        except CrushstoreError as error:
            note(f"warning: {error}")
            continue
        read[identity.osd] = identity.disk
        maps += [stored] if stored else []
    if not maps:
        raise CrushstoreError("none of these OSDs holds a map")
    latest = max(maps, key=_recency)
    return Survey(latest.cluster, read, encode_map(latest))


def _read_survey(path: Path) -> Survey:
    try:
        survey = msgspec.msgpack.decode(path.read_bytes(), type=Survey)
    except msgspec.DecodeError as error:
        raise CrushstoreError(f"{path} was not written by crushstore recover --export") from error
    if survey.format != FOLDER_FORMAT:
        raise CrushstoreError(f"{path} has format {survey.format}, and this release reads {FOLDER_FORMAT}")
    return survey


def latest_map(surveys: Sequence[Survey], accept_missing: bool) -> ClusterMap:
    """An acknowledged write is on `min_copies` disks with its map, so fewer missing disks than that hide none."""
    if len({survey.cluster for survey in surveys}) > 1:
        raise CrushstoreError("the disks and the files of --with belong to different clusters")
    latest = max((decode_map(survey.map) for survey in surveys), key=lambda stored: stored.epoch)
    seen = {disk for survey in surveys for disk in survey.disks.values()}
    missing = [osd for osd in latest.osds.values() if osd.disk not in seen]
    names = ", ".join(f"osd.{osd.id} on {osd.host}" for osd in missing)
    if len(missing) >= latest.settings.min_copies and not accept_missing:
        raise CrushstoreError(
            f"these disks were not read: {names}. They may hold writes that the others never saw.\n"
            "Name their folders with --data. For another host, run recover --export FILE there and give --with FILE.\n"
            "If they are gone for good, add --accept-missing."
        )
    if missing:
        note(f"warning: going on without {names}")
    return latest


def _config(folder: Folder, latest: ClusterMap, found: dict[Path, osd_folder.Identity], wanted: Exposure) -> Config:
    local = {}
    for path, identity in found.items():
        if identity.osd in latest.osds and latest.osds[identity.osd].disk == identity.disk:
            local[identity.osd] = disks.local_osd(folder, identity.osd, path)
    if not local:
        raise CrushstoreError("all these OSDs were removed from the cluster")
    if folder.has_cluster():
        config = folder.config()
        if config.cluster != latest.cluster:
            raise CrushstoreError(f"{folder.path} holds another cluster. Give --dir a new or empty folder.")
    else:
        first = latest.osds[min(local)]
        config = Config(latest.cluster, first.host, (), rack=first.rack)
    osds = tuple(local[osd] for osd in sorted(local))
    # With no address at first, every endpoint is worked out afresh.
    closed = replace(config, monitors=(Address(config.host, "monitor"),), osds=osds, address="")
    return exposure.apply(closed, Exposure(**{**vars(wanted), "host": wanted.host or config.address or None}))


def _with_master_key(folder: Folder, latest: ClusterMap, file: Path | None) -> tuple[ClusterMap, MasterKey | None]:
    """The recovery key never stays on a host: it opens the secrets, which go under a new master key."""
    keyring = latest.keyring
    if file and keyring is None:
        raise CrushstoreError("these disks know nothing of encryption, so no recovery file is needed")
    if file and keyring:
        secrets = secrets_by_recovery(keyring, read_recovery_file(file.expanduser()))
        keyring, master = next_generation(keyring, secrets, random.SystemRandom())
        return replace(latest, keyring=keyring), master
    if keyring and keyring.master not in map(master_id, KeyFile(folder).load()):
        note(
            "warning: this host has no master key, so encrypted files cannot be read until you run: "
            "crushstore encryption rotate --recovery-file FILE"
        )
    return latest, None


def recover(
    *,
    data: Annotated[
        list[Path] | None,
        Parameter(help="An OSD's folder. Repeat it. Those in the cluster's folder are found.", consume_multiple=True),
    ] = None,
    export: Annotated[Path | None, Parameter(help="Only write what this host's disks say to a file.")] = None,
    others: Annotated[
        list[Path] | None, Parameter(name="--with", help="Another host's `--export`.", consume_multiple=True)
    ] = None,
    accept_missing: Annotated[bool, Parameter(help="Go on although recent writes may be on missing disks.")] = False,
    recovery_file: Annotated[Path | None, Parameter(help="What `encryption enable` wrote.")] = None,
    detach: Detach = False,
    wanted: Exposure | None = None,
    directory: Directory = None,
) -> int:
    """Bring a cluster back from its OSDs' disks, with its users and files, and start it as `up` does.

    Use it when the cluster's folder or its map is lost, or most monitors are gone for good. Stop every host first.

    Example: `crushstore recover --data /mnt/a/osd /mnt/b/osd /mnt/c/osd --detach`
    """
    folder = find(directory)
    if folder.path.is_dir() and folder.supervisor_pid():
        raise CrushstoreError(f"the cluster in {folder.path} is running. First run: crushstore down")
    found = _find_disks(folder, [path.expanduser().absolute() for path in data or ()])
    survey = _survey(found)
    if export is not None:
        write_durably(export.absolute(), msgspec.msgpack.encode(survey))
        print(f"wrote what {counted(len(survey.disks), 'disk')} say to {export}")
        return 0
    latest = latest_map([survey, *map(_read_survey, others or ())], accept_missing)
    latest, master = _with_master_key(folder, latest, recovery_file)
    config = _config(folder, latest, found, wanted or Exposure())

    def store(folder: Folder, config: Config) -> None:
        hosts = latest.hosts
        if not (folder.tls / tls.AUTHORITY_KEY).exists():
            # This host must make a new authority, under which the other hosts' keys do not count.
            hosts = {}
            for name in (tls.CERTIFICATE, tls.AUTHORITY, tls.ADMITTED):
                (folder.tls / name).unlink(missing_ok=True)
        member.forget(folder)
        create_map_file(folder.monitor, restored_map(latest, config.monitors[0], hosts, random.SystemRandom()))
        folder.save_config(config)
        if master:
            KeyFile(folder).save([master])
        note(f"rebuilt the map from epoch {latest.epoch}, with {counted(len(config.osds), 'OSD')} on this host")

    return host.run(host.Start(folder, lambda: config, detach, store))


def _recency(stored: ClusterMap) -> tuple[bool, int]:
    """A partial map is on the disk of an old OSD that was refused, and so led nothing under it."""
    return not is_partial(stored), stored.epoch
