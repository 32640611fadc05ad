"""Starting, ending, and living through failures."""

import os
import random
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.cluster import eventually, needs
from tests.fuse_mount.calls import fails, opened

MIB = 1 << 20


@pytest.fixture(scope="module")
def fragile(new_module_cluster):
    return new_module_cluster("--no-gateway")


def test_bad_arguments_get_one_clear_message(cluster, bucket, tmp_path):
    needs("fusermount3", devices=["/dev/fuse"])
    (tmp_path / "file").touch()
    assert "missing" in cluster.fails("mount", "missing", tmp_path / "folder", "--detach")
    assert "not a folder" in cluster.fails("mount", bucket, tmp_path / "file")
    assert "cluster's own folder" in cluster.fails("mount", bucket, cluster.directory.parent)
    without_fuse = cluster.base_env | {"PATH": str(tmp_path)}
    assert "apt install fuse3" in cluster.fails("mount", bucket, tmp_path / "folder", env=without_fuse)


def test_a_detached_mount_is_usable_at_once_and_ends_with_fusermount(cluster, bucket, tmp_path):
    needs("fusermount3", devices=["/dev/fuse"])
    folder = tmp_path / "new, folder"
    cluster.run("mount", f"s3://{bucket}", folder.name, "--detach", cwd=tmp_path)
    try:
        (folder / "file").write_text("kept")
        assert "already mounted" in cluster.fails("mount", bucket, folder)
    finally:
        subprocess.run(["fusermount3", "-u", folder], check=True)
    assert os.listdir(folder) == []
    assert cluster.run("cat", f"{bucket}/file").stdout == "kept"


def test_ctrl_c_flushes_files_that_are_still_open(mount):
    file = os.open(mount / "file", os.O_WRONLY | os.O_CREAT)
    os.write(file, b"unflushed")
    assert mount.stop(signal.SIGINT) == 0
    with suppress(OSError):
        os.close(file)
    assert not os.path.ismount(mount.path)
    assert mount.cluster.run("cat", f"{mount.bucket}/file").stdout == "unflushed"


def test_a_killed_mount_keeps_what_was_synced_and_can_be_started_again(mount):
    file = os.open(mount / "file", os.O_WRONLY | os.O_CREAT)
    os.write(file, b"synced")
    os.fsync(file)
    mount.stop(signal.SIGKILL)
    with suppress(OSError):
        os.close(file)
    mount.start()
    assert [(path.name, path.read_bytes()) for path in mount.path.iterdir()] == [("file", b"synced")]


def test_a_file_that_stays_open_is_flushed_in_the_background(here, there):
    with opened(here / "log", os.O_WRONLY | os.O_CREAT) as file:
        os.write(file, b"line")
        eventually(lambda: (there / "log").exists() and (there / "log").read_bytes() == b"line")


def test_a_read_only_mount_refuses_changes(cluster, pair, here, new_mount):
    (here / "file").write_text("text")
    path = new_mount(cluster, pair[0].bucket, "--read-only") / here.name / "file"
    assert path.read_text() == "text"
    with fails("EROFS"):
        path.write_text("other")


def test_it_rides_through_the_death_of_each_osd(fragile, new_mount):
    mount = new_mount(fragile, fragile.new_bucket())
    data = random.Random(3).randbytes(6 * MIB)
    with opened(mount / "large") as large:
        for osd in range(3):
            fragile.wait()
            pid = fragile.pid(f"osd.{osd}")
            os.write(large, data)
            os.kill(pid, signal.SIGKILL)
            for number in range(10):
                (mount / "new").write_bytes(data[:number])
                os.rename(mount / "new", mount / f"{osd}.{number}")
            os.fsync(large)
    mount.remount()
    assert (mount / "large").read_bytes() == data * 3
    assert all((mount / f"{osd}.{number}").read_bytes() == data[:number] for osd in range(3) for number in range(10))


def test_an_unreachable_cluster_fails_fsync_and_then_close(fragile, new_mount):
    bucket = fragile.new_bucket()
    mount = new_mount(fragile, bucket, impatient=True)
    with fails("EIO"), opened(mount / "file") as file:
        os.write(file, b"synced")
        os.fsync(file)
        pids = [fragile.pid(f"osd.{osd}") for osd in range(3)]
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        try:
            os.write(file, b"!")
            with fails("EIO"):
                os.fsync(file)
        finally:
            for pid in pids:
                os.kill(pid, signal.SIGCONT)
        fragile.wait()
    assert (mount / "file").read_bytes() in (b"synced", b"synced!")
    (mount / "file").write_bytes(b"again")
    assert fragile.run("cat", f"{bucket}/file").stdout == "again"


def test_an_unlinked_file_outlasts_the_collection_of_garbage(fragile, new_mount):
    fragile.run("config", "set", "garbage_delay_seconds", 2)
    mount = new_mount(fragile, fragile.new_bucket())
    fragile.run("trash", "keep", mount.bucket, 0)
    data = random.Random(4).randbytes(5 * MIB)

    def chunks():
        return set(
            subprocess.run(
                ["find", fragile.directory, "-path", "*/values/*", "-size", "+2M"], capture_output=True
            ).stdout.splitlines()
        )

    (mount / "open").write_bytes(data)
    before = chunks()
    (mount / "closed").write_bytes(data)
    witnesses = chunks() - before
    with opened(mount / "open") as file:
        os.unlink(mount / "open")
        os.pwrite(file, data, 8 * MIB)
        os.unlink(mount / "closed")
        eventually(lambda: len(witnesses - chunks()) >= 3, interval=0.25)
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(file, 20 * MIB, 0) == data + bytes(3 * MIB) + data
    fragile.run("config", "set", "garbage_delay_seconds", 60)


def test_down_flushes_and_ends_a_mount(fragile, new_mount):
    mount = new_mount(fragile, fragile.new_bucket())
    file = os.open(mount / "file", os.O_WRONLY | os.O_CREAT)
    os.write(file, b"unflushed")
    fragile.down()
    assert mount.wait() == 0
    with suppress(OSError):
        os.close(file)
    fragile.up()
    assert fragile.run("cat", f"{mount.bucket}/file").stdout == "unflushed"


def test_a_full_cluster_fails_the_write_and_still_deletes(new_cluster, new_mount, tmp_path):
    needs(root=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", tmp_path], check=True)
    try:
        small = new_cluster("--no-gateway", "--data", tmp_path / "osd")
        mount = new_mount(small, small.new_bucket())
        with fails("ENOSPC"):
            for number in range(200):
                (mount / str(number)).write_bytes(bytes(MIB))
        done = subprocess.run(["bash", "-c", "echo new >> 0"], cwd=mount.path, capture_output=True, text=True)
        assert done.returncode == 1 and "No space" in done.stderr
        assert (mount / "0").read_bytes() == bytes(MIB)
        os.unlink(mount / "0")
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)
