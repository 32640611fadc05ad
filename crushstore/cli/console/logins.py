"""Asking for the key to another machine's gateway or store, and for whom to trust there."""

import getpass
import os
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from crushstore.errors import CrushstoreError
from crushstore.remote.credentials import Login, check_authority, endpoint_of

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


def read_authority(file: Path) -> str:
    return check_authority(file.read_text(encoding="utf-8-sig", errors="replace"), file)


def ask_for_login(url: str, authority: Path | None, insecure: bool) -> Login:
    """The key comes from the variables that AWS's tools read, or from the terminal."""
    if not endpoint_of(url, insecure=insecure).secure and authority:
        raise CrushstoreError("--ca needs an https:// address")
    trusted = read_authority(authority) if authority else ""
    access_key = _part_of_key("AWS_ACCESS_KEY_ID", "access key", secret=False)
    secret_key = _part_of_key("AWS_SECRET_ACCESS_KEY", "secret key", secret=True)
    return Login(url.rstrip("/"), access_key, secret_key, trusted, insecure)
