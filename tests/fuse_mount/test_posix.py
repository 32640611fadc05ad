import hashlib
import mmap
import os
import random
import socket
import stat
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.cluster import eventually, needs
from tests.fuse_mount.calls import EXCHANGE, NOREPLACE, WHITEOUT, fails, opened, rename2

MIB = 1 << 20
TIMES = (1_000_000_000_123_456_789, 1_100_000_000_987_654_321)


def as_nobody(code, *arguments):
    command = ["python3", "-c", f"import os, sys\nos.setgid(65534)\nos.setuid(65534)\n{code}", *arguments]
    return subprocess.run(command, executable=sys.executable, capture_output=True, text=True)


@pytest.mark.parametrize("size", [10, 9 * MIB])
@pytest.mark.parametrize("flags", [os.O_WRONLY, os.O_RDWR | os.O_EXCL])
def test_a_late_flush_keeps_the_times_that_were_set(here, there, size, flags):
    with opened(here / "file", flags | os.O_CREAT) as file:
        os.write(file, bytes(size))
        os.utime(here / "file", ns=TIMES)
    found = (there / "file").stat()
    assert (found.st_atime_ns, found.st_mtime_ns, found.st_size) == (*TIMES, size)


def test_a_write_moves_the_time_on_and_times_may_be_left_alone(here, there):
    (here / "file").write_bytes(b"x")
    os.utime(here / "file", ns=(-1_500_000_001, TIMES[1]))
    subprocess.run(["touch", "-m", here / "file"], check=True)
    assert (there / "file").stat().st_atime_ns == -1_500_000_001
    assert abs((there / "file").stat().st_mtime - time.time()) < 60
    os.utime(here / "file", ns=TIMES)
    (here / "file").write_bytes(b"y")
    assert (there / "file").stat().st_mtime_ns > TIMES[1]


@pytest.mark.parametrize("size", [10, 9 * MIB])
@pytest.mark.parametrize("way", ["unlink", "replace"])
def test_a_file_that_loses_its_name_stays_usable_and_never_comes_back(here, there, size, way):
    data = random.Random(1).randbytes(size)
    (here / "file").write_bytes(data)
    with opened(here / "file") as file:
        if way == "replace":
            (here / "new").write_bytes(b"new")
            os.rename(here / "new", here / "file")
            assert (there / "file").read_bytes() == b"new"
        os.unlink(here / "file")
        assert os.listdir(here) == []
        os.pwrite(file, data, size)
        os.fchmod(file, 0o600)
        os.fsync(file)
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(file, 3 * size, 0) == data * 2
        assert (os.fstat(file).st_nlink, os.fstat(file).st_mode & 0o777) == (0, 0o600)
    assert os.listdir(there) == []


@pytest.mark.parametrize("flags", [os.O_WRONLY, os.O_RDWR])
def test_an_open_file_follows_renames_of_itself_and_of_its_folder(here, there, flags):
    (here / "folder").mkdir()
    with opened(here / "folder/old", flags | os.O_CREAT) as file:
        os.write(file, b"one ")
        os.rename(here / "folder", here / "moved")
        os.write(file, b"two ")
        os.rename(here / "moved/old", here / "moved/new")
        os.write(file, b"three")
    assert (os.listdir(there), os.listdir(there / "moved")) == (["moved"], ["new"])
    assert (there / "moved/new").read_bytes() == b"one two three"


def test_a_second_handle_and_a_listing_see_unflushed_writes(here):
    with opened(here / "file", os.O_WRONLY | os.O_CREAT) as writer:
        os.write(writer, b"unflushed")
        with opened(here / "file", os.O_RDONLY | os.O_DIRECT) as reader:
            assert os.read(reader, 100) == b"unflushed"
            os.write(writer, b"!")
            assert [(entry.name, entry.stat().st_size) for entry in os.scandir(here)] == [("file", 10)]


def test_the_names_of_a_hard_linked_file_are_one_inode(here, there):
    (here / "a").write_bytes(b"old")
    os.link(here / "a", here / "b")
    with opened(here / "a") as a, opened(here / "b") as b, mmap.mmap(a, 3) as first, mmap.mmap(b, 3) as second:
        first[:] = b"new"
        assert second[:] == b"new"
        first.flush()
        assert os.fstat(b).st_nlink == 2
        os.unlink(here / "a")
        os.pwrite(a, b"er", 3)
    assert ((there / "b").read_bytes(), (there / "b").stat().st_nlink) == (b"newer", 1)


def test_a_map_that_outlives_its_descriptor_is_stored(here, there):
    (here / "file").write_bytes(bytes(5000))
    with opened(here / "file") as file:
        mapped = mmap.mmap(file, 5000)
    mapped[4095:4097] = b"ab"
    mapped.close()
    eventually(lambda: (there / "file").read_bytes() == bytes(4095) + b"ab" + bytes(903))


def test_a_sparse_file_costs_only_its_data(here, there):
    with opened(here / "file") as file:
        os.pwrite(file, b"end", 1 << 40)
    with opened(there / "file") as file:
        assert os.pread(file, 10, (1 << 40) - 2) == b"\0\0end"
        assert os.fstat(file).st_blocks < 100


def test_truncation_never_uncovers_old_bytes(here, there):
    (here / "file").write_bytes(b"x" * 5 * MIB)
    with opened(here / "file") as file:
        os.ftruncate(file, 3)
        os.ftruncate(file, 5 * MIB)
    assert (there / "file").read_bytes() == b"xxx".ljust(5 * MIB, b"\0")


