"""The cluster's folder on this host: where it is, and what it holds."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from crushstore.errors import CrushstoreError
from crushstore.host import locks
from crushstore.host.config import (
    CONFIG_NAME,
    FOLDER_FORMAT,
    LOGIN_NAME,
    Config,
    LocalOsd,
)
from crushstore.host.durable import write_durably

if TYPE_CHECKING:
    pass


class NotRunningError(CrushstoreError):
    """No cluster runs in the folder."""


class _Versioned(msgspec.Struct):
    format: int


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def run(self) -> Path:
        """Unix sockets and locks. Only the cluster's owner can enter it."""
        return self.path / "run"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def monitor(self) -> Path:
        """The monitor's own files."""
        return self.path / "monitor"

    @property
    def tls(self) -> Path:
        return self.path / "tls"

    @property
    def up_command(self) -> str:
        """What a message tells the user to type to start this cluster."""
        import shlex

        return "crushstore up" if self == find() else f"crushstore up --dir {shlex.quote(str(self.path))}"

    @property
    def supervisor_lock(self) -> Path:
        return self.run / "supervisor.pid"

    def supervisor_pid(self) -> int | None:
        held = locks.holder(self.supervisor_lock)
        return held.pid if held else None

    def not_running(self) -> NotRunningError:
        return NotRunningError(f"the cluster in {self.path} is not running.\nTo start it, run: {self.up_command}")

    def client_authority(self) -> Path | None:
        """The file that HTTPS clients must trust, when the certificate is the cluster's own."""
        return self.tls / "ca.pem" if self.config().serves_own_certificate else None

    def data_path(self, osd: LocalOsd) -> Path:
        return self.path / osd.path

    def check_mount_point(self, place: Path) -> None:
        """Refuse a place where a mount would hide files that the daemons need. It must be a real path."""
        if self.path.resolve().is_relative_to(place):
            raise CrushstoreError(f"a mount on {place} would hide the cluster's own folder, {self.path}")
        osds = self.config().osds if self.has_cluster() else ()
        needed = {self.data_path(osd): f"the folder of osd.{osd.id}" for osd in osds}
        needed |= dict.fromkeys((self.run, self.logs, self.monitor, self.tls), "the cluster's own folder")
        for path, what in needed.items():
            if any(each.is_relative_to(place) or place.is_relative_to(each) for each in (path, path.resolve())):
                raise CrushstoreError(f"a mount on {place} would hide files in {what}, {path}")

    def has_cluster(self) -> bool:
        return (self.path / CONFIG_NAME).exists()

    def has_login(self) -> bool:
        return (self.path / LOGIN_NAME).exists()

    def config(self) -> Config:
        if not self.has_cluster() and self.has_login():
            raise NotRunningError(
                f"{self.path} is logged in to a gateway, and this command works only on one of the cluster's hosts"
            )
        if not self.has_cluster():
            raise NotRunningError(f"there is no cluster in {self.path}.\nTo create one, run: {self.up_command}")
        return self.load(CONFIG_NAME, Config)

    def save_config(self, config: Config) -> None:
        self.save(CONFIG_NAME, config)

    def make_private_folders(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for private in (self.run, self.logs):
            private.mkdir(mode=0o700, exist_ok=True)
            private.chmod(0o700)

    def load[Stored](self, name: str, kind: type[Stored]) -> Stored:
        """Read one of the folder's JSON files. Each has a `format` field."""
        file = self.path / name
        try:
            text = file.read_text(encoding="utf-8-sig")
            found = msgspec.json.decode(text, type=_Versioned).format
            if found != FOLDER_FORMAT:
                raise CrushstoreError(f"{file} has format {found}, and this release reads {FOLDER_FORMAT}")
            return msgspec.json.decode(text, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise CrushstoreError(f"{file} is damaged: {error}") from error

    def save(self, name: str, value: msgspec.Struct) -> None:
        write_durably(self.path / name, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def find(directory: Path | str | None = None) -> Folder:
    """The folder that is named, else `CRUSHSTORE_DIR`, else one in the user's data directory. It may not exist."""
    chosen = directory or os.environ.get("CRUSHSTORE_DIR")
    if not chosen:
        chosen = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share") / "crushstore"
    return Folder(Path(chosen).expanduser().absolute())
