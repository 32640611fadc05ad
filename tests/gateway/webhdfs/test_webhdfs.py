import asyncio
import json
import random
import time
import uuid
from contextlib import closing
from hashlib import md5
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import quote

import httpx
import pytest

from crushstore import folder
from crushstore.namespace.api import Namespace
from gateway.webhdfs.tokens import token_for
from tests.cluster import eventually

LARGE = random.Random(1).randbytes((9 << 20) + 1)


class WebHdfs:
    def __init__(self, cluster, bucket, **options):
        self.http = httpx.Client(base_url=cluster.folder.config().webhdfs_url, trust_env=False, timeout=60, **options)
        self.bucket = bucket

    def __call__(self, method, op, key, content=None, **parameters):
        url = f"/webhdfs/v1/{self.bucket}/{quote(key)}"
        return self.http.request(method, url, params={"op": op, **parameters}, content=content, follow_redirects=True)

    def rename(self, source, target, **parameters):
        return self("PUT", "RENAME", source, destination=f"/{self.bucket}/{target}", **parameters)


def thrown(response):
    return response.json()["RemoteException"]["exception"]


@pytest.fixture
def admin(cluster, bucket):
    return WebHdfs(cluster, bucket, auth=(cluster.access_key, cluster.secret_key))


@pytest.fixture(scope="module")
def user(cluster):
    return cluster.json("user", "add", f"spark-{uuid.uuid4().hex[:8]}")


@pytest.fixture
def guest(cluster, bucket, user):
    return WebHdfs(cluster, bucket, auth=(user["access_key"], user["secret_key"]))


@pytest.fixture
def set_policy(cluster, bucket, user):
    def set_policy(*rules):
        principal = {"AWS": f"arn:aws:iam::{user['name']}:root"}
        statements = [
            {"Effect": effect, "Principal": principal, "Action": action, "Resource": f"arn:aws:s3:::{bucket}{keys}"}
            | ({"Condition": condition[0]} if condition else {})
            for effect, action, keys, *condition in rules
        ]
        cluster.s3().put_bucket_policy(Bucket=bucket, Policy=json.dumps({"Statement": statements}))

    return set_policy


def test_files_go_in_and_come_out(admin, fs, bucket):
    key = "a b/é+%20=1"
    assert admin("PUT", "CREATE", key, LARGE).status_code == 201
    assert fs.cat_file(f"{bucket}/{key}") == admin("GET", "OPEN", key).content == LARGE
    assert admin("GET", "OPEN", key, offset=5, length=3).content == LARGE[5:8]
    assert admin("GET", "OPEN", key, offset=len(LARGE)).content == b""
    assert thrown(admin("GET", "OPEN", key, offset=len(LARGE) + 1)) == "EOFException"
    assert thrown(admin("PUT", "CREATE", key, b"x")) == "FileAlreadyExistsException"
    assert thrown(admin("PUT", "CREATE", key, b"x", data="true")) == "FileAlreadyExistsException"
    assert thrown(admin("PUT", "CREATE", "a b", b"x", overwrite="true")) == "FileAlreadyExistsException"
    status = admin("GET", "GETFILESTATUS", key)
    assert "content-type" not in status.headers
    assert admin("GET", "GETFILELINKSTATUS", key).json() == status.json()
    assert status.json()["FileStatus"]["length"] == len(LARGE)
    blocks = admin("GET", "GETFILEBLOCKLOCATIONS", key).json()["BlockLocations"]["BlockLocation"]
    assert [(block["length"], block["hosts"]) for block in blocks] == [(len(LARGE), [fs._folder.config().host])]


def test_an_upload_that_breaks_off_stores_nothing(cluster, admin, fs, bucket):
    def pieces():
        yield LARGE
        raise KeyError

    fs.pipe(f"{bucket}/x", b"old")
    with pytest.raises(KeyError):
        admin("PUT", "CREATE", "x", pieces(), data="true", overwrite="true")
    assert admin("GET", "OPEN", "x").content == b"old"