def test_rename_honours_or_refuses_each_flag(here, there):
    (here / "file").write_bytes(b"file")
    (here / "folder").mkdir()
    (here / "folder/inner").write_bytes(b"inner")
    with fails("EEXIST"):
        rename2(here / "file", here / "folder/inner", NOREPLACE)
    with pytest.raises(OSError):
        rename2(here / "file", here / "other", WHITEOUT)
    rename2(here / "file", here / "folder", EXCHANGE)
    assert ((there / "folder").read_bytes(), (there / "file/inner").read_bytes()) == (b"file", b"inner")


def test_everything_about_a_file_survives_a_remount(mount):
    (mount / "folder").mkdir(0o710)
    (mount / "folder/file").write_bytes(b"data")
    os.setxattr(mount / "folder/file", "user.colour", b"\0\xff")
    os.setxattr(mount / "folder", "user.empty", b"")
    os.symlink(b"no/where\xff", os.fsencode(mount / "link"))
    os.mkfifo(mount / "fifo")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(mount / "socket"))
    os.chmod(mount.path, 0o750)
    os.rename(mount / "folder", mount / "moved")
    (mount / "moved/last").touch()

    def look():
        paths = [mount.path, *sorted(mount.path.rglob("*"))]
        fields = ["st_ino", "st_mode", "st_uid", "st_gid", "st_size", "st_atime_ns", "st_mtime_ns", "st_ctime_ns"]
        return {path: [getattr(path.lstat(), field) for field in fields] for path in paths}

    before = look()
    mount.remount()
    assert look() == before
    assert os.getxattr(mount / "moved/file", "user.colour") == b"\0\xff"
    assert os.listxattr(mount / "moved") == ["user.empty"]
    assert os.readlink(os.fsencode(mount / "link")) == b"no/where\xff"
    assert stat.S_ISFIFO((mount / "fifo").lstat().st_mode)


def test_limits_are_refused_by_name(here):
    (here / "file").touch()
    with fails("ENAMETOOLONG"):
        (here / ("x" * 256)).touch()
    with fails("ENOSPC"):
        for number in range(100):
            os.setxattr(here / "file", f"user.{number}", bytes(10_000))
    with fails("ENOTSUP"):
        entries = (struct.pack("<HHi", tag, 6, -1) for tag in (0x01, 0x04, 0x10, 0x20))
        os.setxattr(here / "file", "system.posix_acl_access", b"\2\0\0\0" + b"".join(entries))
    with fails("ENODATA"):
        os.getxattr(here / "file", "user.missing")


def test_statfs_reports_the_clusters_space(here):
    found = os.statvfs(here)
    assert 0 < found.f_bavail <= found.f_blocks
    assert found.f_namemax == 255


def test_a_long_listing_is_whole_while_its_files_are_removed(here, there):
    names = {f"{number:04}-{'x' * (number % 200)}" for number in range(1100)}
    for name in names:
        (here / name).write_bytes(b"")
    assert sorted(os.listdir(there)) == sorted(names)
    for entry in os.scandir(here):
        os.unlink(entry)
    assert os.listdir(there) == []


def test_other_users_get_what_modes_allow(here):
    needs(root=True)
    (here / "private").write_bytes(b"secret")
    (here / "private").chmod(0o600)
    assert "Permission denied" in as_nobody("open(sys.argv[1])", here / "private").stderr
    (here / "private").chmod(0o6777)
    assert as_nobody("open(sys.argv[1], 'a').write('x')", here / "private").returncode == 0
    assert (here / "private").stat().st_mode & 0o7777 == 0o777
    os.chown(here, 0, 4242)
    here.chmod(0o2777)
    assert as_nobody("os.mkdir(sys.argv[1])", here / "made").returncode == 0
    made = (here / "made").stat()
    assert (made.st_uid, made.st_gid, bool(made.st_mode & stat.S_ISGID)) == (65534, 4242, True)


def test_writes_to_many_open_files_survive_a_shortage_of_buffers(here, there):
    block = random.Random(5).randbytes(MIB)
    with ExitStack() as stack:
        files = [stack.enter_context(opened(here / str(number))) for number in range(24)]
        for _ in range(3):
            for file in files:
                os.write(file, block)
    assert all(path.read_bytes() == block * 3 for path in there.iterdir())


def test_files_are_made_safely_while_their_folder_is_renamed(here, there):
    (here / "0/inner").mkdir(parents=True)
    with opened(here / "0/inner", os.O_RDONLY) as inner, ThreadPoolExecutor(4) as pool:

        def make(number):
            flags = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC, os.O_EXCL)[number % 2]
            with open(os.open(str(number), flags, dir_fd=inner), "w") as file:
                file.write(str(number))

        made = pool.map(make, range(120))
        for number in range(8):
            os.rename(here / str(number), here / str(number + 1))
        list(made)
    assert os.listdir(there) == ["8"]
    assert {path.name: path.read_text() for path in (there / "8/inner").iterdir()} == {
        str(number): str(number) for number in range(120)
    }


def test_memory_stays_bounded_under_a_large_file(mount):
    block, written, read = random.Random(2).randbytes(MIB), hashlib.md5(), hashlib.md5()
    with open(mount / "large", "wb") as file:
        for number in range(400):
            file.write(data := number.to_bytes(4) + block)
            written.update(data)
    with open(mount / "large", "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        while data := file.read(MIB):
            read.update(data)
    assert read.digest() == written.digest()
    with open(f"/proc/{mount.process.pid}/status") as status:
        assert int(next(line for line in status if line.startswith("VmHWM")).split()[1]) < 300 << 10
    os.unlink(mount / "large")
