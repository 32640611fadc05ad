import json
import time
from types import SimpleNamespace

import pytest

from crushstore.access.conditions import Condition, like
from gateway.s3.errors import S3Error
from gateway.s3.objects.encryption import customer_key
from tests.cluster import eventually
from tests.gateway.rig import MIB, Raw, keys, read, refused


def set_policy(s3, bucket, *statements):
    standing = {"Effect": "Allow", "Principal": {"AWS": "s3-visitor"}, "Resource": f"arn:aws:s3:::{bucket}/*"}
    document = {"Version": "2012-10-17", "Statement": [standing | statement for statement in statements]}
    s3.put_bucket_policy(Bucket=bucket, Policy=json.dumps(document))


def test_everything_is_private_by_default(cluster, s3, raw, visitor, bucket):
    s3.put_object(Bucket=bucket, Key="key", Body=b"secret")
    upload = s3.create_multipart_upload(Bucket=bucket, Key="key")["UploadId"]
    stranger = Raw(cluster.endpoint, visitor["access_key"], visitor["secret_key"])
    on_bucket = "acl cors lifecycle location object-lock ownershipControls policy policyStatus publicAccessBlock "
    on_bucket += "tagging uploads versioning versions delete list-type=2"
    on_key = f"acl attributes legal-hold retention tagging uploads uploadId={upload} uploadId={upload}&partNumber=1"
    bodies = {
        "tagging": b"<Tagging><TagSet/></Tagging>",
        "retention": b"<Retention/>",
        "legal-hold": b"<LegalHold><Status>ON</Status></LegalHold>",
    }
    targets = [("", query) for query in on_bucket.split()] + [("/key", query) for query in on_key.split()]
    for path, query in [*targets, ("/key", ""), ("/missing", "")]:
        statuses = set()
        for send in stranger, raw.send:
            for method in "GET", "HEAD", "PUT", "POST", "DELETE":
                body = bodies.get(query, b"") if method == "PUT" else b""
                answer = send(method, f"/{bucket}{path}?{query}", body, {"x-amz-object-attributes": "ETag"})
                statuses.add(answer.status)
        assert 403 in statuses and statuses <= {400, 403, 405, 501}, (path, query)
    for method in "GET", "HEAD", "DELETE":
        assert stranger(method, f"/{bucket}").status == 403
    assert stranger("PUT", f"/{bucket}-mine").status == 200
    assert stranger("PUT", f"/{bucket}-mine/k", headers={"x-amz-copy-source": f"{bucket}/key"}).status == 403
    assert read(s3, bucket, "key") == b"secret"


def test_acls(s3, other, raw, bucket):
    s3.put_object(Bucket=bucket, Key="open", Body=b"open", ACL="public-read")
    s3.put_object(Bucket=bucket, Key="shared", Body=b"shared", GrantRead='emailAddress="visitor@example.com"')
    s3.copy_object(Bucket=bucket, Key="copy", CopySource=f"{bucket}/open")
    assert [raw.send("GET", f"/{bucket}/{key}").status for key in ("open", "shared", "copy")] == [200, 403, 403]
    assert raw.send("GET", f"/{bucket}/open?response-content-type=text/html").status == 400
    assert read(other, bucket, "shared") == b"shared"
    with refused("AccessDenied"):
        other.put_object_acl(Bucket=bucket, Key="shared", ACL="public-read")
    s3.put_object_acl(Bucket=bucket, Key="open", ACL="private")
    assert raw.send("GET", f"/{bucket}/open").status == 403


