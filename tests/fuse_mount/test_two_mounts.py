import fcntl
import os
import signal
import sqlite3
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from tests.cluster import eventually
from tests.fuse_mount.calls import fails, opened

MIB = 1 << 20
AT_ONCE = fcntl.LOCK_EX | fcntl.LOCK_NB
LOCKS = pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf])


def python(code, *arguments, **options):
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], **options)


def takes(lock, file, *arguments):
    with suppress(BlockingIOError):
        lock(file, *arguments)
        return True
    return False


@pytest.mark.parametrize("size", [10, 200_000])
def test_open_sees_what_another_mount_closed(here, there, size):
    assert not (there / "file").exists()
    for number, length in enumerate([size, size, 2 * size, size // 2]):
        data = bytes([number]) * length
        (here / "file").write_bytes(data)
        os.utime(here / "file", (1, 1))
        assert (there / "file").read_bytes() == data
        assert os.listdir(there) == ["file"]
    (here / "new").write_bytes(b"replaced")
    os.rename(here / "new", here / "file")
    assert (there / "file").read_bytes() == b"replaced"
    os.unlink(here / "file")
    with fails("ENOENT"):
        (there / "file").read_bytes()


@pytest.mark.parametrize("size", [10, 200_000])
def test_appends_in_turn_need_no_lock(here, there, size):
    for number in range(6):
        with open((here, there)[number % 2] / "log", "ab") as log:
            log.write(bytes([number]) * size)
    assert (here / "log").read_bytes() == b"".join(bytes([number]) * size for number in range(6))


@pytest.mark.parametrize("size", [10, 100_000])
def test_readers_of_a_file_that_is_replaced_again_and_again_always_get_a_whole_one(here, there, size):
    code = """
import sys
while (data := open(sys.argv[1], "rb").read()) != b"end":
    assert data == data[:1] * int(sys.argv[2])
"""
    (here / "file").write_bytes(bytes(size))
    readers = [python(code, folder / "file", size) for folder in (here, here, there)]
    for data in [*(bytes([number]) * size for number in range(60)), b"end"]:
        (here / "new").write_bytes(data)
        os.rename(here / "new", here / "file")
    assert [reader.wait(60) for reader in readers] == [0] * 3


def test_writes_to_different_parts_of_a_file_both_count(here, there):
    (here / "file").write_bytes(b"." * 8)
    with opened(here / "file") as first, opened(there / "file") as second:
        os.pwrite(first, b"a", 1)
        os.pwrite(second, b"b", 9)
    assert (here / "file").read_bytes() == (there / "file").read_bytes() == b".a......\0b"


def test_two_mounts_that_create_one_name_share_the_file(here, there):
    flags = os.O_WRONLY | os.O_CREAT
    with opened(here / "file", flags) as first, opened(there / "file", flags) as second:
        os.pwrite(first, b"a", 0)
        os.pwrite(second, b"b", 1)
    assert (here / "file").read_bytes() == b"ab"


def test_two_mounts_that_create_one_lock_file_exclude_each_other(here, there):
    with open(here / "lock", "w") as first, open(there / "lock", "w") as second:
        assert [takes(fcntl.flock, file, AT_ONCE) for file in (first, second)] == [True, False]


def test_a_new_file_never_mixes_with_one_that_took_its_name(here, there):
    with fails("ESTALE"), open(here / "file", "wb", buffering=0) as file:
        file.write(b"late")
        (there / "new").write_bytes(b"replacement")
        os.rename(there / "new", there / "file")
    assert (here / "file").read_bytes() == b"replacement"


@pytest.mark.parametrize("make", [lambda path: path.touch(exist_ok=False), os.mkdir])
def test_one_of_two_racing_exclusive_creates_wins(here, there, make):
    with ThreadPoolExecutor(2) as pool:
        for number in range(30):
            tries = [pool.submit(make, here / str(number)), pool.submit(os.mkfifo, there / str(number))]
            assert {type(done.exception()) for done in tries} == {type(None), FileExistsError}


@pytest.mark.parametrize("size", [10, 5 * MIB])
def test_a_flush_onto_a_replaced_file_fails_and_harms_nothing(here, there, size):
    (here / "file").write_bytes(b"o" * size)
    file = os.open(here / "file", os.O_RDWR)
    (there / "new").write_bytes(b"replacement")
    os.rename(there / "new", there / "file")
    assert os.pread(file, 3, size - 3) == b"ooo"
    os.write(file, b"late")
    with fails("ESTALE"):
        os.close(file)
    assert (here / "file").read_bytes() == (there / "file").read_bytes() == b"replacement"


def test_an_open_file_that_another_mount_renamed_opens_under_its_new_name(here, there):
    with opened(here / "old") as file:
        os.rename(there / "old", there / "new")
        assert (here / "new").read_bytes() == b""
        os.write(file, b"followed")
    assert (os.listdir(there), (there / "new").read_bytes()) == (["new"], b"followed")


def test_an_open_file_that_another_mount_linked_outlives_its_first_name(here, there):
    (here / "file").write_bytes(bytes(200_000))
    with opened(here / "file") as file:
        os.link(there / "file", there / "kept")
        os.unlink(here / "file")
        os.pwrite(file, b"late", 0)
    assert (there / "kept").read_bytes()[:4] == b"late"


def test_a_reader_that_stays_open_sees_a_file_grow(here, there):
    (here / "log").write_bytes(b"one")
    with opened(there / "log", os.O_RDONLY) as reader:
        assert os.read(reader, 100) == b"one"
        with open(here / "log", "ab") as log:
            log.write(b"two")
        assert eventually(lambda: os.read(reader, 100)) == b"two"


def test_a_folders_link_count_is_right_or_uncounted(here, there):
    (here / "one").mkdir()
    eventually(lambda: there.stat().st_mtime_ns == here.stat().st_mtime_ns)
    assert here.stat().st_nlink == 3
    (there / "two").mkdir()
    eventually(lambda: here.stat().st_nlink == 1)
    os.listdir(here)
    eventually(lambda: here.stat().st_nlink == 4)


@LOCKS
def test_locks_exclude_share_and_end_with_the_file(here, there, lock):
    with opened(there / "file") as second:
        with opened(here / "file") as first:
            lock(first, fcntl.LOCK_SH)
            assert not takes(lock, second, AT_ONCE)
            assert takes(lock, second, fcntl.LOCK_SH | fcntl.LOCK_NB)
            lock(second, fcntl.LOCK_UN)
            assert takes(lock, first, AT_ONCE)
            assert not takes(lock, second, fcntl.LOCK_SH | fcntl.LOCK_NB)
        eventually(lambda: takes(lock, second, AT_ONCE), seconds=5)


def test_ranges_split_and_a_conflict_is_described(here, there):
    layout = struct.Struct("hhqqi")
    with opened(here / "file") as first, opened(there / "file") as second:
        fcntl.lockf(first, AT_ONCE, 30, 0)
        fcntl.lockf(first, fcntl.LOCK_UN, 10, 10)
        assert [takes(fcntl.lockf, second, AT_ONCE, 1, start) for start in (9, 10, 19, 20, 30)] == [0, 1, 1, 0, 1]
        found = fcntl.fcntl(second, fcntl.F_GETLK, layout.pack(fcntl.F_RDLCK, 0, 15, 0, 0))
        assert layout.unpack(found)[:4] == (fcntl.F_WRLCK, 0, 20, 10)


def test_a_lock_of_an_open_file_description_ends_with_it(here, there):
    with opened(there / "file") as second, opened(here / "file"):
        with opened(here / "file") as first:
            fcntl.fcntl(first, fcntl.F_OFD_SETLK, struct.pack("hhqqi", fcntl.F_WRLCK, 0, 0, 0, 0))
            assert not takes(fcntl.lockf, second, AT_ONCE)
        eventually(lambda: takes(fcntl.lockf, second, AT_ONCE), seconds=5)


def test_a_lock_follows_a_rename_and_outlives_an_unlink(here, there):
    with opened(here / "file") as first, opened(here / "file") as local, opened(here / "other"):
        fcntl.flock(first, AT_ONCE)
        os.rename(here / "file", here / "moved")
        with opened(there / "moved") as second:
            assert not takes(fcntl.flock, second, AT_ONCE)
        os.unlink(here / "moved")
        assert not takes(fcntl.flock, local, AT_ONCE)
        fcntl.flock(first, fcntl.LOCK_UN)
        assert takes(fcntl.flock, local, AT_ONCE)


def test_a_wait_for_a_lock_ends_with_a_signal_or_with_the_lock(here, there):
    code = (
        "import fcntl, sys, signal; f = open(sys.argv[1]); signal.setitimer(0, float(sys.argv[2])); fcntl.flock(f, 2)"
    )
    with opened(here / "file") as file:
        fcntl.flock(file, AT_ONCE)
        patient = python(code, there / "file", 0)
        assert python(code, there / "file", 0.3).wait(60) == -signal.SIGALRM
        assert patient.poll() is None
    assert patient.wait(60) == 0


@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_appends_and_a_counter_under_a_lock_lose_nothing(here, there, lock):
    code = f"""
import fcntl, os, sys
file = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT | os.O_APPEND)
for _ in range(40):
    fcntl.{lock}(file, fcntl.LOCK_EX)
    os.write(file, b"%d\\n" % os.pread(file, 9999, 0).count(b"\\n"))
    fcntl.{lock}(file, fcntl.LOCK_UN)
"""
    writers = [python(code, folder / "log") for folder in (here, there, here, there)]
    assert [writer.wait() for writer in writers] == [0] * 4
    assert (here / "log").read_text().split() == [str(number) for number in range(160)]


def test_two_mounts_share_a_sqlite_file(here, there):
    code = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1], timeout=120, isolation_level=None)
