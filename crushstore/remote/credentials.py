"""Which gateway a folder is logged in to, and with which key."""

import ipaddress
import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from crushstore.errors import CrushstoreError
from crushstore.host.config import FOLDER_FORMAT, LOGIN_NAME
from crushstore.host.folder import Folder


class Login(msgspec.Struct, frozen=True):
    url: str
    access_key: str
    secret_key: str
    authority: str = ""  # PEM text of the certificates to trust, in place of the system's.
    insecure: bool = False  # Plain HTTP may leave this machine.
    format: int = FOLDER_FORMAT

    def __repr__(self) -> str:
        return f"Login({self.url!r}, {self.access_key!r})"


class Endpoint(NamedTuple):
    host: str
    port: int
    netloc: str
    secure: bool


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def endpoint_of(url: str, *, insecure: bool = False) -> Endpoint:
    try:
        parts = urlsplit(url)
        host, port, secure = parts.hostname, parts.port, parts.scheme == "https"
    except ValueError:
        host = None
    if not host or parts.scheme not in ("http", "https") or "@" in parts.netloc or parts.path.strip("/") or parts.query:
        raise CrushstoreError(f"{url!r} is not a gateway's address. Write it as https://HOST:PORT")
    if not (parts.netloc.isascii() and parts.netloc.isprintable()):
        raise CrushstoreError(f"{url!r} has a host name that is not plain ASCII. Give its xn-- form")
    if not (secure or insecure or _is_loopback(host)):
        raise CrushstoreError(
            f"{url} is plain HTTP, so anyone on the way could read your files and act as you.\n"
            "Use https://, or add --insecure to accept that."
        )
    return Endpoint(host, port or (443 if secure else 80), parts.netloc, secure)


def check_authority(text: str, origin: object) -> str:
    try:
        ssl.create_default_context(cadata=text or "-")
    except ssl.SSLError, ValueError, TypeError:
        raise CrushstoreError(f"{origin} holds no certificate in PEM form") from None
    return text


def load_login(folder: Folder) -> Login:
    return folder.load(LOGIN_NAME, Login)


def save_login(folder: Folder, login: Login) -> None:
    folder.make_private_folders()
    folder.save(LOGIN_NAME, login)