def test_a_denial_wins_and_conditions_count(s3, other, secure_s3, bucket):
    set_policy(
        s3,
        bucket,
        {"Action": "s3:*Object", "Resource": f"arn:aws:s3:::{bucket}/${{aws:username}}/*"},
        {"Effect": "Deny", "Action": "s3:GetObject", "Condition": {"StringEquals": {"s3:ExistingObjectTag/a": "b"}}},
    )
    for key, tags in ("s3-visitor/a", ""), ("s3-visitor/b", "a=b"), ("admin/a", ""):
        s3.put_object(Bucket=bucket, Key=key, Body=b"x", Tagging=tags)
    assert read(other, bucket, "s3-visitor/a") == b"x"
    for key in "s3-visitor/b", "admin/a":
        with refused("AccessDenied"):
            read(other, bucket, key)
    batch = other.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": "s3-visitor/a"}, {"Key": "admin/a"}]})
    assert [row["Key"] for row in batch["Errors"]] == ["admin/a"]
    assert keys(s3, bucket) == ["admin/a", "s3-visitor/b"]

    only_https = {"Effect": "Deny", "Principal": "*", "Action": "s3:*", "Resource": "*"}
    set_policy(s3, bucket, only_https | {"Condition": {"Bool": {"aws:SecureTransport": False}}})
    with refused("AccessDenied"):
        read(s3, bucket, "admin/a")
    assert read(secure_s3, bucket, "admin/a") == b"x"
    s3.delete_bucket_policy(Bucket=bucket)
    assert read(s3, bucket, "admin/a") == b"x"


@pytest.mark.parametrize(
    "change",
    [
        {"Action": "s3:GetObjct"},
        {"Resource": "arn:aws:s3:::another/*"},
        {"Condition": {"StringEqual": {"aws:Referer": "x"}}},
        {"Condition": {"StringEquals": {"aws:SourceVpc": "x"}}},
        {"Condition": {"IpAddress": {"aws:SourceIp": "nowhere"}}},
        {"Conditions": {}},
    ],
)
def test_a_policy_that_cannot_be_enforced_is_refused(s3, bucket, change):
    with refused("MalformedPolicy"):
        set_policy(s3, bucket, {"Action": "s3:GetObject"} | change)


def test_a_policy_as_people_save_it(raw, bucket):
    text = '{"Statement":\r\n{"Effect": "Allow", "Principal": "*", "Action": "s3:ListBucket", "Resource": "*"}}'
    assert raw("PUT", f"/{bucket}?policy", text.encode("utf-8-sig")).status == 204
    assert raw.send("GET", f"/{bucket}").status == 200
    assert raw("PUT", f"/{bucket}?policy", text.encode() + b" " * (20 << 10)).code == "MalformedPolicy"


def test_a_change_of_policy_holds_at_once_on_every_gateway(cluster, s3, visitor, bucket, second_gateway):
    far = Raw(second_gateway, visitor["access_key"], visitor["secret_key"])
    s3.put_object(Bucket=bucket, Key="key", Body=b"old")
    for method in "GET", "HEAD", "PUT", "DELETE":
        s3.put_object(Bucket=bucket, Key="key", Body=b"old")
        set_policy(s3, bucket, {"Action": "s3:*"})
        assert far(method, f"/{bucket}/key").status < 300
        s3.delete_bucket_policy(Bucket=bucket)
        assert far(method, f"/{bucket}/key").status == 403

    set_policy(s3, bucket, {"Action": "s3:*"})
    running = far.begin("PUT", f"/{bucket}/late", {"Content-Length": str(5 * MIB), "Expect": "100-continue"})
    assert running.recv(100).startswith(b"HTTP/1.1 100 ")
    s3.delete_bucket_policy(Bucket=bucket)
    running.sendall(bytes(5 * MIB))
    assert running.recv(100).startswith(b"HTTP/1.1 403 ")
    running.close()
    assert keys(s3, bucket) == []


def test_a_bucket_of_the_same_name_is_another_bucket(cluster, s3, other, bucket, second_gateway):
    far = Raw(second_gateway, cluster.access_key, cluster.secret_key)
    assert far("GET", f"/{bucket}").status == 200
    s3.delete_bucket(Bucket=bucket)
    other.create_bucket(Bucket=bucket)
    assert far("PUT", f"/{bucket}/key", b"x").status == 403


