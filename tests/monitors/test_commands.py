"""The operator's commands, on real processes."""

import os
import random
import shutil
from pathlib import Path

import pytest

from tests.cluster import eventually, is_alive
from tests.hosts import join, open_cluster


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, chance = tmp_path_factory.mktemp("files"), random.Random(1)
    for number in range(100):
        (folder / f"small-{number}").write_bytes(chance.randbytes(number * 10))
    for number in range(30):
        (folder / f"large-{number}").write_bytes(chance.randbytes(200_000))
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def filled_cluster(new_cluster, files, *arguments):
    cluster = new_cluster("--no-gateway", *arguments)
    cluster.run("mkdir", "data")
    cluster.run("put", "-r", files, "data/files")
    return cluster


def assert_intact(cluster, files, tmp_path):
    cluster.run("get", "-r", "data/files", tmp_path / "back")
    assert contents(tmp_path / "back") == contents(files)
    shutil.rmtree(tmp_path / "back")


def problems(cluster):
    return {problem["code"]: problem for problem in cluster.status()["problems"]}


def test_status_wait_and_locate(cluster, bucket, files):
    cluster.wait()
    status = cluster.status()
    assert (status["health"], status["pgs"]["total"], status["pgs"]["clean"]) == ("ok", 64, 64)
    assert [status["survives"][level] for level in ("osds", "drives", "hosts")] == [2, 0, 0]
    for osd in status["osds"]:
        assert osd["up"] and osd["in"] and osd["pgs"] == 64 and is_alive(osd["pid"])
        assert Path(osd["data_dir"]) == cluster.directory / f"osd.{osd['id']}"
    assert "All 3 OSDs are on one drive" in cluster.run("status").stdout

    cluster.run("put", files / "large-0", f"{bucket}/é x")
    place = cluster.json("locate", f"{bucket}/é x")
    assert [step["role"] for step in place["steps"]] == ["registry", "shard", "chunk"]
    assert place["pg"] == place["hash"] >> 26 and sorted(place["osds"]) == [0, 1, 2]
    assert f"osd.{place['osds'][0]}" in cluster.run("locate", f"crush://{bucket}/absent").stdout
    assert "nowhere" in cluster.fails("locate", "nowhere/key")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("config set copis 2", "no setting 'copis'"),
        ("config set copies two", "whole number"),
        ("config set copies 4", "need 4 OSDs"),
        ("config set heal_after_seconds -1", "from 0"),
        ("osd drain 1", "too few OSDs"),
        ("osd remove 1", "too few OSDs"),
        ("osd stop 7", "no OSD '7'"),
        ("osd weight 1 nan", "a weight is"),
        ("recover", "is running"),
    ],
)
def test_refusals_name_the_cause(cluster, command, cause):
    assert cause in cluster.fails(*command.split())


