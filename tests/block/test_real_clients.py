"""QEMU, libnbd, fio and the kernel's ext4."""

import errno
import json
import os
import random
import shutil
import signal
import subprocess
import sysconfig
from contextlib import contextmanager
from pathlib import Path

from tests.block import serving as nbd
from tests.block.serving import MIB, RawClient, new_image, serving, tool, used_bytes
from tests.cluster import eventually, needs


def test_qemu_img_and_nbdcopy(cluster, tmp_path):
    needs("qemu-img", "nbdcopy")
    source, packed, copy = tmp_path / "source", tmp_path / "source.qcow2", tmp_path / "copy"
    with source.open("wb") as file:
        for offset in (0, 5 * MIB + 65536, 700 * MIB):
            file.seek(offset)
            file.write(random.Random(offset).randbytes(3 * MIB))
        file.truncate(1 << 30)
    tool("qemu-img", "convert", "-O", "qcow2", source, packed)
    name = new_image(cluster, "1G")
    with serving(cluster, name) as server:
        for writing in (("qemu-img", "convert", "-n", "-O", "raw", packed), ("nbdcopy", "--flush", source)):
            with RawClient(server.socket).go() as client:
                client.write(300 * MIB, b"left over")
            tool(*writing, server.uri)
            tool("qemu-img", "compare", "-f", "raw", "-F", "raw", source, server.uri)
            assert used_bytes(cluster, name) == 9 * MIB
        extents = json.loads(tool("qemu-img", "map", "--output=json", server.uri))
        assert [extent["start"] for extent in extents if extent["data"]] == [0, 5 * MIB + 65536, 700 * MIB]
        tool("nbdcopy", server.uri, copy)
    tool("qemu-img", "compare", "-f", "raw", "-F", "raw", source, copy)


def test_fio_verifies(cluster, tmp_path):
    needs("fio")
    with serving(cluster, new_image(cluster, "24M")) as server:
        for sizes in ("512-16k", "4k-2m"):
            job = ("--rw=randwrite", f"--bsrange={sizes}", "--iodepth=32", "--verify=crc32c", "--verify_fatal=1")
            tool("fio", "--name=job", "--ioengine=nbd", f"--uri={server.uri}", *job, cwd=tmp_path)


@contextmanager
def block_device(uri, folder):
    folder.mkdir(exist_ok=True)
    with subprocess.Popen(["nbdfuse", folder / "disk", uri]) as fuse:
        try:
            eventually((folder / "disk").exists)
            device = tool("losetup", "--find", "--show", folder / "disk").strip()
            try:
                yield device
            finally:
                tool("losetup", "--detach", device)
        finally:
            eventually(lambda: subprocess.run(["umount", folder]).returncode == 0 or fuse.poll() is not None)


@contextmanager
def mounted(device, folder, *options):
    folder.mkdir(exist_ok=True)
    tool("mount", *options, device, folder)
    try:
        yield folder
    finally:
        tool("umount", folder)


def test_ext4_while_osds_are_killed(new_cluster, tmp_path):
    needs("nbdfuse", "losetup", "mkfs.ext4", "fstrim", root=True, devices=["/dev/fuse", "/dev/loop-control"])
    cluster = new_cluster("--no-gateway")
    name, source = new_image(cluster, "512M"), tmp_path / "source"
    unwanted = shutil.ignore_patterns("site-packages", "test", "__pycache__", "config-*")
    shutil.copytree(Path(sysconfig.get_path("stdlib")), source, ignore=unwanted, ignore_dangling_symlinks=True)
    with serving(cluster, name) as server, block_device(server.uri, tmp_path / "fuse") as device:
        tool("mkfs.ext4", "-q", device)
        with mounted(device, tmp_path / "ext4") as root:
            for osd in range(3):
                pid = eventually(lambda osd=osd: cluster.pid(f"osd.{osd}"))
                with subprocess.Popen(["sh", "-c", 'cp -a "$0" "$1" && sync -f "$1"', source, root / str(osd)]) as copy:
                    # Frozen first, so that it dies with writes in flight.
                    os.kill(pid, signal.SIGSTOP)
                    eventually(lambda: Path(f"/sys/block/{Path(device).name}/inflight").read_text().split()[1] != "0")
                    os.kill(pid, signal.SIGKILL)
                assert copy.returncode == 0
                cluster.wait()
            cluster.run("image", "snapshot", f"{name}@mounted")
    cluster.run("image", "export", f"{name}@mounted", snapshot := tmp_path / "snapshot")
    tool("e2fsck", "-E", "journal_only", "-p", snapshot)
    tool("e2fsck", "-fn", snapshot)
    cluster.run("image", "remove", f"{name}@mounted")
    with serving(cluster, name) as server, block_device(server.uri, tmp_path / "fuse") as device:
        tool("e2fsck", "-fn", device)
        with mounted(device, tmp_path / "ext4") as root:
            before = used_bytes(cluster, name)
            for osd in range(3):
                tool("diff", "-r", source, root / str(osd))
                shutil.rmtree(root / str(osd))
            tool("sync", "-f", root)
            tool("fstrim", root)
        tool("e2fsck", "-fn", device)
        eventually(lambda: used_bytes(cluster, name) < before / 3, interval=0.5)


def test_writes_wait_out_an_outage_and_down_ends_the_server(new_cluster):
    cluster = new_cluster("--no-gateway")
    name = new_image(cluster)
    with serving(cluster, name) as server, RawClient(server.socket).go() as client:
        client.write(0, b"before")
        cluster.kill()
        client.send(nbd.WRITE, MIB, data=b"during")
        cluster.up()
        assert client.reply()[1] == 0
        cluster.down()
        assert server.wait() == 0
    cluster.up()
    assert cluster.json("image", "list")[0]["held_by"] == []
    data = cluster.run("image", "export", name, "-", text=False).stdout
    assert (data[:6], data[MIB : MIB + 6]) == (b"before", b"during")


def test_a_full_cluster_gives_enospc_and_trims_make_room(new_cluster, tmp_path):
    needs("mount", root=True)
    with mounted("tmpfs", tmp_path / "small", "-t", "tmpfs", "-o", "size=400m") as small:
        cluster = new_cluster("--no-gateway", directory=small / "cluster")
        try:
            with serving(cluster, new_image(cluster, "1G")) as server, RawClient(server.socket).go() as client:
                errors = (client.ask(nbd.WRITE, at * MIB, data=b"x" * MIB)[0] for at in range(1024))
                assert next(filter(None, errors)) == errno.ENOSPC
                assert client.read(0, 4) == b"xxxx"
                assert client.ask(nbd.TRIM, 4096, client.size - 4096)[0] == 0
                eventually(lambda: client.ask(nbd.WRITE, MIB, data=b"y" * MIB)[0] == 0)
        finally:
            cluster.destroy()
