"""Shares, groups and narrow keys, as S3 clients meet them."""

import json
import uuid

import pytest
from botocore.exceptions import ClientError
from hypothesis import given, settings
from hypothesis import strategies as st

import crushstore
from crushstore.access.policy import Policy
from crushstore.access.shares import Share, join_policy, split_policy
from tests.cluster import eventually
from tests.gateway.rig import keys, read, refused


@pytest.fixture(scope="module")
def store(cluster):
    with crushstore.connect(cluster.directory) as connected:
        yield connected


@pytest.fixture
def member(cluster, store):
    def make(**options):
        user = store.users.add(f"member-{uuid.uuid4().hex[:8]}", **options)
        return user.name, client_of(cluster, user)

    return make


def client_of(cluster, user):
    return cluster.s3({"access_key": user.access_key, "secret_key": user.secret_key})


def buckets(s3):
    return [row["Name"] for row in s3.list_buckets()["Buckets"]]


def can_read(s3, bucket, key):
    try:
        return read(s3, bucket, key) is not None
    except ClientError as error:
        assert error.response["ResponseMetadata"]["HTTPStatusCode"] == 403
        return False


def test_a_team_reads_what_its_members_upload(cluster, store, bucket, member):
    (ana, writer), (ben, reader), owner = member(), member(makes_buckets=False), cluster.s3()
    team = f"team-{bucket}"
    cluster.run("group", "add", team, ana, ben)
    cluster.run("share", f"{bucket}/team1", "--with", team)
    cluster.run("share", f"{bucket}/team1/", "--with", ana, "--write")
    owner.put_object(Bucket=bucket, Key="team10/secret", Body=b"no")

    writer.put_object(Bucket=bucket, Key="team1/notes", Body=b"yes", ACL="private")
    assert read(owner, bucket, "team1/notes") == read(reader, bucket, "team1/notes") == b"yes"
    assert keys(reader, bucket, Prefix="team1/") == ["team1/notes"]
    assert buckets(reader) == buckets(writer) == [bucket]
    reader.head_bucket(Bucket=bucket)
    for attempt in (
        lambda: read(writer, bucket, "team10/secret"),
        lambda: keys(writer, bucket, Prefix="team1"),
        lambda: writer.put_object(Bucket=bucket, Key="team10/x", Body=b""),
        lambda: writer.put_object(Bucket=bucket, Key="team1/open", Body=b"", ACL="public-read"),
        lambda: writer.put_object_acl(Bucket=bucket, Key="team1/notes", ACL="public-read"),
        lambda: reader.delete_object(Bucket=bucket, Key="team1/notes"),
        lambda: reader.create_bucket(Bucket=f"{bucket}-new"),
    ):
        with refused("AccessDenied"):
            attempt()
    with refused("BucketAlreadyExists"):
        reader.create_bucket(Bucket=bucket)
    by_user = {row["user"]: row["bytes"] for row in cluster.json("du", bucket, "--by-user")}
    assert by_user == {"admin": 2, ana: 3}

    # Having made a file gives no right that outlasts the share, and the owner keeps it.
    cluster.run("share", bucket, "--with", ana, "--revoke")
    cluster.run("group", "remove", team)
    with refused("NoSuchBucketPolicy"):
        owner.get_bucket_policy(Bucket=bucket)
    assert [can_read(each, bucket, "team1/notes") for each in (writer, reader, owner)] == [False, False, True]
    assert buckets(writer) == []


def test_leaving_a_group_ends_its_shares(cluster, store, bucket, member):
    (name, s3), team = member(), f"team-{bucket}"
    store.bucket(bucket).put("file", b"x")
    store.users.join_group(team, [name])
    cluster.run("share", bucket, "--with", team)
    assert can_read(s3, bucket, "file")
    cluster.run("group", "remove", team, name)
    eventually(lambda: not can_read(s3, bucket, "file"))
    assert {"name": team, "users": []} in cluster.json("group", "list")


def test_a_removed_bucket_does_not_keep_a_removed_groups_share(cluster, store, bucket, member):
    (stays, old), (name, new), team = member(), member(), f"team-{bucket}"
    store.bucket(bucket).put("file", b"x")
    store.users.join_group(team, [])
    for each in team, stays:
        cluster.run("share", bucket, "--with", each)
    cluster.run("rm", "-r", bucket)
    cluster.run("group", "remove", team)
    store.users.join_group(team, [name])
    cluster.run("trash", "restore", bucket)
    assert can_read(old, bucket, "file") and not can_read(new, bucket, "file")


