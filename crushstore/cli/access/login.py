"""login and logout."""

import getpass
import os
import ssl
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from crushstore.cli.console.options import Directory
from crushstore.errors import CrushstoreError
from crushstore.host.attachments import attachments
from crushstore.host.config import LOGIN_NAME
from crushstore.host.folder import find
from crushstore.remote.credentials import Login, endpoint_of, save_login
from crushstore.remote.namespace import connect_to

Authority = Annotated[
    Path | None,
    Parameter(name="--ca", help="A PEM file of the certificate to trust, such as the cluster's tls/ca.pem."),
]
Insecure = Annotated[bool, Parameter(help="Allow plain HTTP to another machine.")]


def _part_of_key(variable: str, name: str, *, secret: bool) -> str:
    value = os.environ.get(variable, "").strip()
    if not value and not sys.stdin.isatty():
        raise CrushstoreError(f"there is no terminal to ask for the {name}. Set {variable}.")
    value = value or (getpass.getpass if secret else input)(f"{name.capitalize()}: ").strip()
    if not (value.isascii() and value.isprintable() and value) or " " in value:
        raise CrushstoreError(f"the {name} is empty, or has a space or a character that no key has")
    return value


def _read_authority(file: Path) -> str:
    try:
        text = file.read_text(encoding="utf-8-sig")
        ssl.create_default_context(cadata=text or "-")
    except ssl.SSLError, ValueError, TypeError:
        raise CrushstoreError(f"{file} holds no certificate in PEM form") from None
    return text


def ask_for_login(url: str, authority: Path | None, insecure: bool) -> Login:
    """The key comes from the variables that AWS's tools read, or from the terminal."""
    if not endpoint_of(url, insecure=insecure).secure and authority:
        raise CrushstoreError("--ca needs an https:// address")
    trusted = _read_authority(authority) if authority else ""
    access_key = _part_of_key("AWS_ACCESS_KEY_ID", "access key", secret=False)
    secret_key = _part_of_key("AWS_SECRET_ACCESS_KEY", "secret key", secret=True)
    return Login(url.rstrip("/"), access_key, secret_key, trusted, insecure)


async def login(
    url: str, /, *, authority: Authority = None, insecure: Insecure = False, directory: Directory = None
) -> None:
    """Use a cluster from this machine with your own key: the file commands, `mount`, fsspec and Python.

    The key comes from `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, or is asked for.

    Example: `crushstore login https://store.example.org:9000 --ca ca.pem`
    """
    folder = find(directory)
    if folder.has_cluster():
        raise CrushstoreError(
            f"{folder.path} holds a cluster, which needs no login.\nTo use a key instead, give another --dir."
        )
    wanted = ask_for_login(url, authority, insecure)
    async with await connect_to(wanted, "command") as namespace:
        save_login(folder, wanted)
        print(f"Logged in to {wanted.url} as {namespace.logged_in_as}. To see your buckets, run: crushstore ls")


def logout(*, directory: Directory = None) -> None:
    """Forget the key that `login` stored.

    Example: `crushstore logout`
    """
    folder = find(directory)
    if not folder.has_login():
        raise CrushstoreError(f"{folder.path} is not logged in")
    if mounts := attachments(folder):
        raise CrushstoreError(f"{mounts[0].description} still uses the key.\nUnmount it first: fusermount3 -u FOLDER")
    (folder.path / LOGIN_NAME).unlink()
