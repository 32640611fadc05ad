"""This host's etcd member: its files, and the steps of its life."""

import shutil
import socket
from pathlib import Path

import msgspec

from crushstore.errors import CrushstoreError
from crushstore.host.config import FOLDER_FORMAT, Config
from crushstore.host.durable import sync_folder
from crushstore.host.folder import Folder
from crushstore.placement.cluster_map import ClusterMap, EtcdMember
from crushstore.wire.hosts import join_endpoint

# Offsets from the S3 port.
CLIENT_OFFSET = 5
PEER_OFFSET = 6

_RECORD = "monitor/etcd/member.json"


class Record(msgspec.Struct, frozen=True):
    own: EtcdMember
    # The certificates that etcd should trust, by URL.
    trusted: dict[str, str]
    joined_epoch: int = 0  # The map has had this member since then, unless it was removed.
    format: int = FOLDER_FORMAT


class Files:
    def __init__(self, folder: Folder) -> None:
        self.root = folder.monitor / "etcd"
        self.data = self.root / "data"
        self.key = self.root / "key.pem"
        self.certificate = self.root / "certificate.pem"
        # What the running etcd was started with. It reads this once.
        self.loaded = self.root / "trusted.pem"


def uses_etcd(folder: Folder) -> bool:
    return (folder.path / _RECORD).exists()


def load(folder: Folder) -> Record:
    return folder.load(_RECORD, Record)


def save(folder: Folder, record: Record) -> None:
    folder.save(_RECORD, record)


def bundle(record: Record) -> bytes:
    return "".join(sorted(record.trusted.values())).encode()


def peer_url(config: Config) -> str:
    return f"https://{join_endpoint(config.address, config.port + PEER_OFFSET)}"


def listen_url(config: Config) -> str:
    """etcd binds only to a numeric address."""
    address = socket.getaddrinfo(config.address, None, type=socket.SOCK_STREAM)[0][4][0]
    return f"https://{join_endpoint(str(address), config.port + PEER_OFFSET)}"


def client_url(config: Config) -> str:
    """Only this host's monitor talks to this member."""
    return f"https://127.0.0.1:{config.port + CLIENT_OFFSET}"


def check_installed() -> Path:
    program = shutil.which("etcd")
    if program is None:
        raise CrushstoreError(
            "several monitors need the program etcd, which is not on this host's PATH.\n"
            "On Debian or Ubuntu, run: sudo apt install etcd-server && sudo systemctl disable --now etcd"
        )
    return Path(program)


def prepare(folder: Folder, config: Config) -> None:
    """Give this host a member. It founds the etcd cluster if the embedded map is here, and otherwise joins it."""
    from monitors.etcd.certificate import create_certificate

    files = Files(folder)
    for private in (folder.monitor, files.root):
        private.mkdir(mode=0o700, exist_ok=True)
        sync_folder(private.parent)
    own = EtcdMember(peer_url(config), create_certificate(config, files.key, files.certificate))
    save(folder, Record(own, {own.url: own.certificate}))


def was_removed(folder: Folder, cluster_map: ClusterMap) -> bool:
    if not uses_etcd(folder):
        return False
    record = load(folder)
    return 0 < record.joined_epoch < cluster_map.epoch and record.own not in cluster_map.etcd.values()


def forget(folder: Folder) -> None:
    """Delete a stopped member's files."""
    if uses_etcd(folder):
        (folder.path / _RECORD).unlink()
        sync_folder(Files(folder).root)
    shutil.rmtree(Files(folder).root, ignore_errors=True)