def test_an_append_is_whole_or_absent_and_has_the_file_to_itself(admin, fs, bucket):
    def pieces():
        # More than the sockets hold, so the gateway has let the append begin.
        yield from [LARGE] * 3
        assert thrown(admin("POST", "APPEND", "x", b"rival")) == "AlreadyBeingCreatedException"
        raise KeyError

    assert thrown(admin("POST", "APPEND", "x", b"a")) == "FileNotFoundException"
    fs.pipe(f"{bucket}/x", b"a")
    for data in b"b", b"", LARGE, b"c":
        assert admin("POST", "APPEND", "x", data).status_code == 200
    with pytest.raises(KeyError):
        admin("POST", "APPEND", "x", pieces(), data="true")
    eventually(lambda: admin("POST", "APPEND", "x", b"d").status_code == 200)
    assert fs.cat_file(f"{bucket}/x") == b"ab" + LARGE + b"cd"


def test_an_append_past_the_quota_is_refused_before_its_end(cluster, admin, fs, bucket):
    fs.pipe(f"{bucket}/x", b"a")
    cluster.run("quota", bucket, "6M")
    request = admin.http.build_request("POST", f"/webhdfs/v1/{bucket}/x?op=APPEND&data=true")
    headers = dict(next(admin.http.auth.auth_flow(request)).headers) | {"content-length": str(1 << 30)}
    with closing(HTTPConnection(request.url.host, request.url.port, timeout=20)) as connection:
        connection.request("POST", request.url.raw_path.decode(), LARGE, headers)
        assert b"DSQuotaExceededException" in connection.getresponse().read()
    assert admin("POST", "APPEND", "x", LARGE[: 5 << 20]).status_code == 200
    assert fs.cat_file(f"{bucket}/x") == b"a" + LARGE[: 5 << 20]


def test_an_append_does_not_reach_another_name_of_the_file(cluster, admin, fs, bucket):
    async def link():
        async with Namespace(await folder.connect(cluster.directory)) as namespace:
            await (await namespace.bucket(bucket)).link("x", "y")

    fs.pipe(f"{bucket}/x", b"a")
    asyncio.run(link())
    assert thrown(admin("POST", "APPEND", "y", b"b")) == "UnsupportedOperationException"


def test_folders_and_renames_follow_hdfs(admin, fs, bucket):
    fs.pipe({f"{bucket}/{key}": key.encode() for key in ("d/1", "d/sub/2", "file")})
    assert admin("PUT", "MKDIRS", "empty").json() == {"boolean": True}
    listed = admin("GET", "LISTSTATUS", "").json()["FileStatuses"]["FileStatus"]
    assert [(each["pathSuffix"], each["type"][0]) for each in listed] == [("d", "D"), ("empty", "D"), ("file", "F")]
    assert admin("GET", "LISTSTATUS", "empty").json()["FileStatuses"]["FileStatus"] == []
    summary = admin("GET", "GETCONTENTSUMMARY", "d").json()["ContentSummary"]
    assert (summary["directoryCount"], summary["fileCount"], summary["length"]) == (2, 2, 10)
    for source, target in ("nothing", "new"), ("d/1", "file"), ("d", "file"), ("d/1", "d"):
        assert admin.rename(source, target).json() == {"boolean": target == "d"}
    assert admin.rename("d", "empty").json() == {"boolean": True}
    assert thrown(admin.rename("empty/d/1", "file", renameoptions="NONE")) == "FileAlreadyExistsException"
    assert admin.rename("empty/d/1", "file", renameoptions="OVERWRITE").status_code == 200
    assert fs.cat(fs.find(bucket)) == {f"{bucket}/empty/d/sub/2": b"d/sub/2", f"{bucket}/file": b"d/1"}
    assert thrown(admin("DELETE", "DELETE", "empty")) == "PathIsNotEmptyDirectoryException"
    assert thrown(admin("DELETE", "DELETE", "", recursive="true")) == "AccessControlException"
    assert [admin("DELETE", "DELETE", "empty", recursive="true").json()["boolean"] for _ in range(2)] == [True, False]
    assert thrown(admin("GET", "GETFILESTATUS", "empty")) == "FileNotFoundException"


