"""Making, naming and rotating the cluster's keys."""

import asyncio
import os
import re
from pathlib import Path

import msgspec

from crushstore.client import Client
from crushstore.encryption import keyring as rings
from crushstore.encryption.calls import AddKeyName, KeepMasterKey, SetKeyring, ask_one
from crushstore.encryption.keys import NOT_ENABLED, Keys
from crushstore.errors import CrushstoreError, MethodError, UnavailableError
from crushstore.host.durable import sync_folder
from crushstore.placement.features import Feature, require_feature
from crushstore.placement.keys import Keyring

KEY_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_RECOVERY_FORMAT = 1


class _RecoveryFile(msgspec.Struct):
    format: int
    cluster: str
    recovery_key: bytes


def encode_recovery(cluster: str, recovery_key: bytes) -> bytes:
    return msgspec.json.format(msgspec.json.encode(_RecoveryFile(_RECOVERY_FORMAT, cluster, recovery_key))) + b"\n"


def write_recovery_file(path: Path, cluster: str, recovery_key: bytes) -> None:
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(encode_recovery(cluster, recovery_key))
            file.flush()
            os.fsync(file.fileno())
    except FileExistsError:
        raise CrushstoreError(f"{path} exists, and may be another cluster's only key. Name a new file") from None
    sync_folder(path.parent)


def read_recovery_file(path: Path) -> bytes:
    return decode_recovery(path.read_bytes(), str(path))


def decode_recovery(text: bytes, source: str) -> bytes:
    try:
        stored = msgspec.json.decode(text.decode("utf-8-sig"), type=_RecoveryFile)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CrushstoreError(f"{source} was not written by crushstore encryption enable: {error}") from None
    if stored.format != _RECOVERY_FORMAT:
        raise CrushstoreError(f"{source} has format {stored.format}, and this release reads {_RECOVERY_FORMAT}")
    if len(stored.recovery_key) != rings.KEY_BYTES:
        raise CrushstoreError(f"{source} is damaged: its key does not have {rings.KEY_BYTES} bytes")
    return stored.recovery_key


async def latest_keyring(client: Client) -> Keyring | None:
    try:
        return await Keys(client).keyring(lambda _: False)
    except MethodError as error:
        if error.code != NOT_ENABLED:
            raise
        return None


async def _advance(client: Client, keyring: Keyring, secrets: list[bytes]) -> Keyring:
    """Most monitors hold the new master key before the map needs it. The others fetch it from them."""
    environment, monitors = client.environment, client.map.monitors
    new, master = rings.next_generation(keyring, secrets, environment.random)
    asked = (ask_one(environment, monitor, KeepMasterKey(master)) for monitor in monitors)
    failures = [failure for failure in await asyncio.gather(*asked, return_exceptions=True) if failure]
    if 2 * len(failures) >= len(monitors):
        raise CrushstoreError(f"most monitors must store the master key, but {failures[0]}")
    await client.ask_monitor(SetKeyring(new, keyring.master))
    return new


async def start_keyring(client: Client, recovery_key: bytes) -> None:
    await _advance(client, rings.empty_keyring(recovery_key), [])


async def check_not_enabled(client: Client) -> None:
    require_feature(client.map.features, Feature.ENCRYPTION, "encryption")
    if await latest_keyring(client):
        raise CrushstoreError("encryption is already enabled, and the recovery file of that time is still the one")


async def enable(client: Client, recovery_file: Path) -> None:
    """Make the master key. The file is written first, since it alone can stand in for that key."""
    await check_not_enabled(client)
    recovery_key = client.environment.random.randbytes(rings.KEY_BYTES)
    write_recovery_file(recovery_file, client.map.cluster, recovery_key)
    try:
        await start_keyring(client, recovery_key)
    except CrushstoreError as error:
        if not isinstance(error, UnavailableError):  # With no answer, the map may have changed all the same.
            recovery_file.unlink()
        raise


async def add_key(client: Client, name: str) -> None:
    """A name that exists is no error."""
    if not KEY_NAME.fullmatch(name):
        raise CrushstoreError("a key's name is up to 64 letters, digits, dots, dashes and underscores")
    await Keys(client).keyring()
    await client.ask_monitor(AddKeyName(name))


async def rotate(client: Client, recovery_key: bytes | None = None) -> int:
    """Return the new generation. With the recovery key, the old master key is not needed."""
    keys = Keys(client)
    keyring = await keys.keyring(lambda _: False)
    if recovery_key:
        secrets = rings.secrets_by_recovery(keyring, recovery_key)
    else:
        secrets = (await keys.secrets(len(keyring.secrets)))[: len(keyring.secrets)]
    return len((await _advance(client, keyring, secrets)).secrets)
