import os
import signal
from contextlib import suppress

import pytest
from botocore.exceptions import ClientError

from benchmarks.checked_load import CheckedLoad
from tests.cluster import eventually, is_alive

NO_SYNC = "import os\nos.fsync = os.fdatasync = lambda descriptor: None\n"


def fullness(cluster):
    return {osd["fullness"] for osd in cluster.status()["osds"]}


def cut_power_under_load(cluster, disk):
    with CheckedLoad(cluster.aws, "load", large_share=0.1) as load:
        load.advance(60)
        assert load.faults == []
        pids = cluster.pids()
        disk.cut_power()
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, pids)))
    disk.remount()
    return load


def test_every_acknowledged_write_survives_a_power_cut(new_disk, new_cluster):
    disk = new_disk(1024)
    cluster = new_cluster(directory=disk.path / "cluster")
    load = cut_power_under_load(cluster, disk)
    cluster.up()
    assert load.read_everything() == []
    cluster.wait()
    assert cluster.json("scrub")["damaged"] == 0


def test_the_same_power_cut_loses_writes_when_nothing_is_synced(new_disk, new_cluster, tmp_path, monkeypatch):
    disk = new_disk(1024)
    cluster = new_cluster(directory=disk.path / "cluster")
    cluster.run("mkdir", "load")
    cluster.down()
    (tmp_path / "sitecustomize.py").write_text(NO_SYNC)
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path))
        cluster.up()
    os.sync()
    load = cut_power_under_load(cluster, disk)
    # The loss shows as wrong reads or, if a map was lost too, as a cluster that cannot start.
    started = cluster.run("up", "--detach", check=False)
    assert "Input/output" not in started.stderr
    assert started.returncode or load.read_everything()


def test_a_full_disk_refuses_writes_serves_the_rest_and_gets_its_space_back(new_disk, new_cluster):
    disks = [new_disk(200) for _ in range(3)]
    cluster = new_cluster(*(word for disk in disks for word in ("--data", disk.path)))
    cluster.run("config", "set", "garbage_delay_seconds", 1)
    s3, bucket, pids = cluster.s3(), cluster.new_bucket(), cluster.pids()
    keys = []
    with pytest.raises(ClientError, match="is full"):
        for number in range(5000):
            s3.put_object(Bucket=bucket, Key=str(number), Body=bytes(2_000_000 if number % 10 == 0 else 60_000))
            keys.append(str(number))
    eventually(lambda: fullness(cluster) == {"full"})
    assert s3.get_object(Bucket=bucket, Key="0")["Body"].read() == bytes(2_000_000)
    for key in keys:
        s3.delete_object(Bucket=bucket, Key=key)
    eventually(lambda: all(os.statvfs(disk.path).f_bavail * 4096 > 130 << 20 for disk in disks))
    eventually(lambda: fullness(cluster) == {"ok"})
    s3.put_object(Bucket=bucket, Key="again", Body=bytes(2_000_000))
    assert cluster.pids() == pids


def test_deletes_work_after_another_program_takes_the_last_byte(new_disk, new_cluster):
    disk = new_disk(400)
    cluster = new_cluster("--data", disk.path / "osd")
    s3, bucket = cluster.s3(), cluster.new_bucket()
    for number in range(50):
        s3.put_object(Bucket=bucket, Key=str(number), Body=bytes(50_000))
    with pytest.raises(OSError, match="No space"), (disk.path / "other").open("wb", buffering=0) as other:
        while True:
            other.write(bytes(1 << 20))
    assert s3.get_object(Bucket=bucket, Key="0")["Body"].read() == bytes(50_000)
    for number in range(50):
        s3.delete_object(Bucket=bucket, Key=str(number))
    assert s3.list_objects_v2(Bucket=bucket)["KeyCount"] == 0