def test_nothing_is_made_beneath_a_file(admin, fs, bucket):
    fs.pipe({f"{bucket}/file": b"", f"{bucket}/other": b""})
    for refused in (
        admin("PUT", "CREATE", "file/a/b", b"x"),
        admin("PUT", "MKDIRS", "file/a"),
        admin.rename("other", "file/a", renameoptions="NONE"),
    ):
        assert thrown(refused) == "ParentNotDirectoryException"
    assert admin.rename("other", "file/a").json() == {"boolean": False}


def test_a_folder_outlasts_its_last_name_and_has_the_time_of_its_last_change(admin, fs, bucket):
    def time_of(name):
        status = admin("GET", "GETFILESTATUS", name).json()["FileStatus"]
        assert status | {"pathSuffix": name} in admin("GET", "LISTSTATUS", "").json()["FileStatuses"]["FileStatus"]
        return status["modificationTime"]

    for name, change in (
        ("a", lambda: fs.pipe({f"{bucket}/{key}": b"" for key in ("a/x", "b/x", "c/sub/x")})),
        ("a", lambda: admin("DELETE", "DELETE", "a/x")),
        ("a", lambda: admin.rename("b/x", "a/y")),
        ("b", lambda: admin("PUT", "CREATE", "b/z", b"")),
        ("c", lambda: admin("DELETE", "DELETE", "c/sub", recursive="true")),
    ):
        before_ms = time.time_ns() // 10**6
        change()
        assert before_ms <= time_of(name) <= time.time() * 1000
    admin.rename("b/z", "z")
    assert fs.isdir(f"{bucket}/b")


def test_checksums_and_defaults_are_those_of_hdfs(admin, fs, bucket):
    # 0xE3069283 is the check value of CRC32C.
    nine = md5(md5(bytes.fromhex("e3069283")).digest() + bytes(16)).hexdigest()
    for data, algorithm, value in (
        (b"", "MD5-of-0MD5-of-0CRC32", "00" * 12 + "70bc8f4b72a86921468bf8e8441dce51"),
        (b"123456789", "MD5-of-0MD5-of-512CRC32C", "00000200" + "00" * 8 + nine),
    ):
        fs.pipe(f"{bucket}/x", data)
        expected = {"algorithm": algorithm, "bytes": value, "length": 28}
        assert admin("GET", "GETFILECHECKSUM", "x").json() == {"FileChecksum": expected}
    assert admin.http.get("/webhdfs/v1/?op=GETSERVERDEFAULTS").json()["FsServerDefaults"]["replication"] == 3


def test_what_is_malformed_or_not_there_is_refused(admin, fs, bucket):
    fs.pipe(f"{bucket}/x", b"x")
    for method, op in ("POST", "TRUNCATE"), ("PUT", "SETPERMISSION"), ("GET", "DELETE"), ("GET", ""):
        assert thrown(admin(method, op, "x")) == "UnsupportedOperationException"
    assert thrown(admin("PUT", "RENAME", "x", destination="/other/x")) == "UnsupportedOperationException"
    for response in (
        admin("GET", "OPEN", "x", offset="-1"),
        admin("PUT", "CREATE", "x", overwrite="maybe"),
        admin.rename("x", "../y"),
        admin.http.get(f"/webhdfs/v1/{bucket}/%ff?op=OPEN"),
        admin.http.get(f"/webhdfs/v1/{bucket}/%00?op=OPEN"),
    ):
        assert thrown(response) == "IllegalArgumentException"


def test_only_a_right_key_or_a_live_token_is_accepted(cluster, fs, bucket):
    fs.pipe(f"{bucket}/x", b"secret")
    keys = SimpleNamespace(access_key=cluster.access_key, secret_key=cluster.secret_key)
    form = {"grant_type": "client_credentials", "client_id": keys.access_key, "client_secret": keys.secret_key}
    nobody = WebHdfs(cluster, bucket)
    token = nobody.http.post("/oauth2/token", data=form).json()["access_token"]
    assert nobody.http.post("/oauth2/token", data=form | {"client_secret": "wrong é"}).status_code == 400

    def read(authorization):
        return WebHdfs(cluster, bucket, headers={"Authorization": authorization})("GET", "OPEN", "x")

    assert read(f"Bearer {token}").content == b"secret"
    forged = token_for(SimpleNamespace(access_key=keys.access_key, secret_key="wrong"), int(time.time()) + 99)
    for response in (
        nobody("GET", "OPEN", "x", **{"user.name": "admin"}),
        read(f"Bearer {token_for(keys, int(time.time()) - 1)}"),
        read(f"Bearer {forged}"),
        read("Basic !"),
        WebHdfs(cluster, bucket, auth=(keys.access_key, "wrong"))("GET", "OPEN", "x"),
    ):
        assert thrown(response) == "AccessControlException"


