"""The file in which a monitor's host keeps the master key.

It lies outside the cluster's folder, which by default holds the OSDs. That folder keeps only its path.
"""

import os
from pathlib import Path

import msgspec

from crushstore.errors import CrushstoreError
from crushstore.host.config import FOLDER_FORMAT
from crushstore.host.durable import sync_folder, write_durably
from crushstore.host.folder import Folder
from crushstore.placement.keys import MasterKey

_POINTER = "encryption.json"


class _Pointer(msgspec.Struct):
    key_file: str
    format: int = FOLDER_FORMAT


class _Stored(msgspec.Struct):
    keys: list[MasterKey]
    format: int = FOLDER_FORMAT


def refuse_beside_data(folder: Folder, path: Path) -> None:
    for place in folder.path, *map(folder.data_path, folder.config().osds):
        if path.resolve().is_relative_to(place.resolve()):
            raise CrushstoreError(f"{path} lies in {place}, so it would be copied or lost with the data. Name another")


class KeyFile:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    @property
    def path(self) -> Path | None:
        known = (self._folder.path / _POINTER).exists()
        return Path(self._folder.load(_POINTER, _Pointer).key_file) if known else None

    def load(self) -> list[MasterKey]:
        path = self.path
        try:
            return Folder(path.parent).load(path.name, _Stored).keys if path else []
        except OSError, CrushstoreError:
            # Another monitor may have the key, and the recovery file can replace it.
            return []

    def save(self, keys: list[MasterKey]) -> None:
        self._write(self.path or self._default_path(), keys)

    def move(self, path: Path) -> None:
        old = self.path
        if path.exists():
            raise CrushstoreError(f"{path} exists. Name a new file")
        self._write(path, self.load())
        if old:
            old.unlink(missing_ok=True)

    def forget(self) -> None:
        if path := self.path:
            path.unlink(missing_ok=True)
            (self._folder.path / _POINTER).unlink()

    def _default_path(self) -> Path:
        home = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser()
        # Several hosts, or several lives of one cluster, may share a home.
        return home / "crushstore" / f"{self._folder.config().cluster}-{os.urandom(4).hex()}.key"

    def _write(self, path: Path, keys: list[MasterKey]) -> None:
        refuse_beside_data(self._folder, path)
        try:
            for missing in reversed([parent for parent in path.parents if not parent.exists()]):
                missing.mkdir(mode=0o700, exist_ok=True)
                sync_folder(missing.parent)
            write_durably(path, msgspec.json.encode(_Stored(keys)) + b"\n")
            if path != self.path:
                self._folder.save(_POINTER, _Pointer(str(path)))
        except OSError as error:
            raise CrushstoreError(
                f"the master key cannot be stored in {path}: {error.strerror}. "
                "To keep it elsewhere, run on that host: crushstore encryption key-file PATH"
            ) from error
