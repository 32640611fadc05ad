import hashlib
import random
import re
import socket
import uuid

import pytest

from tests.cluster import eventually
from tests.monitors.manager.rig import bearer, token


def operations(stranger):
    paths = stranger.get("/openapi.json").json()["paths"]
    return [(method, re.sub(r"{\w+}", "1", path)) for path, methods in paths.items() for method in methods]


def test_every_route_needs_the_token(cluster, stranger):
    routes, metrics_token = operations(stranger), token(cluster, "metrics")
    assert len(routes) > 20
    for method, path in routes:
        for headers in ({}, bearer("wrong"), {"Authorization": b"Bearer \xe9"}, {"Authorization": "Bearer"}):
            assert stranger.request(method, path, headers=headers).status_code == 401, (method, path)
        allowed = stranger.request(method, path, headers=bearer(metrics_token)).status_code != 401
        assert allowed == (path == "/metrics")


def test_a_link_buys_a_session_and_nothing_else(cluster, stranger):
    code = cluster.run("dashboard").stdout.strip().partition("#sign-in=")[2]
    assert stranger.get("/api/status", headers=bearer(code)).status_code == 401
    session = stranger.post("/api/session", headers=bearer(code)).json()["token"]
    assert stranger.get("/api/status", headers=bearer(session)).status_code == 200
    assert stranger.post("/api/session", headers=bearer(session)).status_code == 401
    assert not stranger.cookies


def test_other_origins_are_granted_nothing(cluster, stranger):
    asking = {"Origin": cluster.endpoint, "Access-Control-Request-Method": "GET"}
    for answer in (stranger.options("/api/status", headers=asking), stranger.get("/", headers=asking)):
        assert not [name for name in answer.headers if name.startswith("access-control-")]
        assert "frame-ancestors 'none'" in answer.headers["content-security-policy"]
    assert stranger.get("/static/%2e%2e/tokens.py").status_code == 404


def test_openapi_describes_what_is_returned(api):
    document = api.get("/openapi.json")
    schemas = document.json()["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/(\w+)"', document.text)) <= schemas.keys()
    assert api.get("/api/status").json().keys() == schemas["Status"]["properties"].keys()
    assert not [name for name, schema in schemas.items() if schema["type"] == "array"]  # Stored records have no names.
    assert api.get("/docs").status_code == 404


def test_status_is_the_commands(cluster, api):
    ours, theirs = api.get("/api/status").json(), cluster.status()
    assert [(osd["id"], osd["pid"]) for osd in ours["osds"]] == [(osd["id"], osd["pid"]) for osd in theirs["osds"]]
    assert ours["cluster"] == theirs["cluster"]


@pytest.mark.parametrize(
    ("key", "size"), [("empty", 0), ("a/../b//é %2F+?#&.html", 100), ('x"\r\nSet-Cookie: a=b', 5), ("big", 9 << 20)]
)
def test_files_go_up_and_come_back(cluster, api, bucket, key, size):
    data, path, query = random.Random(size).randbytes(size), f"/api/buckets/{bucket}/file", {"key": key}
    assert api.put(path, params=query, content=data).json()["etag"] == hashlib.md5(data).hexdigest()
    assert cluster.s3().get_object(Bucket=bucket, Key=key)["Body"].read() == data
    assert api.put(path, params=query, content=b"other").status_code == 412
    got = api.get(path, params=query)
    assert got.content == data and "set-cookie" not in got.headers
    assert got.headers["content-disposition"].startswith("attachment;")
    assert got.headers["content-type"] == "application/octet-stream"
    assert got.headers["x-content-type-options"] == "nosniff" and "sandbox" in got.headers["content-security-policy"]
    assert api.put(path, params=query | {"overwrite": True}, content=iter([b"ot", b"her"])).json()["size"] == 5
    assert api.delete(path, params=query).status_code == 200
    assert api.get(path, params=query).status_code == 404


def test_an_upload_that_breaks_off_stores_nothing(cluster, api, bucket):
    head = f"PUT /api/buckets/{bucket}/file?key=cut HTTP/1.1\r\nHost: a\r\nContent-Length: 1000\r\n"
    head += f"Expect: 100-continue\r\nAuthorization: {api.headers['authorization']}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", cluster.port + 1)) as connection:
        connection.sendall(head.encode())
        assert b" 100 " in connection.recv(100)
        connection.sendall(b"only this")
    assert api.put(f"/api/buckets/{bucket}/file?key=whole", content=b"1").status_code == 200
    assert [file["key"] for file in api.get(f"/api/buckets/{bucket}/files").json()["files"]] == ["whole"]


def test_a_download_link_opens_one_file(api, stranger, bucket):
    for key in ("one", "two"):
        api.put(f"/api/buckets/{bucket}/file", params={"key": key}, content=key)
    url = api.post(f"/api/buckets/{bucket}/link?key=one").json()["url"]
    assert stranger.get(url).text == "one"
    assert stranger.get(url.replace("key=one", "key=two")).status_code == 403
    assert stranger.get("/api/status", headers=bearer(url.partition("ticket=")[2])).status_code == 401