def test_another_user_gets_nothing_by_default(guest, fs, bucket):
    fs.pipe(f"{bucket}/d/x", b"secret")
    for key in ("d/x", "d", "missing"):
        reads = "OPEN", "GETFILESTATUS", "LISTSTATUS", "LISTSTATUS_BATCH", "GETCONTENTSUMMARY", "GETFILEBLOCKLOCATIONS"
        reads += ("GETFILECHECKSUM",)
        answers = [guest("GET", op, key) for op in reads] + [guest("PUT", op, key) for op in ("CREATE", "MKDIRS")]
        answers += [guest("DELETE", "DELETE", key, recursive="true"), guest.rename(key, "new")]
        answers.append(guest("POST", "APPEND", key, b"x"))
        assert set(map(thrown, answers)) == {"AccessControlException"}
    assert guest.http.get("/webhdfs/v1/?op=LISTSTATUS").json() == {"FileStatuses": {"FileStatus": []}}


def test_a_policy_covers_every_key_that_a_folder_operation_touches(guest, set_policy, fs, bucket):
    files = {f"{bucket}/{key}": b"x" for key in ("d/open", "d/secret/x", "e/kept", "e/other", "f/x")}
    fs.pipe(files)
    set_policy(
        ("Allow", "s3:*", "*"),
        ("Deny", "s3:GetObject", "/d/secret/*"),
        ("Deny", "s3:DeleteObject", "/e/kept"),
        ("Deny", "s3:PutObject", "/g/x"),
    )
    assert guest("GET", "OPEN", "d/open").content == b"x"
    for refused in (
        guest("GET", "OPEN", "d/secret/x"),
        guest.rename("d", "moved"),
        guest.rename("d/secret/x", "moved"),
        guest.rename("e", "moved"),
        guest.rename("f", "g"),
        guest("DELETE", "DELETE", "e", recursive="true"),
    ):
        assert thrown(refused) == "AccessControlException"
    assert fs.cat(fs.find(bucket)) == files
    assert guest.rename("f", "h").json() == {"boolean": True}


def test_a_revoked_policy_stops_an_upload_under_way(guest, set_policy, fs, bucket):
    set_policy(("Allow", "s3:*", "*"))

    def pieces():
        # More than the sockets hold, so the gateway has let the upload begin.
        yield from [LARGE] * 3
        set_policy(("Allow", "s3:ListBucket", ""))
        yield b"end"

    assert thrown(guest("PUT", "CREATE", "x", pieces(), data="true")) == "AccessControlException"
    assert not fs.exists(f"{bucket}/x")


def test_a_large_folder_is_listed_a_batch_at_a_time(admin, fs, bucket):
    # The keys of the folders "a" and "b" sort after a page of names that they come before. The file "b" hides one.
    files = [f"a-{n:04}" for n in range(1010)] + ["b"] + [f"b.{n:04}" for n in range(1010)]
    fs.pipe({f"{bucket}/d/{key}": b"x" for key in [*files, "a/x/1", "a/x/2", "a/y/1", "b/1"]})
    expected = [("a", "DIRECTORY")] + [(name, "FILE") for name in files]

    def names(listing):
        return [(each["pathSuffix"], each["type"]) for each in listing["FileStatuses"]["FileStatus"]]

    whole = admin("GET", "LISTSTATUS", "d")
    assert names(whole.json()) == expected and "content-length" not in whole.headers
    summary = admin("GET", "GETCONTENTSUMMARY", "d").json()["ContentSummary"]
    assert (summary["directoryCount"], summary["fileCount"]) == (5, len(files) + 4)
    for start, more in (0, 1), (1000, 1), (2000, 0), (1, 1), (1012, 1), (1022, 0):
        after = expected[start - 1][0] if start else ""
        batch = admin("GET", "LISTSTATUS_BATCH", "d", startafter=after).json()["DirectoryListing"]
        assert (names(batch["partialListing"]), batch["remainingEntries"]) == (expected[start : start + 1000], more)


