"""The trash, snapshots and versions, through the commands and through every front end that reads them."""

from datetime import datetime

import httpx
import pytest
from botocore.exceptions import ClientError


def test_a_removed_bucket_and_a_wrong_sync_are_undone(cluster, bucket, fs, tmp_path):
    files = {f"{bucket}/a/é 1": b"one", f"{bucket}/a/b/2": bytes(5 << 20)}
    fs.pipe(files)
    (tmp_path / "other").write_bytes(b"")
    cluster.run("sync", tmp_path, f"crush://{bucket}/a", "--delete")
    assert sorted((row["key"], row["size"], row["user"]) for row in cluster.json("trash", "list", f"{bucket}/a")) == [
        *(("a/b/2", 5 << 20, "admin"), ("a/é 1", 3, "admin"))
    ]
    assert "nothing like that" in cluster.fails("trash", "restore", f"{bucket}/missing")
    cluster.run("trash", "restore", f"{bucket}/a", "--since", "10m")
    fs.pipe(f"{bucket}/a/é 1", b"newer")
    assert "-f" in cluster.fails("trash", "restore", f"{bucket}/a/é 1")
    cluster.run("trash", "restore", f"{bucket}/a/é 1", "-f")
    cluster.run("rm", "-r", bucket)
    cluster.run("trash", "restore", bucket)
    assert fs.cat(list(files)) == files
    fs.rm(f"{bucket}/a/other")
    assert "--yes" in cluster.fails("trash", "empty", bucket)
    cluster.run("trash", "empty", bucket, "--yes")
    cluster.run("trash", "keep", bucket, "0")
    fs.rm(f"{bucket}/a/b/2")
    assert cluster.json("trash", "list", bucket) == []


def test_a_snapshot_reads_through_every_front_end(cluster, bucket, fs):
    s3, then = cluster.s3(), f"{bucket}@monday"
    fs.pipe({f"{bucket}/in/words": b"old old\n", f"{bucket}/gone": b"1"})
    cluster.run("snapshot", "create", then)
    assert "already exists" in cluster.fails("snapshot", "create", then)
    fs.pipe({f"{bucket}/in/words": b"new\n", f"{bucket}/added": b""})
    fs.rm(f"{bucket}/gone")
    assert cluster.run("cat", f"{then}/in/words").stdout == "old old\n"
    assert fs.find(then) == [f"{then}/gone", f"{then}/in/words"] and fs.cat(f"{then}/gone") == b"1"
    assert [row["Key"] for row in s3.list_objects_v2(Bucket=f"{bucket}_monday")["Contents"]] == ["gone", "in/words"]
    s3.copy_object(Bucket=bucket, Key="copy", CopySource=f"{bucket}_monday/gone")
    cluster.run(
        "mapreduce", "--input", f"{then}/in", "--output", f"{bucket}/out", "--mapper", "cat", "--reducer", "cat"
    )
    assert fs.cat(f"{bucket}/out/part-00000").strip() == b"old old"
    web, key = (
        f"{cluster.folder.config().webhdfs_url}/webhdfs/v1/{bucket}_monday",
        (cluster.access_key, cluster.secret_key),
    )
    with httpx.Client(auth=key, trust_env=False, follow_redirects=True) as http:
        assert http.get(f"{web}/gone?op=OPEN").content == b"1"
        assert "AccessControlException" in http.delete(f"{web}/gone?op=DELETE").text

    assert "snapshot" in cluster.fails("rm", f"{then}/gone")
    with pytest.raises(OSError, match="nobody can change"):
        fs.pipe(f"{then}/new", b"")
    for refused, code in (
        (lambda: s3.put_object(Bucket=f"{bucket}_monday", Key="new"), "AccessDenied"),
        (lambda: s3.delete_object(Bucket=f"{bucket}_monday", Key="gone"), "AccessDenied"),
        (lambda: s3.delete_bucket(Bucket=f"{bucket}_monday"), "AccessDenied"),
        (lambda: s3.put_bucket_tagging(Bucket=f"{bucket}_monday", Tagging={"TagSet": []}), "AccessDenied"),
        (lambda: s3.get_object(Bucket=f"{bucket}_tuesday", Key="gone"), "NoSuchBucket"),
    ):
        with pytest.raises(ClientError, match=code):
            refused()
    assert httpx.get(f"{cluster.endpoint}/{bucket}_monday/gone", trust_env=False).status_code == 403

    changes = {row["key"]: row["change"] for row in cluster.json("snapshot", "diff", then)}
    assert changes.items() >= {"added": "added", "gone": "removed", "in/words": "changed"}.items()
    cluster.run("snapshot", "restore", then, "--yes")
    assert fs.cat(f"{bucket}/*/words") == {f"{bucket}/in/words": b"old old\n"} and not fs.exists(f"{bucket}/added")
    assert "snapshots" in cluster.fails("rm", "-r", bucket) and fs.exists(f"{bucket}/gone")
    cluster.run("snapshot", "remove", then, "--yes")
    assert not fs.exists(then) and "does not exist" in cluster.fails("ls", then)


def test_a_snapshot_shows_nothing_that_the_live_rules_hide(cluster, bucket):
    s3, url = cluster.s3(), f"{cluster.endpoint}/{bucket}_then"
    for key in "stays", "hidden", "deleted":
        s3.put_object(Bucket=bucket, Key=key, Body=b"1", ACL="public-read")
    s3.put_object(Bucket=bucket, Key="opened", Body=b"private then")
    cluster.run("snapshot", "create", f"{bucket}@then")
    s3.put_object_acl(Bucket=bucket, Key="hidden", ACL="private")
    s3.delete_object(Bucket=bucket, Key="deleted")
    s3.put_object(Bucket=bucket, Key="opened", Body=b"public now", ACL="public-read")
    statuses = [
        httpx.get(f"{url}/{key}", trust_env=False).status_code for key in ("stays", "hidden", "deleted", "opened")
    ]
    assert statuses == [200, 403, 403, 403]


def test_versions_without_s3_tools(cluster, bucket, fs, tmp_path):
    cluster.run("versioning", bucket, "enabled")
    fs.pipe(f"{bucket}/d/f", b"first")
    fs.pipe(f"{bucket}/d/f", b"second")
    newest, oldest = cluster.json("ls", "--versions", f"{bucket}/d/f")
    cluster.run("get", "--version", oldest["version"], f"{bucket}/d/f", tmp_path / "old")
    assert (tmp_path / "old").read_bytes() == b"first" and newest["size"] == 6
    then = datetime.now().isoformat()
    fs.pipe({f"{bucket}/d/f": b"third", f"{bucket}/d/later": b""})
    cluster.run("restore", f"{bucket}/d", "--at", then)
    assert fs.cat(f"{bucket}/d/*") == {f"{bucket}/d/f": b"second"}
