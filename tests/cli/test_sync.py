import os
import random
import shutil

import pytest

from tests.trees import describe, make_tree


@pytest.fixture
def source(tmp_path):
    files = {
        "run.sh": b"#!/bin/sh\n",
        "d/é.txt": b"one",
        "d/large": random.Random(2).randbytes(5 << 20),
        "hollow/": None,
    }
    root = make_tree(tmp_path / "source", files | {"sealed/f": b"f", "turns/x": b"x", "turned": b"file"})
    (root / "run.sh").chmod(0o750)
    (root / "link").symlink_to("d/é.txt")
    (root / "dangling").symlink_to("/no/such/place")
    os.utime(root / "d/é.txt", ns=(1, 1_234_567_890_123_456_789))
    (root / "sealed").chmod(0o555)
    return root


def test_a_backup_and_a_restore_keep_everything_and_copy_only_changes(cluster, bucket, source, tmp_path):
    remote, restored = f"crush://{bucket}/backup", tmp_path / "restored"

    def both_ways(*options):
        counts = [cluster.json("sync", *pair, *options) for pair in ((source, remote), (remote, restored))]
        assert describe(restored, details=True) == describe(source, details=True)
        return counts

    assert [count["copied"] for count in both_ways()] == [8, 8]
    assert both_ways() == [{"copied": 0, "bytes": 0, "retouched": 0, "deleted": 0}] * 2

    (source / "d/é.txt").write_bytes(b"two")
    (source / "run.sh").chmod(0o700)
    (source / "link").unlink()
    shutil.rmtree(source / "turns")
    (source / "turned").unlink()
    make_tree(source, {"turns": b"now a file", "turned/y": b"y"})
    assert [(count["copied"], count["bytes"]) for count in both_ways("--delete")] == [(3, 14), (3, 14)]


def test_nothing_is_deleted_unless_asked_or_when_the_source_is_missing(cluster, bucket, source, tmp_path):
    remote, before = f"crush://{bucket}/backup", describe(source)
    cluster.s3().put_object(Bucket=bucket, Key="backup/extra", Body=b"extra")
    cluster.s3().put_object(Bucket=bucket, Key="backup-neighbour", Body=b"neighbour")
    cluster.run("sync", source, remote)
    assert cluster.run("sync", source, remote, "--delete", "--dry-run").stdout == "delete extra\n"
    assert "No such file" in cluster.fails("sync", tmp_path / "typo", remote, "--delete")
    assert "there is no folder" in cluster.fails("sync", f"crush://{bucket}/typo", source, "--delete")
    assert "one path must be local" in cluster.fails("sync", source, f"{bucket}/backup")
    assert cluster.run("cat", f"{bucket}/backup/extra").stdout == "extra"
    assert cluster.json("sync", source, remote, "--delete")["deleted"] == 1
    assert cluster.run("cat", f"{bucket}/backup-neighbour").stdout == "neighbour"
    assert describe(source) == before


def test_files_that_came_through_s3_are_fetched_once(cluster, bucket, tmp_path):
    cluster.s3().put_object(Bucket=bucket, Key="a/b/c", Body=b"abc")
    remote, target = f"crush://{bucket}", tmp_path / "target"
    assert [cluster.json("sync", remote, target)["copied"] for _ in range(2)] == [1, 0]
    times = (target / "a/b/c").stat()
    (target / "a/b/c").write_bytes(b"rot")
    os.utime(target / "a/b/c", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert cluster.json("sync", remote, target, "--checksum")["copied"] == 1
    assert (target / "a/b/c").read_bytes() == b"abc"


def test_a_restore_that_fails_leaves_private_folders_private(cluster, bucket, tmp_path):
    source, remote = make_tree(tmp_path / "source", {"private/diary": b"dear"}), f"crush://{bucket}/backup"
    (source / "private").chmod(0o700)
    cluster.run("sync", source, remote)
    cluster.s3().put_object(Bucket=bucket, Key="backup/../escape", Body=b"")
    assert "escape" in cluster.fails("sync", remote, tmp_path / "restored")
    assert (tmp_path / "restored/private").stat().st_mode & 0o777 == 0o700
    assert not (tmp_path / "escape").exists()
