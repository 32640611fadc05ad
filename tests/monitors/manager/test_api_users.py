"""A user's key opens what it opens over S3, and nothing else."""

import re

import pytest

from tests.cluster import eventually
from tests.monitors.manager.rig import keys, new_user, ok, put, signed_in

SECRET = "salaries"
# Enough for each route to get as far as judging the caller.
QUERY = dict.fromkeys(("key", "path", "name"), SECRET) | {"prefix": "d/", "began": 1, "time": 1, "version": "null"}
BODIES = {
    "rename": {"source": SECRET, "target": "x"},
    "versioning": {"versioning": "enabled"},
    "shares": {"name": "admin"},
    "snapshots": {"name": "other"},
    "keep": {"seconds": 0},
}


@pytest.fixture(scope="module")
def ann(api):
    user = new_user(api)
    with signed_in(api, user) as http:
        http.user = user
        yield http


def test_a_wrong_key_buys_nothing(stranger, ann):
    access, secret = ann.user["access_key"], ann.user["secret_key"]
    for auth in ((access, "wrong"), (access, ""), ("", ""), ("é", secret)):
        assert stranger.post("/api/session", auth=auth).status_code == 401
    assert stranger.get("/api/buckets", auth=(access, secret)).status_code == 401
    as_admin = ann.headers["authorization"].replace(f"{access}~", "")
    assert stranger.get("/api/buckets", headers={"Authorization": as_admin}).status_code == 401


def test_no_route_gives_a_user_the_cluster_or_anothers_bucket(api, ann, bucket):
    ok(put(api, bucket, SECRET, b"old"))
    ok(put(api, bucket, SECRET, b"new"))
    ok(put(api, bucket, "d/file"))
    ok(api.post(f"/api/buckets/{bucket}/snapshots", json={"name": "1"}))
    opened = set()
    for path, methods in api.get("/openapi.json").json()["paths"].items():
        for method in methods:
            for name in (bucket, f"{bucket}@1"):
                url = re.sub(r"{\w+}", "1", path.replace("{bucket}", name))
                answer = ann.request(method, url, params=QUERY, json=BODIES.get(path.rpartition("/")[2], {}))
                assert answer.status_code in (200, 400, 401, 403, 404), (method, path, answer.text)
                if answer.status_code == 200 and answer.json() != []:
                    opened.add((method, path))
                    assert bucket not in answer.text
    assert opened == {("get", "/api/buckets")}
    assert api.get(f"/api/buckets/{bucket}/file?key={SECRET}").text == "new"


def test_a_share_opens_one_folder(api, ann, bucket):
    at, group = f"/api/buckets/{bucket}", f"group-{bucket}"
    for key in ("lab/notes", "private/notes"):
        ok(put(api, bucket, key))
    ok(api.post(f"/api/groups/{group}", json={"users": [ann.user["name"]]}))
    ok(api.put(f"{at}/shares", json={"name": group, "prefix": "lab"}))
    assert f"{bucket}/lab/" in [row["path"] for row in ok(api.get("/api/shares")) if row["name"] == group]
    assert bucket in [row["name"] for row in ok(ann.get("/api/buckets"))["buckets"]]
    assert (keys(ann, bucket), keys(ann, bucket, prefix="lab/")) == (["lab/"], ["lab/notes"])
    assert not any(ok(ann.get(f"{at}?prefix=lab/"))["may"].values())
    assert [put(ann, bucket, "lab/new").status_code, ann.get(f"{at}/file?key=private/notes").status_code] == [403] * 2
    ok(api.put(f"{at}/shares", json={"name": group, "prefix": "lab", "write": True}))
    assert ok(ann.get(f"{at}?prefix=lab/"))["may"]["write"] and not ok(ann.get(at))["may"]["write"]
    ok(put(ann, bucket, "lab/new", bytes(3 << 20)))
    link = ok(ann.post(f"{at}/link?key=lab/new"))["url"]
    assert ann.get(link).content == bytes(3 << 20)
    ok(api.delete(f"/api/groups/{group}"))
    assert ann.get(link).status_code == 403


def test_a_session_has_its_keys_limits_and_ends_with_it(api, ann):
    bucket = ok(ann.post("/api/buckets", json={"name": f"of-{ann.user['name']}"}))["name"]
    ok(put(ann, bucket, "a"))
    key = ok(api.post("/api/keys", json={"user": ann.user["name"], "read_only": True, "expires_seconds": 600}))
    assert key["secret_key"] not in api.get("/api/keys").text
    with signed_in(api, key) as reader:
        assert keys(reader, bucket) == ["a"] and put(reader, bucket, "b").status_code == 403
        assert reader.delete(f"/api/buckets/{bucket}?with_files=true").status_code == 403
        ok(api.delete(f"/api/keys/{key['access_key']}"))
        eventually(lambda: reader.get("/api/buckets").status_code == 401)
    with signed_in(api, new_user(api, no_buckets=True)) as guest:
        assert guest.post("/api/buckets", json={"name": "not-for-guests"}).status_code == 403