def test_the_public_access_block(s3, raw, bucket):
    public = {"Principal": "*", "Action": "s3:GetObject", "Resource": f"arn:aws:s3:::{bucket}/policy"}
    s3.put_object(Bucket=bucket, Key="acl", ACL="public-read")
    s3.put_object(Bucket=bucket, Key="policy")
    set_policy(s3, bucket, public)
    for setting, statuses in ("IgnorePublicAcls", [403, 200]), ("RestrictPublicBuckets", [200, 403]):
        s3.put_public_access_block(Bucket=bucket, PublicAccessBlockConfiguration={setting: True})
        assert [raw.send("GET", f"/{bucket}/{key}").status for key in ("acl", "policy")] == statuses
    block = {"BlockPublicAcls": True, "BlockPublicPolicy": True}
    s3.put_public_access_block(Bucket=bucket, PublicAccessBlockConfiguration=block)
    with refused("AccessDenied"):
        s3.put_object(Bucket=bucket, Key="acl", ACL="public-read")
    with refused("AccessDenied"):
        set_policy(s3, bucket, public | {"Condition": {"IpAddress": {"aws:SourceIp": "0.0.0.0/0"}}})
    set_policy(s3, bucket, public | {"Condition": {"IpAddress": {"aws:SourceIp": "10.0.0.0/8"}}})
    assert raw.send("GET", f"/{bucket}/policy").status == 403


def test_ownership(s3, other, bucket):
    set_policy(s3, bucket, {"Action": "s3:PutObject"})
    for needs_more in {"ACL": "public-read"}, {"Tagging": "a=b"}:
        with refused("AccessDenied"):
            other.put_object(Bucket=bucket, Key="theirs", **needs_more)
    other.put_object(Bucket=bucket, Key="theirs", Body=b"x")
    with refused("AccessDenied"):
        read(s3, bucket, "theirs")
    enforced = {"Rules": [{"ObjectOwnership": "BucketOwnerEnforced"}]}
    s3.put_bucket_ownership_controls(Bucket=bucket, OwnershipControls=enforced)
    assert read(s3, bucket, "theirs") == b"x"
    with refused("AccessDenied"):
        read(other, bucket, "theirs")
    with refused("AccessControlListNotSupported"):
        s3.put_object(Bucket=bucket, Key="key", ACL="public-read")


def test_a_buckets_owner_can_take_back_an_acl_on_a_native_clients_file(cluster, other, raw, bucket, tmp_path):
    name = f"{bucket}-native"
    other.create_bucket(Bucket=name)
    (tmp_path / "file").write_bytes(b"native")
    cluster.run("put", tmp_path / "file", f"{name}/key")
    for acl, status in ("public-read", 200), ("private", 403):
        other.put_object_acl(Bucket=name, Key="key", ACL=acl)
        assert raw.send("GET", f"/{name}/key").status == status
        assert read(other, name, "key") == b"native"


def test_a_policy_that_demands_if_none_match_forbids_every_overwrite(s3, other, bucket):
    set_policy(s3, bucket, {"Action": "s3:PutObject", "Condition": {"Null": {"s3:if-none-match": False}}})
    other.put_object(Bucket=bucket, Key="key", Body=b"first", IfNoneMatch="*")
    for etag, code in ("*", "PreconditionFailed"), ("another", "AccessDenied"):
        with refused(code):
            other.put_object(Bucket=bucket, Key="key", Body=b"second", IfNoneMatch=etag)
    assert read(other, bucket, "key") == b"first"


def test_the_tags_that_a_copy_brings_along_need_permission(s3, other, bucket):
    other.create_bucket(Bucket=f"{bucket}-source")
    other.put_object(Bucket=f"{bucket}-source", Key="key", Tagging="public=yes")
    copy = {"Bucket": bucket, "Key": "key", "CopySource": f"{bucket}-source/key"}
    both = {"Action": ["s3:PutObject", "s3:PutObjectTagging"]}
    only_private = both | {"Condition": {"StringEquals": {"s3:RequestObjectTag/public": "no"}}}
    for statement, header in ({"Action": "s3:PutObject"}, {}), (only_private, {"Tagging": "public=no"}):
        set_policy(s3, bucket, statement)
        with refused("AccessDenied"):
            other.copy_object(**copy, **header)
        other.copy_object(**copy, **header, TaggingDirective="REPLACE")
    set_policy(s3, bucket, both)
    other.copy_object(**copy)
    assert s3.get_object_tagging(Bucket=bucket, Key="key")["TagSet"] == [{"Key": "public", "Value": "yes"}]


