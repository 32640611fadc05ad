"""Images through a loss, a restart and a backup, with real processes."""

import os
import random
import re
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import uvloop

from crushstore.block.records import CATALOG
from crushstore.folder import connect
from tests.block import serving as nbd
from tests.block.model import same
from tests.block.serving import MIB, RawClient, new_image, new_name, serving
from tests.cluster import eventually, needs


def test_list_names_no_dead_holder_and_no_parent_that_is_gone(cluster):
    name, renamed, clone = new_image(cluster), new_name(), new_name()
    with serving(cluster, name) as server:
        with RawClient(server.socket).go() as client:
            for number, size in (1, 3 * MIB), (2, MIB):
                client.write(0, b"x" * size)
                cluster.run("image", "snapshot", f"{name}@{number}")
        assert cluster.json("image", "list", name)[0]["held_by"]
        server.kill()
        (listed,) = cluster.json("image", "list", name)
    assert listed["held_by"] == []
    assert [one["used_bytes"] for one in (listed, *listed["snapshots"])] == [4 * MIB, 3 * MIB, MIB]
    cluster.run("image", "clone", f"{name}@1", clone)
    cluster.run("image", "rename", name, renamed)
    assert cluster.json("image", "list", clone)[0]["parent"] == f"{renamed}@1"
    cluster.run("image", "remove", f"{renamed}@1")
    cluster.run("image", "snapshot", f"{renamed}@1")
    assert "from a removed snapshot" in cluster.run("image", "list", clone).stdout


def test_a_guest_waits_while_a_detached_server_is_restarted(cluster):
    needs("qemu-img")
    name = new_image(cluster)
    socket = cluster.directory / "guest.sock"

    def start():
        return int(cluster.run("image", "serve", name, "--socket", socket, "--detach").stdout.split()[-1])

    def stop(pid):
        os.kill(pid, signal.SIGTERM)
        eventually(lambda: not socket.exists() and not cluster.json("image", "list", name)[0]["held_by"])

    pid = start()
    assert "in use" in cluster.fails("image", "serve", name, "--socket", f"{socket}2", "--detach")
    disk = f"driver=nbd,server.type=unix,server.path={socket},reconnect-delay=200"
    command = ["qemu-img", "bench", "-w", "-d", "32", "-c", "100000000", "--pattern", "1", "--image-opts", disk]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as guest:
        try:
            for _ in range(2):
                before = cluster.json("image", "list", name)[0]["used_bytes"]
                eventually(lambda before=before: cluster.json("image", "list", name)[0]["used_bytes"] > before)
                stop(pid)
                cluster.run("image", "snapshot", f"{name}@{pid}")
                pid = start()
                assert guest.poll() is None
        finally:
            guest.kill()
    stop(pid)


def test_the_backup_in_the_docs_works(cluster, tmp_path):
    text = (Path(__file__).parents[2] / "docs/block.md").read_text()
    commands = re.search(r"## Incremental backups\n\n```sh\n(.*?)```", text, re.S)[1]
    cluster.run("image", "create", "vm1", "16M")
    for line in commands.splitlines():
        if line.startswith("crushstore"):
            arguments = [tmp_path / word if "." in word else word for word in line.partition("#")[0].split()[1:]]
            if arguments[1] == "snapshot":
                with serving(cluster, "vm1") as server, RawClient(server.socket).go() as client:
                    client.write(0, line.encode())
            cluster.run(*arguments)
    original, copy = (cluster.run("image", "export", name, "-", text=False).stdout for name in ("vm1", "copy@tuesday"))
    assert b"tuesday" in copy[:100] and original == copy
    assert (tmp_path / "tuesday.changes").stat().st_size < 5000


def test_an_accepted_loss_gives_errors_and_keeps_the_catalog(new_cluster, tmp_path):
    cluster = new_cluster("--no-gateway", "--osds", "6")
    data = random.Random(1).randbytes(64 * MIB)
    (tmp_path / "raw").write_bytes(data)
    cluster.run("image", "import", tmp_path / "raw", "vm")

    async def catalog_members():
        with closing(await connect(cluster.directory)) as client:
            return client.members(CATALOG)

    dead = uvloop.run(catalog_members())
    cluster.run("config", "set", "heal_after_seconds", 1)
    pids = [cluster.daemons()[f"osd.{osd}"].pid for osd in dead]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    for osd, pid in zip(dead, pids, strict=True):
        (cluster.directory / f"osd.{osd}").rename(tmp_path / f"dead.{osd}")
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: sum(osd["up"] for osd in cluster.status()["osds"]) == 3)
    cluster.run("lost", "--accept", "--yes")
    assert cluster.json("lost")["images"] == ["vm"]
    assert "lost" in cluster.fails("image", "export", "vm", tmp_path / "out")
    ranges, expected = cluster.json("image", "list")[0]["lost_ranges"], bytearray(data)
    with serving(cluster, "vm") as server, RawClient(server.socket).go() as client:
        for start, end in ranges:
            assert client.ask(nbd.READ, start, 512)[0] == 5
            assert client.ask(nbd.TRIM, start, end - start)[0] == 0
            expected[start:end] = bytes(end - start)
    assert cluster.json("lost")["images"] == []
    cluster.run("image", "export", "vm", tmp_path / "out")
    assert same((tmp_path / "out").read_bytes(), expected)
