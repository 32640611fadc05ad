"""Six real OSDs, on which `auto` is 3+2. The tests run in order, on one cluster."""

import os
import random
import re
import signal
import subprocess
from pathlib import Path

import fsspec
import pytest

from tests.cluster import eventually

MIB = 1 << 20
TEXT = b"".join(path.read_bytes() for path in sorted(Path(os.__file__).parent.glob("[a-z]*/*.py")))[: 6 * MIB]
FILES = {
    "random": random.Random(0).randbytes(41 * MIB + 1),
    "text": TEXT,
    "mixed": TEXT[:MIB] + random.Random(1).randbytes(MIB) + bytes(3 * MIB),
    **{f"small/{number}": TEXT[number * 30_000 :][: 30_000 + number] for number in range(100)},
}


def stored_bytes(cluster, pattern="values/*/*"):
    return sum(path.stat().st_size for osd in cluster.status()["osds"] for path in Path(osd["data_dir"]).glob(pattern))


def check_files(cluster, files=FILES):
    fs = fsspec.filesystem("crush", directory=cluster.directory, skip_instance_cache=True)
    chance = random.Random(0)
    for key, data in files.items():
        assert fs.cat_file(f"cold/{key}") == data, key
        for start in chance.sample(range(len(data)), 1 + len(data) // MIB):
            end = start + chance.choice((1, 4096, MIB))
            assert fs.cat_file(f"cold/{key}", start, end) == data[start:end], key


def fragments(cluster, key):
    return [step["fragments"] for step in cluster.json("locate", f"cold/{key}")["steps"] if step["role"] == "chunk"]


@pytest.fixture(scope="module")
def packed(new_module_cluster):
    cluster = new_module_cluster("--osds", 6)
    cluster.run("mkdir", "cold")
    fsspec.filesystem("crush", directory=cluster.directory).pipe({f"cold/{key}": data for key, data in FILES.items()})
    return cluster


def test_the_example_of_the_docs_frees_space_and_changes_no_file(packed):
    s3 = packed.s3()
    before = s3.head_object(Bucket="cold", Key="text")
    assert stored_bytes(packed) > 3 * 52 * MIB
    page = (Path(__file__).parents[2] / "docs/packing.md").read_text()
    example = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1]
    done = subprocess.run(["sh", "-ec", example], env=packed.base_env, capture_output=True, text=True, check=True)
    assert "become 3+2, at 1.67 bytes a byte" in done.stdout and "less than copies" in done.stdout
    assert stored_bytes(packed) < (42 + 7 / 3) * MIB * 5 / 3
    assert stored_bytes(packed, "records.db*") < 0.6 * 3 * 100 * 30_000
    status = packed.status()
    assert status["health"] == "ok" and status["survives"]["osds"] == 2
    assert status["packing"]["schemes"] == {"3+2": 15} and status["packing"]["wider"]["scheme"] == "4+2"
    assert abs(status["packing"]["stored_bytes"] - stored_bytes(packed)) < MIB
    after = s3.get_object(Bucket="cold", Key="text", Range="bytes=4194000-4195000")
    assert (after["ETag"], after["Body"].read()) == (before["ETag"], TEXT[4194000:4195001])
    check_files(packed)


def test_scrub_mends_rot_and_a_read_goes_around_it(packed):
    for osd in packed.status()["osds"][:2]:
        for path in Path(osd["data_dir"]).glob("values/*/*"):
            with path.open("r+b") as file:
                file.write(b"rot")
    check_files(packed, {"text": TEXT})
    report = packed.json("scrub")
    assert report["repaired"] == report["damaged"] > 10 and not report["lost"]
    assert packed.json("scrub")["damaged"] == 0


def test_a_read_goes_around_a_frozen_osd(packed):
    step = next(
        step for step in packed.json("locate", "cold/random")["steps"] if set(step["fragments"][:3]) - set(step["osds"])
    )
    fs = fsspec.filesystem("crush", directory=packed.directory, skip_instance_cache=True)
    with fs.open("cold/random", cache_type="none") as file:
        pid = packed.pid(f"osd.{min(set(step['fragments'][:3]) - set(step['osds']))}")
        os.kill(pid, signal.SIGSTOP)
        try:
            file.seek(start := int(step["why"].split()[2]))
            assert file.read(4 * MIB) == FILES["random"][start : start + 4 * MIB]
        finally:
            os.kill(pid, signal.SIGCONT)
    packed.wait()


def test_two_osds_are_lost_and_one_is_replaced(packed):
    for osd in (0, 1):
        packed.run("osd", "stop", osd)
    packed.run("config", "set", "heal_after_seconds", 0)
    check_files(packed)
    packed.run("osd", "add")
    for osd in (0, 1):
        packed.run("osd", "remove", osd)
    packed.wait()
    status = packed.status()
    assert status["health"] == "ok" and status["survives"]["osds"] == 2 and status["packing"]["schemes"] == {"2+2": 15}
    check_files(packed)


def test_a_scheme_is_explained_refused_or_undone(packed):
    assert "needs 6 OSDs, and there are 5" in packed.fails("config", "set", "coding", "4+2")
    assert "auto, off or K+M" in packed.fails("config", "set", "coding", "wide")
    packed.run("config", "set", "coding", "off")
    assert packed.json("pack")["schemes"] == {} and not any(fragments(packed, "text"))
    assert 3 * 42 * MIB < stored_bytes(packed) < 3 * (42 + 7 / 3) * MIB
    check_files(packed)
    assert (
        "any one OSD, but not a drive. That is less than copies" in packed.run("config", "set", "coding", "3+1").stdout
    )
    packed.run("config", "set", "pack_after_seconds", 0)
    eventually(lambda: packed.status()["packing"]["schemes"] == {"3+1": 15})
    assert packed.status()["survives"]["osds"] == 1


def test_one_loss_too_many_is_refused_then_reported_then_accepted(packed):
    dead = fragments(packed, "text")[0][:2]
    for osd in dead:
        packed.run("config", "set", "heal_after_seconds", 300)
        packed.run("osd", "stop", osd)
    packed.run("config", "set", "heal_after_seconds", 0)
    eventually(lambda: (status := packed.status())["packing"]["counted"] and status["health"] == "error")
    assert "data would be lost" in packed.fails("osd", "remove", dead[0], "--force")
    report = packed.json("lost")
    damaged = {file["key"] for file in report["buckets"][0]["damaged"]}
    assert "text" in damaged and report["fragment_osds"] == sorted(dead) and not report["pgs"]
    packed.run("lost", "--accept", "--yes")
    assert "is missing" in packed.fails("cat", "cold/text")
    for osd in dead:
        packed.run("osd", "remove", osd)
    packed.wait()
    assert {file["key"] for file in packed.json("lost")["buckets"][0]["damaged"]} == damaged
    check_files(packed, {key: data for key, data in FILES.items() if key not in damaged})
