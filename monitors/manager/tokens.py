"""This host's two tokens, and the short-lived passes that are signed with the admin's.

There are no cookies: they ignore ports, and the S3 gateway serves users' HTML under the same host name.
"""

import fcntl
import hmac
import os
import re
import secrets
import time
from pathlib import Path
from typing import Literal

from crushstore.errors import CrushstoreError
from crushstore.host.durable import write_durably
from crushstore.host.folder import Folder

Role = Literal["admin", "metrics"]
Purpose = Literal["sign-in", "session", "download"]

LIFETIME_SECONDS: dict[Purpose, int] = {"sign-in": 600, "session": 12 * 3600, "download": 60}

_TOKEN = re.compile(r"crush_(admin|metrics)1_[\w-]{43}", re.ASCII)
_PASS = re.compile(r"1\.(\d{1,12})\.[0-9a-f]{64}", re.ASCII)


def _same(one: str, other: str) -> bool:
    return hmac.compare_digest(one.encode(), other.encode())


class Tokens:
    """Every check reads the files, so a new token takes effect at once."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def path(self, role: Role) -> Path:
        return self._folder.path / f"{role}.token"

    def get(self, role: Role) -> str:
        path = self.path(role)
        if not path.exists():
            self._create(role, replace=False)
        token = path.read_text(encoding="utf-8-sig", errors="replace").strip()
        if not _TOKEN.fullmatch(token):
            raise CrushstoreError(f"{path.name} holds no token.\nFor a new one, run: crushstore dashboard --rotate")
        return token

    def rotate(self, role: Role) -> None:
        self._create(role, replace=True)

    def _create(self, role: Role, replace: bool) -> None:
        # The manager and a command may both find none. Each must end up with the same one.
        folder = os.open(self._folder.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            if replace or not self.path(role).exists():
                write_durably(self.path(role), f"crush_{role}1_{secrets.token_urlsafe(32)}\n".encode())
        finally:
            os.close(folder)

    def is_token(self, role: Role, text: str) -> bool:
        return _same(self.get(role), text)

    def issue(self, purpose: Purpose, subject: str = "") -> str:
        return self._sign(purpose, subject, int(time.time()) + LIFETIME_SECONDS[purpose])

    def is_pass(self, purpose: Purpose, text: str, subject: str = "") -> bool:
        found = _PASS.fullmatch(text)
        return bool(found and time.time() < int(found[1]) and _same(self._sign(purpose, subject, int(found[1])), text))

    def _sign(self, purpose: Purpose, subject: str, expires: int) -> str:
        claim = f"{purpose} {expires} {subject}".encode()
        return f"1.{expires}.{hmac.digest(self.get('admin').encode(), claim, 'sha256').hex()}"