def test_rotated_and_removed_keys_stop_on_every_gateway(cluster, second_gateway):
    def clients(user):
        return [Raw(url, user["access_key"], user["secret_key"]) for url in (cluster.endpoint, second_gateway)]

    rotated, removed = (clients(cluster.json("user", "add", name)) for name in ("s3-rotated", "s3-removed"))
    assert [client("GET", "/").status for client in rotated + removed] == [200] * 4
    fresh = clients(cluster.json("user", "rotate", "s3-rotated"))
    cluster.run("user", "remove", "s3-removed")
    changed = time.monotonic()

    def stopped():
        late = time.monotonic() - changed > 5
        codes = {client("GET", "/").code for client in rotated + removed}
        assert codes == {"InvalidAccessKeyId"} or not late
        return codes == {"InvalidAccessKeyId"}

    eventually(stopped)
    assert [client("GET", "/").status for client in fresh] == [200] * 2


def test_a_customers_key_does_not_cross_a_network_in_the_clear():
    headers = {"x-amz-server-side-encryption-customer-algorithm": "AES256"}
    request = SimpleNamespace(plain=False, headers=headers, http=SimpleNamespace(secure=False, address="192.0.2.1"))
    with pytest.raises(S3Error, match="HTTPS"):
        customer_key(request)


@pytest.mark.parametrize(
    ("operator", "wanted", "found", "holds"),
    [
        ("StringEquals", ["a", "b"], "b", True),
        ("StringEquals", ["a"], None, False),
        ("StringEqualsIfExists", ["a"], None, True),
        ("StringNotEquals", ["a", "b"], "b", False),
        ("StringNotEquals", ["a"], None, True),
        ("StringEqualsIgnoreCase", ["É"], "é", True),
        ("StringLike", ["a?[*"], "ab[c", True),
        ("StringLike", ["a${*}"], "ab", False),
        ("StringLike", ["${aws:username}*"], "x", False),
        ("NumericLessThan", ["10"], "9", True),
        ("NumericLessThan", ["10"], "nine", False),
        ("DateGreaterThan", ["2020-01-01T00:00:00Z"], "1600000000", True),
        ("NotIpAddress", ["10.0.0.0/8"], "::1", True),
        ("Null", ["true"], None, True),
        ("Null", ["true"], "", False),
        ("ForAllValues:StringEquals", ["a"], ["a", "b"], False),
        ("ForAllValues:StringEquals", ["a"], None, True),
        ("ForAnyValue:StringEquals", ["a"], ["a", "b"], True),
    ],
)
def test_conditions(operator, wanted, found, holds):
    assert Condition(operator, "s3:Prefix", wanted).holds({} if found is None else {"s3:prefix": found}) is holds


def test_patterns_take_variables_literally_and_never_stall():
    assert not like("home/bob", "home/${aws:Referer}", {"aws:referer": "*"})
    assert not like("a" * 1000, "*a" * 200 + "b", {})


def test_the_public_access_block_stops_an_upload_that_began_before_it(s3, raw, bucket):
    def begin(acl):
        where = {"Bucket": bucket, "Key": acl}
        where["UploadId"] = s3.create_multipart_upload(**where, ACL=acl)["UploadId"]
        etag = s3.upload_part(**where, PartNumber=1, Body=b"x")["ETag"]
        return where | {"MultipartUpload": {"Parts": [{"PartNumber": 1, "ETag": etag}]}}

    public, private = begin("public-read"), begin("private")
    s3.put_public_access_block(Bucket=bucket, PublicAccessBlockConfiguration={"BlockPublicAcls": True})
    with refused("AccessDenied"):
        s3.complete_multipart_upload(**public)
    s3.complete_multipart_upload(**private)
    assert keys(s3, bucket) == ["private"]
    s3.delete_public_access_block(Bucket=bucket)
    s3.complete_multipart_upload(**public)
    assert raw.send("GET", f"/{bucket}/public-read").status == 200