def test_stop_grow_shrink_and_scrub(new_cluster, files, tmp_path):
    cluster = filled_cluster(new_cluster, files)
    cluster.run("maintenance", "on")
    cluster.run("config", "set", "heal_after_seconds", 0)
    cluster.run("osd", "stop", "osd.1")
    status = cluster.status()
    assert (status["health"], status["osds"][1]["pid"], status["osds"][1]["in"]) == ("warning", None, True)
    assert "osd start 1" in problems(cluster)["osd_down"]["action"]
    assert "not clean after 0.2 s" in cluster.fails("wait", "--timeout", 0.2)
    cluster.run("osd", "start", 1)
    cluster.run("maintenance", "off")

    assert cluster.json("osd", "add", "--data", tmp_path / "new disk")["id"] == 3
    cluster.wait()
    assert [osd["pgs"] for osd in cluster.status()["osds"]] == pytest.approx([48] * 4, abs=6)
    cluster.run("osd", "remove", 0)
    cluster.wait()
    assert [osd["id"] for osd in cluster.status()["osds"]] == [1, 2, 3]
    assert "osd.0" not in cluster.daemons()
    assert_intact(cluster, files, tmp_path)

    victim = next(path for path in (tmp_path / "new disk").rglob("*") if path.stat().st_size // 1000 == 200)
    with victim.open("r+b") as file:
        file.seek(100_000)
        file.write(b"rot")
    assert [(report["damaged"], report["repaired"]) for report in (cluster.json("scrub"), cluster.json("scrub"))] == [
        (1, 1),
        (0, 0),
    ]


def test_recover_brings_back_everything_from_the_disks(new_cluster, files, tmp_path):
    disks = [tmp_path / name for name in "abc"]
    cluster = filled_cluster(new_cluster, files, "--data", *disks)
    user = cluster.json("user", "add", "ada")
    # The first disk misses a write and the maps that go with it.
    cluster.run("osd", "stop", 0)
    cluster.run("put", files / "small-9", "data/late")
    cluster.kill()
    shutil.rmtree(cluster.directory)

    start = "--port", cluster.port, "--no-gateway", "--detach"
    assert "osd.1" in cluster.fails("recover", "--data", disks[0], *start)
    assert "not an OSD's folder" in cluster.fails("recover", "--data", files, *start)
    assert not cluster.directory.exists()
    cluster.run("recover", "--data", *disks, *start)
    cluster.wait()
    assert user["access_key"] in cluster.run("user", "list").stdout
    assert cluster.run("cat", "data/late", text=False).stdout == (files / "small-9").read_bytes()
    assert_intact(cluster, files, tmp_path)

    cluster.down()
    os.truncate(cluster.folder.monitor / "map", 100)
    assert "crushstore recover" in cluster.fails("up", "--detach")
    eventually(lambda: not cluster.folder.supervisor_pid())
    cluster.run("recover", "--detach")
    assert_intact(cluster, files, tmp_path)


def test_a_loss_is_reported_and_accepted(new_cluster, files, tmp_path):
    cluster = new_cluster("--no-gateway")
    cluster.run("config", "set", "copies", 1)
    cluster.wait()
    while True:
        cluster.run("mkdir", "data")
        (dead,), (has_names,) = (step["osds"] for step in cluster.json("locate", "data/files/x")["steps"])
        if has_names != dead:
            break
        cluster.run("rm", "-r", "data")
    cluster.run("put", "-r", files, "data/files")
    cluster.run("image", "create", "disk", "1G")
    assert cluster.json("lost")["pgs"] == []
    cluster.run("osd", "stop", dead)

    assert cluster.status()["health"] == "error"
    assert "data would be lost" in cluster.fails("osd", "remove", dead)
    before = cluster.json("lost")
    assert before["bucket_list_lost"] and before["osds"] == [dead]
    assert before["images"] == ["disk"] or before["image_list_lost"]
    assert "--yes" in cluster.fails("lost", "--accept", input="")
    assert cluster.status()["pgs"]["down"] == len(before["pgs"])

    report = cluster.json("lost", "--accept", "--yes")
    assert (report["pgs"], report["buckets"]) == (before["pgs"], before["buckets"])
    (bucket,) = report["buckets"]
    damaged = {file["key"].removeprefix("files/") for file in bucket["damaged"]}
    assert damaged and 0 < bucket["lost_fraction"] < 1
    assert "missing" in cluster.fails("cat", f"data/files/{min(damaged)}")
    assert cluster.json("lost")["buckets"][0]["damaged"] == bucket["damaged"]

    cluster.run("rm", *(f"data/files/{name}" for name in damaged))
    cluster.run("get", "-r", "data/files", tmp_path / "rest")
    rest = contents(tmp_path / "rest")
    assert rest.items() <= contents(files).items()
    assert len(rest) + len(damaged) in (bucket["files_seen"], bucket["files_seen"] - 1)
    cluster.run("osd", "remove", dead)
    cluster.run("rm", "-r", "data/files")
    cluster.run("put", "-r", files, "data/files")
    assert_intact(cluster, files, tmp_path)
    assert cluster.status()["health"] == "ok"


def test_recover_across_hosts(new_cluster, files, tmp_path):
    first = open_cluster(new_cluster, "--no-gateway", "--data", tmp_path / "a")
    second = join(new_cluster, first, "b", "127.0.0.2", "--data", tmp_path / "b", osds=0)
    first.run("config", "set", "copies", 2)
    first.wait()
    # Only the second host has the files, and the map that says so.
    first.run("osd", "stop", 0)
    second.run("mkdir", "data")
    second.run("put", "-r", files, "data/files")
    for host in (first, second):
        host.kill()
        shutil.rmtree(host.directory)

    start = "--data", tmp_path / "a", "--host", "127.0.0.1", "--port", first.port, "--no-gateway", "--detach"
    assert "osd.1 on b" in first.fails("recover", *start)
    second.run("recover", "--data", tmp_path / "b", "--export", tmp_path / "b.survey")
    first.run("recover", "--with", tmp_path / "b.survey", *start)
    second = join(new_cluster, first, "b", "127.0.0.2", "--data", tmp_path / "b", osds=0)
    first.wait()
    assert_intact(first, files, tmp_path)

    # A host that kept its folder, but never had the authority's key, can start over too.
    first.run("osd", "stop", 0)
    for host in (first, second):
        host.kill()
    second.run("recover", "--accept-missing", "--detach")
    join(new_cluster, second, "c", "127.0.0.3", osds=0).run("ls", "data/files")