database.execute("create table if not exists rows (number, padding)")
for _ in range(25):
    database.execute("begin immediate")
    database.execute("insert into rows select count(*), randomblob(3000) from rows")
    database.execute("commit")
"""
    writers = [python(code, folder / "db") for folder in (here, there)]
    assert [writer.wait() for writer in writers] == [0, 0]
    with closing(sqlite3.connect(here / "db")) as database:
        assert database.execute("pragma integrity_check").fetchone() == ("ok",)
        assert [number for (number,) in database.execute("select number from rows")] == list(range(50))


def test_a_frozen_mounts_lock_expires_and_its_late_flush_fails(cluster, bucket, new_mount):
    here, frozen = (new_mount(cluster, bucket, impatient=True) for _ in range(2))
    (here / "file").write_bytes(b"....")
    with opened(here / "file") as survivor:
        late = os.open(frozen / "file", os.O_RDWR)
        fcntl.flock(late, AT_ONCE)
        os.write(late, b"late")
        frozen.process.send_signal(signal.SIGSTOP)
        try:
            fcntl.flock(survivor, fcntl.LOCK_EX)
            os.write(survivor, b"good")
            fcntl.flock(survivor, fcntl.LOCK_UN)
        finally:
            frozen.process.send_signal(signal.SIGCONT)
        with fails("ESTALE"):
            os.close(late)
    assert (here / "file").read_bytes() == b"good"
    eventually(lambda: (frozen / "file").read_bytes() == b"good", seconds=10)
