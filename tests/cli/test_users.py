import shlex

import pytest
from botocore.exceptions import ClientError

from tests.cluster import eventually


def refusal(s3):
    try:
        s3.list_buckets()
    except ClientError as error:
        return error.response["Error"]["Code"]


def test_env_prints_the_four_exports(cluster):
    words = shlex.split(cluster.run("env").stdout)
    assert set(words[::2]) == {"export"}
    assert dict(word.split("=", 1) for word in words[1::2]) == cluster.aws
    assert sorted(cluster.aws) == ["AWS_ACCESS_KEY_ID", "AWS_ENDPOINT_URL", "AWS_REGION", "AWS_SECRET_ACCESS_KEY"]


def test_a_user_is_added_rotated_and_removed(cluster, bucket):
    first = cluster.json("user", "add", "rotated", "--email", "rotated@example.com")
    assert cluster.s3(first).list_buckets()["Owner"]["ID"] == "rotated"
    with pytest.raises(ClientError, match="AccessDenied"):
        cluster.s3(first).list_objects_v2(Bucket=bucket)
    assert refusal(cluster.s3(first | {"secret_key": "wrong"})) == "SignatureDoesNotMatch"
    assert "rotated" in cluster.fails("user", "add", "rotated")
    listing = cluster.run("user", "list").stdout
    assert first["access_key"] in listing and first["secret_key"] not in listing

    second = cluster.json("user", "rotate", "rotated")
    eventually(lambda: refusal(cluster.s3(first)))
    eventually(lambda: not refusal(cluster.s3(second)))
    cluster.run("user", "remove", "rotated")
    assert eventually(lambda: refusal(cluster.s3(second))) == "InvalidAccessKeyId"
    assert "rotated" in cluster.fails("user", "remove", "rotated")


def test_a_removed_name_comes_back_only_as_the_same_user(cluster, bucket):
    assert "no removed user" in cluster.fails("user", "add", "leaver", "--restore")
    cluster.run("user", "add", "leaver")
    cluster.s3().put_object(Bucket=bucket, Key="shared", Body=b"x", GrantRead="id=leaver")
    cluster.run("user", "remove", "leaver")
    assert "--restore" in cluster.fails("user", "add", "leaver")
    assert "leaver" not in cluster.run("user", "list").stdout
    restored = cluster.json("user", "add", "leaver", "--restore")
    assert cluster.s3(restored).get_object(Bucket=bucket, Key="shared")["Body"].read() == b"x"
    assert "already exists" in cluster.fails("user", "add", "leaver")
