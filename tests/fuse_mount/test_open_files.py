"""Syncs, room, holes, files with no name, and what open files cost."""

import ctypes
import fcntl
import mmap
import os
import platform
import random
import resource
import signal
import struct
import subprocess
from pathlib import Path

import pytest

from tests.fuse_mount.calls import fails, opened

MIB = 1 << 20
KEEP_SIZE, PUNCH_HOLE, ZERO_RANGE = 0x01, 0x02, 0x10
_libc = ctypes.CDLL(None, use_errno=True)


@pytest.fixture(scope="module")
def s3(cluster):
    return cluster.s3()


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def fallocate(file, mode, offset, length):
    checked(_libc.fallocate(file, mode, ctypes.c_long(offset), ctypes.c_long(length)))


def write_asynchronously(file, data, offset):
    setup, destroy, submit, wait = {"x86_64": (206, 207, 209, 208), "aarch64": (0, 1, 2, 4)}[platform.machine()]
    context, event, one = ctypes.c_ulong(), ctypes.create_string_buffer(32), ctypes.c_long(1)
    (aligned := mmap.mmap(-1, len(data))).write(data)
    address = ctypes.addressof(ctypes.c_char.from_buffer(aligned))
    block = ctypes.create_string_buffer(struct.pack("=16xH2xIQQq16x", 1, file, address, len(data), offset))
    checked(_libc.syscall(setup, 1, ctypes.byref(context)))
    checked(_libc.syscall(submit, context, one, ctypes.byref(ctypes.pointer(block))))
    checked(_libc.syscall(wait, context, one, one, event, None))
    checked(_libc.syscall(destroy, context))
    assert struct.unpack("=16xq8x", event.raw) == (len(data),)


def data_ranges(file):
    ranges, end = [], 0
    while True:
        try:
            start = os.lseek(file, end, os.SEEK_DATA)
        except OSError:
            return ranges
        ranges.append((start, end := os.lseek(file, start, os.SEEK_HOLE)))


def link(file, path):
    checked(_libc.linkat(-100, f"/proc/self/fd/{file}".encode(), -100, os.fsencode(path), 0x400))


def test_an_asynchronous_synced_write_outlives_the_mount(cluster, mount):
    (mount / "file").write_bytes(b"o" * 8192)
    file = os.open(mount / "file", os.O_RDWR | os.O_DIRECT | os.O_DSYNC)
    write_asynchronously(file, b"n" * 4096, 4096)
    mount.stop(signal.SIGKILL)
    with fails("ENOTCONN"):
        os.close(file)
    assert cluster.run("cat", f"{mount.bucket}/file").stdout == "o" * 4096 + "n" * 4096


@pytest.mark.parametrize("versioned", [False, True])
def test_at_a_quota_the_write_fails(cluster, s3, mount, versioned):
    if versioned:
        s3.put_bucket_versioning(Bucket=mount.bucket, VersioningConfiguration={"Status": "Enabled"})
    (mount / "keep").write_bytes(b"k")
    cluster.run("quota", mount.bucket, "1MiB")
    with opened(mount / "a") as one, opened(mount / "b") as other:
        os.write(one, bytes(600_000))
        for grow in (os.ftruncate, lambda file, size: os.write(file, bytes(size)), lambda f, n: fallocate(f, 0, 0, n)):
            with fails("EDQUOT"):
                grow(other, 600_000)
        os.write(other, bytes(400_000))
    s3.put_object(Bucket=mount.bucket, Key="rest", Body=bytes(MIB - 1_000_001))
    for script in ("echo new >> keep", "echo new > keep", "echo new > fresh"):
        done = subprocess.run(["bash", "-c", script], cwd=mount.path, capture_output=True, text=True)
        assert done.returncode == 1 and "quota" in done.stderr, script
    assert [(mount / name).stat().st_size for name in "ab"] == [600_000, 400_000]


