"""Join tokens: where to ask, which key must answer there, and a secret that works once.

What a token allows is kept by the host that printed it, where its holder cannot change it.
"""

import base64
import hashlib
import secrets
import time
from pathlib import Path

import msgspec

from crushstore.errors import CrushstoreError
from crushstore.host.durable import sync_folder
from crushstore.host.folder import Folder

PREFIX = "crush1_"


class Token(msgspec.Struct, array_like=True):
    endpoint: str
    key: bytes
    secret: bytes


class _Issued(msgspec.Struct):
    expires_at: float
    monitor: bool = False
    format: int = 1


def _name(secret: bytes) -> str:
    return f"tls/token.{hashlib.sha256(secret).hexdigest()}"


def _is_live(folder: Folder, path: Path) -> bool:
    return path.exists() and time.time() < folder.load(str(path), _Issued).expires_at


def issue(folder: Folder, endpoint: str, key_id: str, seconds: float, *, monitor: bool) -> str:
    for path in folder.tls.glob("token.*"):
        if not _is_live(folder, path):
            path.unlink(missing_ok=True)
    token = Token(endpoint, bytes.fromhex(key_id), secrets.token_bytes(16))
    folder.save(_name(token.secret), _Issued(time.time() + seconds, monitor))
    return PREFIX + base64.urlsafe_b64encode(msgspec.msgpack.encode(token)).decode().rstrip("=")


def parse(text: str) -> Token:
    try:
        encoded = "".join(text.split()).removeprefix(PREFIX)
        return msgspec.msgpack.decode(base64.urlsafe_b64decode(encoded + "=="), type=Token)
    except ValueError:
        raise CrushstoreError("that is not a whole token.\nCopy the line that `crushstore token` prints.") from None


def check(folder: Folder, secret: bytes, *, monitor: bool) -> None:
    if not _is_live(folder, folder.path / _name(secret)):
        raise CrushstoreError("the token was used already, or has expired.\nFor a new one, run: crushstore token")
    if monitor and not folder.load(_name(secret), _Issued).monitor:
        raise CrushstoreError("this token does not allow a monitor.\nFor one that does: crushstore token --monitor")


def spend(folder: Folder, secret: bytes) -> None:
    (folder.path / _name(secret)).unlink(missing_ok=True)
    sync_folder(folder.tls)
