import os
import random
import shutil
import sqlite3

import pytest
from botocore.exceptions import ClientError

from tests.cluster import eventually

FILES = {"small": random.Random(1).randbytes(3000), "large": random.Random(2).randbytes(300_000)}


@pytest.fixture
def stored(new_cluster):
    cluster = new_cluster()
    cluster.run("mkdir", "data")
    for key, data in FILES.items():
        cluster.s3().put_object(Bucket="data", Key=key, Body=data)
    return cluster


def rot(cluster, osd, key):
    """Flip one bit of a file's bytes wherever that OSD keeps them."""
    mark, hits = FILES[key][-40:], 0
    for file in (cluster.directory / f"osd.{osd}").rglob("*"):
        if file.is_file() and file.name != "ballast" and mark in (held := file.read_bytes()):
            # Every time, since a page that SQLite has freed may have them too.
            file.write_bytes(held.replace(mark, bytes([mark[0] ^ 1]) + mark[1:]))
            hits += 1
    assert hits


def settle(cluster):
    """Stop the cluster, with each database in one file."""
    cluster.down()
    for database in cluster.directory.glob("osd.*/records.db"):
        connection = sqlite3.connect(database)
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        connection.close()


def read(cluster, key):
    return cluster.s3().get_object(Bucket="data", Key=key)["Body"].read()


def test_reads_find_the_one_good_copy_and_scrub_mends_the_rest(stored):
    for good in range(3):
        settle(stored)
        for key in FILES:
            for osd in {0, 1, 2} - {good}:
                rot(stored, osd, key)
        stored.up()
        assert {key: read(stored, key) for key in FILES} == FILES
        found = stored.json("scrub")
        assert found["damaged"] == found["repaired"] >= 1
        eventually(lambda: "damage_found" in {problem["code"] for problem in stored.status()["problems"]})
        assert stored.json("scrub")["damaged"] == 0


def test_recovery_does_not_copy_damage(stored):
    settle(stored)
    for key in FILES:
        rot(stored, 0, key)
        rot(stored, 1, key)
    stored.up()
    stored.run("osd", "add")
    stored.run("osd", "drain", 2)
    stored.wait()
    stored.run("config", "set", "min_copies", 1)
    for osd in range(3):
        stored.run("osd", "stop", osd)
    assert {key: read(stored, key) for key in FILES} == FILES


def test_damage_on_every_copy_is_an_error_and_never_wrong_bytes(stored):
    settle(stored)
    for osd in range(3):
        rot(stored, osd, "small")
    stored.up()
    with pytest.raises(ClientError, match="damaged"):
        read(stored, "small")
    assert read(stored, "large") == FILES["large"]
    assert stored.run("scrub", check=False).returncode != 0
    stored.s3().put_object(Bucket="data", Key="small", Body=b"anew")
    assert read(stored, "small") == b"anew"
    assert "trash empty" in stored.fails("scrub")
    stored.run("trash", "empty", "data/small", "--yes")
    assert stored.json("scrub")["damaged"] == 0


def test_a_ruined_or_empty_disk_stays_down_and_is_healed_like_a_lost_one(stored):
    stored.run("config", "set", "heal_after_seconds", 1)
    for osd, reason in (0, "ruined"), (1, "is empty"):
        stored.run("osd", "add")
        stored.wait()
        stored.run("osd", "stop", osd)
        path = stored.directory / f"osd.{osd}"
        if reason == "ruined":
            for file in path.glob("records.db*"):
                file.write_bytes(os.urandom(file.stat().st_size))
        else:
            shutil.rmtree(path)
            path.mkdir()
        stored.run("osd", "start", osd, check=False)
        eventually(lambda name=f"osd.{osd}": stored.daemons()[name].state == "failed")
        assert reason in stored.daemons()[f"osd.{osd}"].reason
        stored.wait()
    assert {key: read(stored, key) for key in FILES} == FILES


def test_a_disk_restored_from_an_old_image_does_not_roll_the_others_back(stored, tmp_path):
    stored.down()
    shutil.copytree(stored.directory / "osd.0", tmp_path / "image")
    stored.up()
    s3 = stored.s3()
    # Many writes to one bucket, and then only one to each of several, which no later write confirms.
    for number in range(200):
        s3.put_object(Bucket="data", Key=f"later{number}", Body=b"later")
    for number in range(9):
        s3.create_bucket(Bucket=f"lone{number}")
        s3.put_object(Bucket=f"lone{number}", Key="key", Body=b"later")
    stored.down()
    shutil.rmtree(stored.directory / "osd.0")
    shutil.copytree(tmp_path / "image", stored.directory / "osd.0")
    stored.up()
    stored.wait()
    assert stored.s3().list_objects_v2(Bucket="data", Prefix="later")["KeyCount"] == 200
    assert [stored.s3().get_object(Bucket=f"lone{n}", Key="key")["Body"].read() for n in range(9)] == [b"later"] * 9
    assert stored.json("scrub")["damaged"] == 0
