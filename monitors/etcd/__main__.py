"""Starts this host's etcd member, `python -P -m monitors.etcd --dir FOLDER`. The process becomes etcd."""

import argparse
import asyncio
import os
import subprocess
import sys
from pathlib import Path

import uvloop
from msgspec.structs import replace

from crushstore.admin.calls import AddMonitor, ListEtcdMembers
from crushstore.client import Client
from crushstore.errors import CrushstoreError, UnavailableError
from crushstore.host.config import EXIT_DO_NOT_RESTART
from crushstore.host.durable import write_durably
from crushstore.host.folder import Folder, find
from crushstore.host.network import environment
from monitors.etcd import member
from monitors.store import MAP_FILE, create_map_file

_POLL_SECONDS = 0.2
_MAX_MAP_BYTES = 8 << 20


async def _join(folder: Folder) -> dict[str, str]:
    """Enter the map, wait until the other monitors have told etcd, and return its members' URLs by name."""
    config, record = folder.config(), member.load(folder)
    others = [monitor for monitor in config.monitors if monitor.host != config.host]
    replace_it = f"To replace it, run: crushstore monitor remove {config.host}, and join a host with --monitor"
    if config.local_monitor is None or not others:
        raise CrushstoreError("etcd's data is missing, and there is no other monitor. See: crushstore recover --help")
    client = Client(environment(folder), others)
    await client.start(patient=True)
    try:
        if not record.joined_epoch:
            epoch = await client.ask_monitor(AddMonitor(config.local_monitor, record.own))
            create_map_file(member.Files(folder).root, client.map)
            trusted = {each.url: each.certificate for each in client.map.etcd.values()}
            member.save(folder, replace(record, joined_epoch=epoch, trusted=trusted))
        while record.own.url not in (members := await client.ask_monitor(ListEtcdMembers())):
            if member.was_removed(folder, client.map):
                raise CrushstoreError("this host's monitor was removed")
            await asyncio.sleep(_POLL_SECONDS)
        if members[record.own.url]:
            # It has voted, and would now do so again with no memory of it.
            raise CrushstoreError(f"etcd's data in {member.Files(folder).data} is missing. {replace_it}")
        names = {each.url: host for host, each in client.map.etcd.items()}
        return {names.get(url, f"leaving-{index}"): url for index, url in enumerate(members)}
    finally:
        client.close()


def _options(folder: Folder) -> dict[str, object]:
    config, files, own = folder.config(), member.Files(folder), member.load(folder).own
    if own.url != member.peer_url(config):
        raise CrushstoreError(
            f"this host's etcd member is known as {own.url}, and cannot move to {member.peer_url(config)}. "
            "Start the host with the --host and --port that it had."
        )
    founding = (folder.monitor / MAP_FILE).exists()
    has_data = (files.data / "member" / "wal").exists()
    members = {config.host: own.url} if founding or has_data else uvloop.run(_join(folder))
    write_durably(files.loaded, member.bundle(member.load(folder)))
    return {
        "name": config.host,
        "data-dir": files.data,
        "initial-cluster": ",".join(f"{name}={url}" for name, url in members.items()),
        "initial-cluster-state": "new" if founding else "existing",
        "initial-cluster-token": config.cluster,
        "initial-advertise-peer-urls": own.url,
        "listen-peer-urls": member.listen_url(config),
        "peer-cert-file": files.certificate,
        "peer-key-file": files.key,
        "peer-trusted-ca-file": files.loaded,
        "peer-client-cert-auth": "true",
        "advertise-client-urls": member.client_url(config),
        "listen-client-urls": member.client_url(config),
        "cert-file": files.certificate,
        "key-file": files.key,
        "trusted-ca-file": files.certificate,
        "client-cert-auth": "true",
        # So that a member coming back from a partition does not unseat the leader.
        "pre-vote": "true",
        "max-request-bytes": _MAX_MAP_BYTES,
        "snapshot-count": 1000,
        "auto-compaction-mode": "revision",
        "auto-compaction-retention": 100,
        "logger": "zap",
        # At "warn" it logs every request that comes through its JSON gateway.
        "log-level": "error",
    }


def _skip_address_check(program: Path, inherited: dict[str, str]) -> str:
    """The option is experimental up to etcd 3.5. Release 3.6 refuses both names at once, and 3.7 the old one."""
    option = "peer-skip-client-san-verification"
    usage = subprocess.run([program, "--help"], env=inherited, capture_output=True, text=True)
    return option if f" --{option}" in usage.stdout + usage.stderr else f"experimental-{option}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m monitors.etcd", description="Run a monitor's etcd member.")
    parser.add_argument("--dir", help="the cluster's folder")
    try:
        program, options = member.check_installed(), _options(find(parser.parse_args().dir))
    except CrushstoreError as error:
        print(str(error).replace("\n", " "), file=sys.stderr)
        return 1 if isinstance(error, UnavailableError) else EXIT_DO_NOT_RESTART
    # etcd also takes settings from its environment, and would send its members' traffic through a proxy.
    inherited = {name: value for name, value in os.environ.items() if name in ("PATH", "ETCD_UNSUPPORTED_ARCH")}
    if os.uname().machine == "aarch64":
        inherited["ETCD_UNSUPPORTED_ARCH"] = "arm64"
    # A member is known by its certificate, and on a host with several addresses it may call from any of them.
    options[_skip_address_check(program, inherited)] = "true"
    os.execve(program, [str(program), *(f"--{name}={value}" for name, value in options.items())], inherited)


if __name__ == "__main__":
    sys.exit(main())