@pytest.mark.parametrize("size", [1000, 300_000])
@pytest.mark.parametrize("look", ["stat file", "ls -l", "cat file"])
def test_cp_copies_a_file_that_was_just_replaced(s3, pair, here, tmp_path, size, look):
    at = {"Bucket": pair[0].bucket, "Key": f"{here.name}/file"}
    s3.put_object(**at, Body=bytes(size))
    subprocess.run(look.split(), cwd=here, check=True, stdout=subprocess.DEVNULL)
    old = (here / "file").stat().st_ino
    s3.put_object(**at, Body=(new := random.Random(size).randbytes(size + 5)))
    subprocess.run(["cp", here / "file", tmp_path], check=True)
    assert (tmp_path / "file").read_bytes() == new
    os.listdir(here)
    assert (here / "file").stat().st_ino != old


def test_holes_are_found_punched_and_copied(here, there):
    with opened(here / "file") as file:
        for offset, length in ((0, 16384), (65536, 4096), (3 * MIB, 2 * MIB), (1 << 40, 4096)):
            os.pwrite(file, b"x" * length, offset)
        assert data_ranges(file) == [(0, 16384), (65536, 69632), (3 * MIB, 5 * MIB), (1 << 40, (1 << 40) + 4096)]
        os.fsync(file)
        assert os.pread(file, 2, 4095) == b"xx"
        fallocate(file, PUNCH_HOLE | KEEP_SIZE, 4096, 8192)
        fallocate(file, ZERO_RANGE, 3 * MIB + 4096, MIB)
        fallocate(file, PUNCH_HOLE | KEEP_SIZE, 1 << 40, MIB)
        assert os.pread(file, 2, 4095) == b"x\0" and os.fstat(file).st_size == (1 << 40) + 4096
        with fails("EOPNOTSUPP"):
            fallocate(file, KEEP_SIZE, 0, MIB)
    subprocess.run(["cp", there / "file", there / "copy"], check=True)
    for name in ("file", "copy"):
        with opened(here / name, os.O_RDONLY) as file:
            wanted = [(0, 4096), (12288, 16384), (65536, 69632), (3 * MIB, 3 * MIB + 4096), (4 * MIB + 4096, 5 * MIB)]
            assert data_ranges(file) == wanted
            assert os.lseek(file, 6 * MIB, os.SEEK_HOLE) == 6 * MIB
            with fails("ENXIO"):
                os.lseek(file, 1 << 41, os.SEEK_HOLE)


@pytest.mark.parametrize("size", [0, 1000, 9 * MIB])
def test_a_temporary_file_has_no_name_until_it_is_linked(here, there, size):
    data = random.Random(size).randbytes(size)
    with opened(here, os.O_TMPFILE | os.O_RDWR) as file:
        os.write(file, data)
        os.fchmod(file, 0o640)
        os.setxattr(file, "user.note", b"kept")
        os.utime(file, ns=(5, 7))
        fcntl.flock(file, fcntl.LOCK_EX)
        os.fsync(file)
        assert os.fstat(file).st_nlink == 0 and os.listdir(here) == os.listdir(there) == []
        link(file, here / "named")
        assert os.fstat(file).st_nlink == 1 and os.fstat(file).st_ino == (here / "named").stat().st_ino
        facts = (there / "named").stat()
        assert (facts.st_mode, facts.st_mtime_ns) == (0o100640, 7)
        assert (there / "named").read_bytes() == data and os.getxattr(there / "named", "user.note") == b"kept"
        with opened(there / "named") as other, fails("EAGAIN"):
            fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.write(file, b"more")
    assert (there / "named").read_bytes() == data + b"more"
    with opened(here, os.O_TMPFILE | os.O_RDWR) as file:
        os.write(file, data)
        assert os.pread(file, size, 0) == data
    assert os.listdir(there) == ["named"]


def test_many_open_small_files_take_bounded_memory(mount):
    def resident_bytes():
        return int(Path(f"/proc/{mount.process.pid}/statm").read_text().split()[1]) * resource.getpagesize()

    def body(number):
        return number.to_bytes(2) * 60_000

    for number in range(500):
        (mount / str(number)).write_bytes(body(number))
    before = resident_bytes()
    files = [os.open(mount / str(number), os.O_RDONLY | os.O_DIRECT) for number in range(500)]
    try:
        assert resident_bytes() - before < 35 * MIB
        os.unlink(mount / "1")
        assert all(os.pread(file, 120_000, 0) == body(number) for number, file in enumerate(files))
    finally:
        for file in files:
            os.close(file)
