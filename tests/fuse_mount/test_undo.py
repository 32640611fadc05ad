"""Snapshots, the trash and copies that share bytes, through the mount."""

import ctypes
import errno
import fcntl
import os
import random

import pytest

import crushstore
from tests.cluster import eventually

LARGE = random.Random(3).randbytes(9 << 20)


def copy_file_range(source, target, count, start, offset):
    """Not every build of Python has it."""
    offsets = (ctypes.byref(ctypes.c_int64(each)) for each in (start, offset))
    arguments = source.fileno(), next(offsets), target.fileno(), next(offsets), ctypes.c_size_t(count), 0
    return ctypes.CDLL(None).copy_file_range(*arguments)


def blobs(cluster, bucket, key):
    with crushstore.connect(cluster.directory) as store:
        return {run.blob for run in store.bucket(bucket).head(key).runs}


def test_a_snapshot_is_a_hidden_folder_that_nobody_can_change(cluster, bucket, mount):
    assert not (mount / ".snapshots").exists()
    mount.sh("mkdir -p d/e; echo old > d/f; ln d/f d/g; ln -s f d/link; chmod 640 d/f")
    (mount / "large").write_bytes(LARGE)
    cluster.run("snapshot", "create", f"{bucket}@monday")
    mount.sh("echo new > d/f; mv d moved; rm large")
    then = mount / ".snapshots/monday"
    assert os.listdir(mount.path) == ["moved"] and os.listdir(mount / ".snapshots") == ["monday"]
    assert (then / "d/link").read_text() == "old\n" and (then / "large").read_bytes() == LARGE
    assert mount.sh("cd .snapshots; find . -printf '%p %y %m\n' | grep d/ | sort").splitlines() == [
        *("./monday/d/e d 755", "./monday/d/f f 640", "./monday/d/g f 640", "./monday/d/link l 777")
    ]
    assert (then / "d/f").samefile(then / "d/g") and not (then / "d/f").samefile(mount / "moved/f")
    with open(then / "d/f") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
    for change, number in (
        (lambda: (then / "d/f").write_text("x"), errno.EROFS),
        (lambda: (then / "new").mkdir(), errno.EROFS),
        ((then / "large").unlink, errno.EROFS),
        (lambda: (then / "d").chmod(0), errno.EROFS),
        (lambda: (mount / ".snapshots/mine").mkdir(), errno.EROFS),
        (lambda: (mount / "moved/f").rename(then / "in"), errno.EXDEV),
        (lambda: os.link(then / "d/f", mount / "link"), errno.EXDEV),
        ((mount / ".snapshots/tuesday").stat, errno.ENOENT),
    ):
        with pytest.raises(OSError) as caught:
            change()
        assert caught.value.errno == number
    mount.sh("cp -a .snapshots/monday/large .; cp .snapshots/monday/d/f moved/f")
    assert (mount / "moved/g").read_text() == "old\n"
    assert blobs(cluster, bucket, "large") == blobs(cluster, f"{bucket}@monday", "large")
    cluster.run("snapshot", "remove", f"{bucket}@monday", "--yes")
    eventually(lambda: not then.exists())


def test_a_mounted_folder_has_its_own_part_of_each_snapshot(cluster, bucket, fs, new_mount):
    fs.pipe({f"{bucket}/in/file": b"old", f"{bucket}/beside": b""})
    cluster.run("snapshot", "create", f"{bucket}@one")
    fs.pipe(f"{bucket}/in/file", b"new")
    assert new_mount(cluster, f"{bucket}/in").sh("ls .snapshots/one; cat .snapshots/one/file file") == "file\noldnew"
    whole = new_mount(cluster, f"{bucket}@one")
    assert (whole / "in/file").read_bytes() == b"old" and os.statvfs(whole.path).f_flag & os.ST_RDONLY


def test_cp_shares_chunks_and_each_file_goes_its_own_way(cluster, bucket, mount):
    (mount / "one").write_bytes(LARGE)
    (mount / "two").write_bytes(b"replaced")
    mount.sh("cp one two; cp -p one three")
    assert blobs(cluster, bucket, "one") == blobs(cluster, bucket, "two") == blobs(cluster, bucket, "three")
    assert (mount / "three").stat().st_mtime_ns == (mount / "one").stat().st_mtime_ns
    with open(mount / "one", "r+b", 0) as source, open(mount / "three", "r+b", 0) as target:
        assert target.read() == LARGE
        os.pwrite(target.fileno(), b"first", 0)
        assert copy_file_range(source, target, 1 << 40, 7, 3) == len(LARGE) - 7
        source.write(b"unflushed")
        assert copy_file_range(source, target, 2 << 20, 0, len(LARGE)) == 2 << 20
        expected = b"fir" + LARGE[7:] + LARGE[-4:] + b"unflushed" + LARGE[9 : 2 << 20]
        assert os.pread(target.fileno(), 1 << 30, 0) == expected
    (mount / "one").unlink()
    mount.remount()
    assert (mount / "two").read_bytes() == LARGE and (mount / "three").read_bytes() == expected


def test_what_a_shell_destroys_comes_back(cluster, bucket, mount):
    mount.sh("mkdir -p d/empty; echo 1 > d/f; ln d/f d/g; ln -s f d/link; chmod 600 d/f; echo 2 > over; echo 3 > cut")
    describe = "find d -printf '%p %y %m %l\n' -type f -printf '%n %T@\n' | sort; cat d/g over cut"
    before = mount.sh(describe)
    mount.sh("rm -r d; echo x > other; mv other over; echo y > cut")
    rows = cluster.json("trash", "list", bucket)
    assert {row["via"] for row in rows} == {"mount"} and {"d/f", "d/empty/", "over", "cut"} <= {
        row["key"] for row in rows
    }
    cluster.run("trash", "restore", bucket, "-f")
    mount.remount()
    assert mount.sh(describe) == before
