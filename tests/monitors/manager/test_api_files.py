"""Folders, the trash, snapshots and versions through the admin API."""

import httpx
import pytest

from tests.monitors.manager.rig import keys, ok, put


@pytest.fixture
def at(bucket):
    return f"/api/buckets/{bucket}"


def test_folders_are_made_renamed_and_searched(api, bucket, at):
    ok(api.put(f"{at}/folder?prefix=a/"))
    assert api.put(f"{at}/folder?prefix=a/").status_code == 409
    for key in ("a/Cafe\u0301 1", "a/café 2", "a/tea", "b"):
        ok(put(api, bucket, key))
    ok(api.post(f"{at}/rename", json={"source": "a/", "target": "c/"}))
    assert keys(api, bucket) == ["c/", "b"]
    assert keys(api, bucket, prefix="c/", find="CAFÉ") == ["c/Cafe\u0301 1", "c/café 2"]
    for target, status in (("c/tea", 409), ("c", 409), ("c/tea/x", 400)):
        assert api.post(f"{at}/rename", json={"source": "b", "target": target}).status_code == status
    ok(api.post(f"{at}/rename", json={"source": "b", "target": "long" * 1000}))


@pytest.mark.parametrize("versioning", [None, "enabled", "suspended"])
def test_a_delete_is_undone(api, bucket, at, versioning):
    if versioning:
        ok(api.put(f"{at}/versioning", json={"versioning": versioning}))
    for key in ("d/one", "d/e/two", "f"):
        ok(put(api, bucket, key, b"old"))
        ok(put(api, bucket, key, key.encode()))
    folder, file = ok(api.delete(f"{at}/folder?prefix=d/")), ok(api.delete(f"{at}/file?key=f"))
    assert (folder["keys"], keys(api, bucket)) == (2, [])
    assert ok(api.post(f"{at}/undelete", params={"path": "d/", "began": folder["began"]}))["files"] == 2
    assert ok(api.post(f"{at}/undelete", params={"path": "f", "began": file["began"]}))["files"] == 1
    for key in ("d/one", "d/e/two", "f"):
        assert api.get(f"{at}/file", params={"key": key}).text == key


def test_the_trash(api, bucket, at):
    ok(put(api, bucket, "a", b"first"))
    ok(put(api, bucket, "a", b"second"))
    (row,) = ok(api.get(f"{at}/trash"))["rows"]
    assert (row["key"], row["size"], row["replaced"], row["via"]) == ("a", 5, True, "dashboard")
    assert ok(api.post(f"{at}/trash/restore", json={"path": "a"}))["in_the_way"] == ["a"]
    ok(api.post(f"{at}/trash/restore", json={"path": "a", "id": row["id"], "to": "b"}))
    assert api.get(f"{at}/file?key=b").text == "first"
    ok(api.delete(at, params={"with_files": True}))
    assert bucket in [row["name"] for row in ok(api.get("/api/removed-buckets"))]
    ok(api.post(f"{at}/trash/restore", json={}))
    assert api.get(f"{at}/file?key=a").text == "second"
    ok(api.delete(f"{at}/file?key=a"))
    assert ok(api.delete(f"{at}/trash?path=a"))["files"]
    ok(api.put(f"{at}/trash/keep", json={"seconds": 0}))
    assert (ok(api.get(at))["trash_seconds"], ok(api.get(f"{at}/trash?path=a"))["total"]) == (0, 0)


def test_snapshots(api, bucket, at):
    ok(put(api, bucket, "a", b"then"))
    ok(api.post(f"{at}/snapshots", json={"name": "monday"}))
    ok(put(api, bucket, "a", b"and now"))
    ok(put(api, bucket, "b"))
    assert api.get(f"{at}@monday/file?key=a").text == "then"
    changes = ok(api.get(f"{at}/snapshots/monday/diff"))["changes"]
    assert [(row["key"], row["change"]) for row in changes] == [("a", "changed"), ("b", "added")]
    assert api.delete(at, params={"with_files": True}).status_code == 409 and keys(api, bucket) == ["a", "b"]
    ok(api.post(f"{at}/snapshots/monday/restore?path="))
    assert (keys(api, bucket), api.get(f"{at}/file?key=a").text) == (["a"], "then")
    ok(api.delete(f"{at}/snapshots/monday"))
    assert ok(api.get(f"{at}/snapshots")) == []
    ok(api.put(f"{at}/schedule", json={"weekly": 2}))
    assert ok(api.get(at))["schedule"] == {"hourly": 0, "daily": 0, "weekly": 2}


def test_old_versions_count_until_they_are_deleted(api, bucket, at):
    ok(api.put(f"{at}/versioning", json={"versioning": "enabled"}))
    ok(api.put(f"{at}/quota", json={"quota_bytes": 8192}))
    for data in (b"1" * 2048, b"2" * 2048):
        ok(put(api, bucket, "a", data))
    old = ok(api.get(f"{at}/versions"))["versions"][1]
    ok(api.post(f"{at}/versions/restore", params={"key": "a", "version": old["version"]}))
    assert api.get(f"{at}/file?key=a").content == b"1" * 2048
    ok(api.delete(f"{at}/file?key=a"))
    message = put(api, bucket, "b", bytes(4096)).json()["message"]
    assert "holds 6.0 KiB" in message and "quota of 8.0 KiB" in message and "Old versions" in message
    ok(api.delete(f"{at}/file?key=a&all_versions=true"))
    ok(put(api, bucket, "b", bytes(4096)))


def test_a_link_to_share_needs_no_key(api, bucket, at):
    ok(put(api, bucket, "é +/?.txt", b"hello"))
    link = ok(api.post(f"{at}/presign", params={"key": "é +/?.txt", "expires_seconds": 60}))
    assert httpx.get(link["url"], trust_env=False).text == "hello"
    assert api.post(f"{at}/presign?key=typo").status_code == 404
    assert [place["exists"] for place in ok(api.get(f"{at}/locate?key=typo"))] == [False, False]