def test_a_narrow_key(cluster, store, bucket):
    for key in "in/a", "inner/b":
        store.bucket(bucket).put(key, b"x")
    made = cluster.json("key", "add", "admin", "--path", f"{bucket}/in", "--read-only", "--expires", "1h")
    narrow, whole = cluster.s3(made), client_of(cluster, store.users.add_key("admin", path=bucket))
    assert read(narrow, bucket, "in/a") == b"x" and keys(narrow, bucket, Prefix="in/") == ["in/a"]
    assert buckets(narrow) == buckets(whole) == [bucket]
    whole.put_object(Bucket=bucket, Key="new", Body=b"")
    for attempt in (
        lambda: read(narrow, bucket, "inner/b"),
        lambda: keys(narrow, bucket),
        lambda: narrow.put_object(Bucket=bucket, Key="in/c", Body=b""),
        lambda: narrow.copy_object(Bucket=bucket, Key="in/c", CopySource=f"{bucket}/in/a"),
        lambda: narrow.delete_bucket_policy(Bucket=bucket),
        lambda: whole.put_bucket_acl(Bucket=bucket, ACL="public-read"),
        lambda: whole.delete_bucket_policy(Bucket=bucket),
        lambda: whole.create_bucket(Bucket=f"{bucket}-new"),
    ):
        with refused("AccessDenied"):
            attempt()
    listed = next(row for row in cluster.json("key", "list") if row["access_key"] == made["access_key"])
    assert listed == {name: value for name, value in made.items() if name not in ("secret_key", "email")}
    cluster.run("key", "remove", made["access_key"])
    eventually(lambda: not can_read(narrow, bucket, "in/a"))


def test_keys_end_with_their_time_and_with_their_user(store, member):
    name, _ = member()
    brief, lasting = store.users.add_key(name, expires_seconds=1), store.users.add_key(name)
    eventually(lambda: store.users.by_access_key(brief.access_key) is None)
    assert store.users.by_access_key(lasting.access_key).name == name
    store.users.remove(name)
    store.users.add(name, restore=True)
    assert store.users.by_access_key(lasting.access_key) is None


def test_share_list_shows_every_way_in(cluster, bucket, member):
    (name, _), s3 = member(), cluster.s3()
    public = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": f"arn:aws:s3:::{bucket}/www/*"}
    s3.put_bucket_policy(Bucket=bucket, Policy=json.dumps({"Version": "2012-10-17", "Statement": public}))
    s3.put_bucket_acl(Bucket=bucket, ACL="authenticated-read")
    s3.put_object(Bucket=bucket, Key="leak", Body=b"", ACL="public-read")
    cluster.run("share", f"{bucket}/docs", "--with", name)
    rows = cluster.json("share", "list", bucket)
    assert [(row["path"].removeprefix(bucket), row["name"], row["access"], row["by"]) for row in rows] == [
        ("/", "admin", "write", "owner"),
        ("/docs/", name, "read", "share"),
        ("/www/*", "anyone", "read", "policy"),
        ("/", "every user", "list", "acl"),
        ("/leak", "anyone", "read", "file acl"),
    ]


def test_mistakes_are_named(cluster, store, bucket, member):
    name, _ = member()
    assert "no user or group nobody" in cluster.fails("share", bucket, "--with", "nobody")
    cluster.run("share", bucket, "--with", name)
    assert "holds that folder" in cluster.fails("share", f"{bucket}/sub", "--with", name, "--revoke")
    for attempt, message in (
        (lambda: store.users.join_group(name, []), "name of a user"),
        (lambda: store.users.join_group("some-team", [name, "nobody"]), "nobody does not exist"),
        (lambda: store.users.remove_key(store.users.admin().access_key), "own key"),
        (lambda: store.users.add_key(name, path=""), "cannot name a bucket"),
    ):
        with pytest.raises(crushstore.MethodError, match=message):
            attempt()
    assert store.users.by_name(name).groups == ()


_TEXT = st.text("a/*?${}[]\\é ", max_size=5)


@settings(derandomize=True, max_examples=300)
@given(_TEXT, _TEXT)
def test_a_share_reaches_its_folder_alone_whatever_the_name(folder, key):
    shares = [Share(f"{folder}/", "ana", False, True)]
    text = join_policy(shares, split_policy(None, "lab")[1], "lab")
    assert split_policy(text, "lab")[0] == shares
    for path in key, f"{folder}/{key}":
        reached = path.startswith(f"{folder}/") or None
        policy = Policy(text, "lab")
        assert policy.verdict(["ana"], "s3:PutObject", f"arn:aws:s3:::lab/{path}", {}) == reached
        assert policy.verdict(["ana"], "s3:ListBucket", "arn:aws:s3:::lab", {"s3:prefix": path}) == reached


def test_a_share_that_was_changed_by_hand_is_left_as_it_is():
    document = json.loads(join_policy([Share("a/", "ana", False, False)], split_policy(None, "lab")[1], "lab"))
    document["Statement"][0]["Condition"] = {"Bool": {"aws:SecureTransport": True}}
    assert split_policy(json.dumps(document).encode(), "lab") == ([], document)
