"""Where the map is kept. One monitor uses a file. Several share etcd."""

import asyncio
from pathlib import Path
from typing import Protocol

from xxhash import xxh3_64_digest

from crushstore.environment import Environment
from crushstore.errors import CrushstoreError
from crushstore.host.durable import sync_folder, write_durably
from crushstore.placement.cluster_map import ClusterMap, decode_map, encode_map

MAP_FILE = "map"
_CHECKSUM_BYTES = 8


class MapStore(Protocol):
    """One map, changed by compare-and-swap. A store that cannot answer just now raises `UnavailableError`."""

    async def read(self) -> ClusterMap:
        """Return the map as of some moment during this call."""

    async def swap(self, epoch: int, new: ClusterMap) -> bool:
        """Store `new` durably if the stored map still has that epoch. After an error, it may or may not be stored."""

    async def changed(self, epoch: int) -> None:
        """Return once another monitor may have stored a map past that epoch."""


def seal(cluster_map: ClusterMap) -> bytes:
    data = encode_map(cluster_map)
    return xxh3_64_digest(data) + data


def unseal(sealed: bytes, source: object) -> ClusterMap:
    data = sealed[_CHECKSUM_BYTES:]
    if xxh3_64_digest(data) != sealed[:_CHECKSUM_BYTES]:
        raise CrushstoreError(
            f"the cluster map in {source} is damaged. To rebuild it from the disks, see: crushstore recover --help"
        )
    return decode_map(data)


def create_map_file(folder: Path, cluster_map: ClusterMap) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    sync_folder(folder.parent)
    write_durably(folder / MAP_FILE, seal(cluster_map))


def read_map_file(folder: Path) -> ClusterMap:
    path = folder / MAP_FILE
    try:
        return unseal(path.read_bytes(), path)
    except FileNotFoundError:
        raise CrushstoreError(
            f"the cluster map {path} is missing. To rebuild it from the disks, see: crushstore recover --help"
        ) from None


class FileStore:
    """The embedded store. Its one monitor holds the folder's lock."""

    def __init__(self, env: Environment, folder: Path) -> None:
        self._env = env
        self._path = folder / MAP_FILE
        self._map = read_map_file(folder)
        # A monitor that died between rename and sync left a map that a power cut could still take back.
        sync_folder(folder)
        for unfinished in folder.glob(f".{MAP_FILE}.*"):
            unfinished.unlink()

    async def read(self) -> ClusterMap:
        return self._map

    async def swap(self, epoch: int, new: ClusterMap) -> bool:
        if epoch != self._map.epoch:
            return False
        await self._env.offload(lambda: write_durably(self._path, seal(new)))
        self._map = new
        return True

    async def changed(self, epoch: int) -> None:
        await asyncio.Event().wait()
