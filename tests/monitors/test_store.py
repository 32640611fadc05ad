import asyncio
import os

import pytest
from msgspec.structs import replace

from crushstore.environment import Environment
from crushstore.errors import CrushstoreError
from monitors.store import MAP_FILE, FileStore, create_map_file
from tests.monitors.rig import running

ENV = Environment(None, "host")


def test_a_swap_needs_the_stored_epoch_and_is_synced_with_its_folder(tmp_path, monkeypatch):
    first = running(3).map
    second = replace(first, epoch=2)
    create_map_file(tmp_path, first)
    store = FileStore(ENV, tmp_path)
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    assert asyncio.run(store.swap(1, second))
    assert synced == [(tmp_path / MAP_FILE).stat().st_ino, tmp_path.stat().st_ino]
    assert not asyncio.run(store.swap(1, replace(first, epoch=3)))
    assert asyncio.run(FileStore(ENV, tmp_path).read()) == second


def test_a_flipped_bit_is_refused(tmp_path):
    create_map_file(tmp_path, running(3).map)
    data = bytearray((tmp_path / MAP_FILE).read_bytes())
    data[data.index(b"terms") + 20] ^= 2
    (tmp_path / MAP_FILE).write_bytes(data)
    with pytest.raises(CrushstoreError, match="damaged"):
        FileStore(ENV, tmp_path)
