import asyncio
import itertools
import os
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from crushstore.allocator import page_ended
from crushstore.errors import CrushstoreError
from osd import folder
from osd.store import records as records_module
from osd.store import space
from osd.store.address import object_prefix, pg_addresses, pg_holding
from osd.store.database import RuinedError
from osd.store.disk import DATABASE_NAME, MOST_SET_ASIDE, FolderDisk, Space
from osd.store.records import DamagedError, Records

AT = object_prefix("object")
EVERYTHING = pg_addresses(0, 0)


class Store:
    def __init__(self, path):
        self.path = path
        self.disk_id = folder.create(path, "cluster", 0)
        self.open()

    def open(self):
        self.records = Records(FolderDisk(self.path), self.disk_id, 640, 72 << 10)

    def write_files(self):
        asyncio.run(self.records.files.write(asyncio.to_thread))

    def commit(self):
        self.write_files()
        trash = self.records.files.trash()
        self.records.database.commit()
        if trash:
            self.records.files.remove(trash)
            self.records.files.removed(trash)
            self.commit()

    def close(self):
        self.records.database.close()
        self.records.disk.close()

    def files(self):
        return sorted(self.path.glob("values/*/*"))

    def damage(self, file, good):
        """Flip one bit in the middle of `good`, while the store is closed."""
        self.commit()
        self.close()
        data = bytearray(file.read_bytes())
        data[data.rindex(good) + len(good) // 2] ^= 1
        file.write_bytes(data)
        self.open()


@pytest.fixture
def store(tmp_path):
    made = Store(tmp_path / "osd")
    yield made
    made.close()


@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_a_dict_across_restarts(store, seed):
    rng, model, committed = random.Random(seed), {}, {}
    for _ in range(600):
        address, other = (AT + b"%02d" % rng.randrange(40) for _ in range(2))
        match rng.choices(["put", "delete", "scan", "part", "commit", "crash"], [8, 3, 3, 3, 2, 0.5])[0]:
            case "put":
                model[address] = rng.randbytes(rng.choice([0, 5, 640, 641, 9000, 72 << 10, 73729, 128 << 10, 600_001]))
                store.records.write(address, memoryview(model[address]), cold=rng.random() < 0.5)
            case "delete":
                model.pop(address, None)
                store.records.write(address, None)
            case "scan":
                reverse = rng.random() < 0.5
                wanted = sorted((at for at in model if address <= at < other), reverse=reverse)[:7]
                assert [row[0] for row in store.records.rows(address, other, 7, reverse)] == wanted
                assert store.records.items(address, other, 7, reverse, 0) == [(at, model[at]) for at in wanted]
            case "part" if address in model:
                start = rng.randrange(len(model[address]) + 10)
                end = start + rng.randrange(100_000)
                assert store.records.value(store.records.row(address), start, end) == model[address][start:end]
            case "commit":
                store.commit()
                committed = dict(model)
            case "crash":
                store.write_files()
                store.close()
                store.open()
                model = dict(committed)
        assert store.records.get(address) == model.get(address)
    store.commit()
    large = [len(value) for value in model.values() if len(value) > 72 << 10]
    assert len(store.files()) == len(large)
    assert store.records.files.used_bytes == sum(large)
    medium = sum(640 < len(value) <= 72 << 10 for value in model.values())
    assert store.records.database.one("SELECT count(*) FROM bodies") == medium


@pytest.mark.parametrize("size", [100, 5000])
def test_a_flipped_bit_in_a_value_is_an_error(store, size):
    value = random.Random(0).randbytes(size)
    store.records.write(AT, value)
    store.damage(store.path / DATABASE_NAME, value[-60:])
    with pytest.raises(DamagedError):
        store.records.get(AT)
    with pytest.raises(DamagedError):
        store.records.items(*EVERYTHING, 1, False, 0)


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize("size", [1 << 20, 600_001])
def test_a_replica_stores_a_large_value_wherever_it_lies_in_memory(store, shift, size):
    value = page_ended(size + shift)[:size]
    value[:] = random.Random(0).randbytes(size)
    store.records.write(AT, value, cold=True)
    store.commit()
    assert store.records.get(AT) == value


@pytest.mark.parametrize(("start", "end"), [(0, None), (70_001, 1_500_003), (1 << 20, None)])
def test_a_long_read_is_the_same_past_the_cache_and_through_it(store, start, end):
    value = random.Random(0).randbytes(3_000_001)
    store.records.write(AT, value)
    store.commit()
    row = store.records.row(AT)
    assert [store.records.value(row, start, end) for _ in range(2)] == [value[start:end]] * 2


@pytest.mark.parametrize("kept", [0, 1_500_001, 3_000_009])
def test_a_file_that_was_cut_short_is_damaged(store, kept):
    store.records.write(AT, random.Random(0).randbytes(3_000_001))
    store.commit()
    os.truncate(store.files()[0], kept)
    for _ in range(2):
        with pytest.raises(DamagedError):
            store.records.get(AT)


def test_damage_in_a_file_spoils_only_its_block_and_the_file_is_kept(store):
    value = random.Random(0).randbytes(300_000)
    store.records.write(AT, value)
    store.commit()
    store.damage(store.files()[0], value[200_000:200_020])
    row = store.records.row(AT)
    assert store.records.value(row, 10, 190_000) == value[10:190_000]
    with pytest.raises(DamagedError):
        store.records.value(row, 199_000, 199_001)
    store.records.write(AT, value)
    store.commit()
    assert store.records.get(AT) == value
    assert len(list(store.path.glob("damaged/*"))) == 1


def test_only_the_latest_damaged_files_are_kept(store):
    for number in range(MOST_SET_ASIDE + 3, 0, -1):
        store.records.disk.write_file(number, [b"x"], False)
        store.records.disk.set_aside(number)
    kept = {file.name for file in store.path.glob("damaged/*")}
    assert len(kept) == MOST_SET_ASIDE and "1" in kept


@pytest.mark.parametrize("harm", [lambda file: file.unlink(), lambda file: file.write_bytes(b"")])
def test_a_missing_or_cut_file_is_an_error_and_never_zeros(store, harm):
    store.records.write(AT, bytes(100_000))
    store.commit()
    harm(store.files()[0])
    with pytest.raises(DamagedError):
        store.records.get(AT)


@pytest.mark.parametrize("victim", [0, 1, 250, 498, 499])
def test_a_flipped_bit_in_a_key_never_reads_as_a_missing_record(store, monkeypatch, victim):
    keys = [b"%03d-%s" % (number, random.Random(number).randbytes(8).hex().encode()) for number in range(500)]
    for key in keys:
        store.records.write(AT + key, b"value")
    store.commit()
    store.records.database.execute("VACUUM")  # Leaves one copy of each key in the file.
    store.damage(store.path / DATABASE_NAME, keys[victim])
    with pytest.raises(RuinedError):
        store.records.get(AT + keys[victim])
    with pytest.raises(RuinedError):
        store.records.rows(*EVERYTHING, 1000)
    with pytest.raises(RuinedError):
        store.records.items(*EVERYTHING, 1000, False, 0)
    monkeypatch.setattr(records_module, "_check_address", lambda row: None)
    assert store.records.get(AT + keys[victim]) is None


def test_a_lost_value_does_not_replace_a_good_copy_of_it(store):
    store.records.write(AT, b"good")
    _, size, checksum, _ = store.records.row(AT)
    store.records.mark_lost(AT, size, checksum)
    assert store.records.get(AT) == b"good"
    store.records.write(AT, b"older")
    store.records.mark_lost(AT, size, checksum)
    with pytest.raises(DamagedError):
        store.records.get(AT)


def test_deleting_gives_space_back_to_the_filesystem(store):
    def size():
        store.commit()
        store.records.database.checkpoint()
        return (store.path / DATABASE_NAME).stat().st_size

    for number in range(4000):
        store.records.write(AT + b"%d" % number, bytes(4096))
    full = size()
    for number in range(4000):
        store.records.write(AT + b"%d" % number, None)
    store.records.database.shrink(itertools.count().__next__)  # By this clock each step takes a second.
    assert 0.98 * full < size() < 1.001 * full
    for _ in range(5):
        store.records.database.shrink(lambda: 0)
    assert size() < full / 5


def test_a_newer_format_and_another_disks_database_are_refused(tmp_path):
    disk_id = folder.create(tmp_path, "cluster", 0)
    with pytest.raises(RuinedError, match="another disk"):
        Records(FolderDisk(tmp_path), "other", 1, 1)
    with closing(sqlite3.connect(newer := tmp_path / "newer")) as database:
        database.execute("PRAGMA user_version = 99")
    for log in tmp_path.glob("*-wal"):
        log.unlink()
    newer.replace(tmp_path / DATABASE_NAME)
    with pytest.raises(CrushstoreError, match="format 99"):
        Records(FolderDisk(tmp_path), disk_id, 1, 1)


def test_opening_writes_again_what_a_killed_process_left_in_the_log(store, tmp_path):
    store.records.write(AT, value := b"only in the log, whose last sync may have failed")
    store.commit()
    shutil.copytree(store.path, killed := tmp_path / "killed")
    assert value not in (killed / DATABASE_NAME).read_bytes()
    reopened = Records(FolderDisk(killed), store.disk_id, 640, 72 << 10)
    assert value in (killed / DATABASE_NAME).read_bytes()
    reopened.database.close()


def test_a_stray_file_among_the_values_is_left_alone(store):
    store.close()
    (stray := store.path / "values" / ".DS_Store").touch()
    store.open()
    assert stray.exists()


def test_a_folder_with_something_in_it_is_not_formatted(tmp_path):
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(CrushstoreError, match="not empty"):
        folder.create(tmp_path, "cluster", 0)


@pytest.mark.parametrize("name", ["a", "é", "@00000000/", "@ffffffff/x", "@03ffffff/\U0010ffff"])
def test_an_address_lies_in_the_range_of_its_pg(name):
    address = object_prefix(name) + b"\xff" * 9
    start, end = pg_addresses(pg_holding(address, 6), 6)
    assert start <= address < end


@pytest.mark.parametrize(
    ("free", "total", "expected"),
    [(16, 100, "ok"), (14, 100, "near_full"), (9, 100, "no_backfill"), (4, 100, "full"), (400, 10_000, "ok")],
)
def test_fullness_by_share_with_a_capped_reserve(free, total, expected):
    assert space.fullness(Space(free * 10**8, total * 10**8)) == expected
