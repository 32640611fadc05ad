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


def test_attributes_holes_and_any_name_come_back(cluster, fs, bucket, tmp_path):
    names = [os.fsdecode(b"caf\xe9"), "caf\uefe9", "café"]
    source = make_tree(tmp_path / "source", {f"{name}/{name}": os.fsencode(name) for name in names})
    with open(source / "sparse", "wb") as file:
        file.seek(20 << 20)
        file.write(b"middle")
        file.truncate(40 << 20)
    remote, restored = f"crush://{bucket}/backup", tmp_path / "restored"
    for name in "user.old", "user.new":
        for path in source / "sparse", source / "café":
            for old in os.listxattr(path):
                os.removexattr(path, old)
            os.setxattr(path, name, b"\0\xff")
        cluster.run("sync", source, remote)
        cluster.run("sync", remote, restored)
        for path in restored / "sparse", restored / "café":
            assert (os.listxattr(path), os.getxattr(path, name)) == ([name], b"\0\xff")
    assert describe(restored, details=True) == describe(source, details=True)
    assert (restored / "sparse").stat().st_blocks * 512 < 1 << 20
    assert cluster.json("sync", source, remote)["copied"] == 0


def test_what_is_excluded_is_left_alone_and_an_empty_source_asks(cluster, fs, bucket, tmp_path):
    source = make_tree(tmp_path / "source", dict.fromkeys(("a", "d/b.tmp", "d/cache/c", "cache", "build/x"), b""))
    fs.pipe({f"{bucket}/gone/kept.tmp": b"", f"{bucket}/gone/x": b""})
    excluded = "--exclude", "*.tmp", "--exclude", "cache/", "--exclude", "/build"
    cluster.run("sync", source, f"crush://{bucket}", "--delete", *excluded)
    (empty := tmp_path / "unmounted").mkdir()
    assert "--yes" in cluster.fails("sync", empty, f"crush://{bucket}", "--delete")
    assert fs.find(bucket) == [f"{bucket}/{key}" for key in ("a", "cache", "gone/kept.tmp")]
    cluster.run("sync", empty, f"crush://{bucket}", "--delete", "--yes")
    assert fs.find(bucket) == []


def test_between_two_remote_folders(cluster, fs, bucket, source, tmp_path):
    one, two = f"crush://{bucket}/one", f"crush://{bucket}/two"
    cluster.run("sync", source, one)
    assert cluster.json("sync", one, two)["copied"] == 8
    cluster.run("sync", two, tmp_path / "restored")
    assert describe(tmp_path / "restored", details=True) == describe(source, details=True)
    with fs.open(f"{one}/d/large", "ab") as file:
        file.write(b"its ETag is no MD5 now")
    fs.pipe(f"{two}/d/é.txt", b"two")
    fs.rm(f"{one}/run.sh")
    counts = [cluster.json("sync", one, two, "--delete") for _ in range(2)]
    assert [(count["copied"], count["deleted"]) for count in counts] == [(2, 1), (0, 0)]
    assert fs.cat(f"{two}/d/é.txt") == b"one"
    assert "overlap" in cluster.fails("sync", one, f"crush://{bucket}", "--delete")