@pytest.mark.parametrize(
    ("kept", "action"), [({"Tagging": "a=b"}, "s3:PutObjectTagging"), ({"ACL": "public-read"}, "s3:PutObjectAcl")]
)
def test_a_rename_needs_the_right_to_set_what_it_keeps(cluster, guest, set_policy, bucket, kept, action):
    cluster.s3().put_object(Bucket=bucket, Key="d/x", Body=b"x", **kept)
    cluster.s3().put_object(Bucket=bucket, Key="plain", Body=b"x", ACL="private")
    set_policy(("Allow", "s3:*", "*"), ("Deny", action, "/new*"))
    assert guest.rename("plain", "new-plain").json() == {"boolean": True}
    for source in "d/x", "d":
        assert thrown(guest.rename(source, "new")) == "AccessControlException"
    assert guest.rename("d", "elsewhere").json() == {"boolean": True}


def test_a_public_acl_is_not_carried_past_the_public_access_block(cluster, admin, fs, bucket):
    cluster.s3().put_object(Bucket=bucket, Key="d/x", Body=b"x", ACL="public-read")
    cluster.s3().put_object(Bucket=bucket, Key="plain", Body=b"x")
    cluster.s3().put_public_access_block(Bucket=bucket, PublicAccessBlockConfiguration={"BlockPublicAcls": True})
    for refused in admin.rename("d/x", "new"), admin.rename("d", "new"), admin("POST", "APPEND", "d/x", b"y"):
        assert "public access block" in refused.json()["RemoteException"]["message"]
    assert admin.rename("plain", "new").json() == {"boolean": True}
    assert fs.cat(fs.find(bucket)) == {f"{bucket}/d/x": b"x", f"{bucket}/new": b"x"}


def test_a_policy_against_overwrites_holds(guest, set_policy, fs, bucket):
    overwrites = {"Null": {"s3:if-none-match": "true"}, "Bool": {"s3:ObjectCreationOperation": "true"}}
    set_policy(("Allow", "s3:*", "*"), ("Deny", "s3:PutObject", "/*", overwrites))
    assert [guest("PUT", "CREATE", key, b"old").status_code for key in "xy"] == [201, 201]
    for refused in (
        guest("PUT", "CREATE", "x", b"new", overwrite="true"),
        guest("POST", "APPEND", "x", b"new"),
        guest.rename("y", "x", renameoptions="OVERWRITE"),
    ):
        assert thrown(refused) == "AccessControlException"
    assert [guest("PUT", "MKDIRS", "d").json(), guest("PUT", "MKDIRS", "d").json()] == [{"boolean": True}] * 2
    assert guest.rename("y", "d").json() == {"boolean": True}


@pytest.mark.parametrize(
    "denial",
    [("s3:GetObjectTagging", "/d/*"), ("s3:PutObject", "/*", {"StringEquals": {"s3:RequestObjectTag/a": "b"}})],
)
def test_a_rename_is_judged_as_a_copy_with_its_tags(cluster, guest, set_policy, bucket, denial):
    cluster.s3().put_object(Bucket=bucket, Key="d/x", Body=b"x", Tagging="a=b")
    set_policy(("Allow", "s3:*", "*"), ("Deny", *denial))
    assert {thrown(guest.rename(source, "new")) for source in ("d/x", "d")} == {"AccessControlException"}


def test_a_delete_tells_nothing_of_folders_to_a_user_who_may_not_list(guest, set_policy, fs, bucket):
    fs.pipe(f"{bucket}/d/x", b"x")
    set_policy(("Allow", "s3:DeleteObject", "/*"))
    assert {thrown(guest("DELETE", "DELETE", key)) for key in ("d", "missing")} == {"AccessControlException"}
    assert guest("DELETE", "DELETE", "d/x").json() == {"boolean": True}