def test_listing_pages_and_locating(cluster, api, bucket):
    for key in ("d/a", "d/b/x", "d/c", "e"):
        api.put(f"/api/buckets/{bucket}/file", params={"key": key}, content=b"1")
    first = api.get(f"/api/buckets/{bucket}/files?prefix=d/&limit=2").json()
    rest = api.get(f"/api/buckets/{bucket}/files", params={"prefix": "d/", "after": first["next_after"]}).json()
    assert [([file["key"] for file in page["files"]], page["folders"]) for page in (first, rest)] == [
        (["d/a"], ["d/b/"]),
        (["d/c"], []),
    ]
    shard = api.get(f"/api/buckets/{bucket}/locate?key=d/a").json()[1]
    expected = cluster.json("locate", f"{bucket}/d/a")
    assert (shard["pg"], [copy["osd"] for copy in shard["copies"]]) == (expected["pg"], expected["osds"])


def test_buckets_and_quotas(cluster, api):
    name = f"made-{uuid.uuid4().hex[:8]}"
    assert [api.post("/api/buckets", json={"name": name}).status_code for _ in range(2)] == [200, 409]
    assert api.put(f"/api/buckets/{name}/quota", json={"quota_bytes": 1000}).json()["quota_bytes"] == 1000
    assert cluster.json("quota", name)["quota_bytes"] == 1000
    assert api.put(f"/api/buckets/{name}/file?key=fits", content=bytes(600)).status_code == 200
    assert api.put(f"/api/buckets/{name}/file?key=over", content=bytes(600)).status_code == 507
    row = api.get("/api/buckets", params={"after": name[:-1]}).json()["buckets"][0]
    assert (row["name"], row["files"], row["used_bytes"]) == (name, 1, 600)
    assert api.delete(f"/api/buckets/{name}").status_code == 409
    api.delete(f"/api/buckets/{name}/file?key=fits")
    assert api.delete(f"/api/buckets/{name}").status_code == 200


def test_users(cluster, api):
    name = f"user-{uuid.uuid4().hex[:8]}"
    made = api.post("/api/users", json={"name": name}).json()
    rotated = api.post(f"/api/users/{name}/rotate").json()
    assert rotated["secret_key"] != made["secret_key"] and cluster.s3(rotated).list_buckets()["Buckets"] == []
    listed = api.get("/api/users").text
    assert name in listed and "secret" not in listed
    assert [api.delete(f"/api/users/{name}").status_code for _ in range(2)] == [200, 404]


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("POST", "/api/buckets", '{"name": "No"}', 400, "cannot name a bucket"),
        ("POST", "/api/buckets", '{"name": "abc", "quota": 1}', 400, "body.quota"),
        ("POST", "/api/buckets", "{", 400, "JSON"),
        ("POST", "/api/buckets", " " * 20_000, 413, "16384"),
        ("POST", "/api/users", '{"name": "a", "email": "\\ud800"}', 400, "email"),
        ("GET", "/api/buckets/no-such/files", None, 404, "no-such"),
        ("GET", "/api/images/usage?name=no-such", None, 404, "no-such"),
        ("PUT", "/api/buckets/no-such/quota", '{"quota_bytes": -1}', 400, "quota_bytes"),
        ("PUT", "/api/settings/colour", '{"value": 1}', 400, "no setting 'colour'"),
        ("PUT", "/api/settings/copies", '{"value": 100000000000000000000}', 400, "value"),
        ("PUT", "/api/osds/99/drained", '{"drained": true}', 404, "99"),
        ("PUT", "/api/osds/0/drained", '{"drained": true}', 400, "cannot drain"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_requests_name_the_cause(api, method, path, body, status, cause):
    answer = api.request(method, path, content=body, headers={"Content-Type": "application/json"})
    assert answer.status_code == status and cause in answer.json()["message"], answer.text


def test_a_key_that_is_not_utf8_is_refused(api, bucket):
    answer = api.put(f"/api/buckets/{bucket}/file?key=caf%E9", content=b"1")
    assert answer.status_code == 400 and "UTF-8" in answer.json()["message"]


def test_history_follows_the_load(cluster, api, bucket):
    s3 = cluster.s3()

    def busy_point():
        s3.put_object(Bucket=bucket, Key="load", Body=bytes(10_000))
        points = api.get("/api/history").json()
        return next((point for point in points if point["requests"] and point["written_bytes"]), None)

    point = eventually(busy_point, interval=0.3)
    assert 0 < point["median_seconds"] <= point["p99_seconds"]
    assert all(later["time"] > point["time"] for later in api.get(f"/api/history?after={point['time']}").json())
