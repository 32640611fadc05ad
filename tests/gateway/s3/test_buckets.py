import datetime
import uuid

from msgspec.structs import replace

import crushstore
from tests.cluster import eventually
from tests.gateway.rig import keys, read, refused


def test_a_bucket_from_birth_to_death(s3, other, bucket):
    with refused("InvalidBucketName"):
        s3.create_bucket(Bucket="Not_Valid")
    with refused("BucketAlreadyExists"):
        other.create_bucket(Bucket=bucket)
    s3.create_bucket(Bucket=bucket)
    with refused("BucketAlreadyOwnedByYou"):
        s3.create_bucket(Bucket=bucket, ObjectLockEnabledForBucket=True)
    assert [row["Name"] for row in s3.list_buckets(Prefix=bucket)["Buckets"]] == [bucket]
    assert other.list_buckets(Prefix=bucket)["Buckets"] == []
    s3.put_object(Bucket=bucket, Key="key")
    with refused("BucketNotEmpty"):
        s3.delete_bucket(Bucket=bucket)
    s3.delete_object(Bucket=bucket, Key="key")
    s3.delete_bucket(Bucket=bucket)
    with refused("404"):
        s3.head_bucket(Bucket=bucket)


def test_versions_and_delete_markers(s3, bucket):
    names = {"Bucket": bucket, "Key": "key"}
    s3.put_object(**names, Body=b"before")
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    version = s3.put_object(**names, Body=b"after")["VersionId"]
    marker = s3.delete_object(**names)["VersionId"]
    assert keys(s3, bucket) == []
    with refused("MethodNotAllowed"):
        s3.get_object(**names, VersionId=marker)
    assert [read(s3, bucket, "key", VersionId=each) for each in (version, "null")] == [b"after", b"before"]
    listed = s3.get_paginator("list_object_versions").paginate(Bucket=bucket, PaginationConfig={"PageSize": 1})
    found = listed.build_full_result()
    assert [row["VersionId"] for row in found["DeleteMarkers"] + found["Versions"]] == [marker, version, "null"]
    s3.delete_object(**names, VersionId=marker)
    assert read(s3, bucket, "key") == b"after"


def test_object_lock(s3, other):
    bucket = f"locked-{uuid.uuid4().hex[:12]}"
    s3.create_bucket(Bucket=bucket, ObjectLockEnabledForBucket=True)
    default = {"ObjectLockEnabled": "Enabled", "Rule": {"DefaultRetention": {"Mode": "GOVERNANCE", "Years": 1}}}
    s3.put_object_lock_configuration(Bucket=bucket, ObjectLockConfiguration=default)
    assert s3.get_object_lock_configuration(Bucket=bucket)["ObjectLockConfiguration"] == default
    names = {"Bucket": bucket, "Key": "key"}
    names["VersionId"] = s3.put_object(**names)["VersionId"]
    s3.put_bucket_policy(
        Bucket=bucket,
        Policy='{"Statement": {"Effect": "Allow", "Principal": "*", "Action": "s3:Delete*", "Resource": "*"}}',
    )
    with refused("AccessDenied"):
        s3.delete_object(**names)
    with refused("AccessDenied"):
        other.delete_object(**names, BypassGovernanceRetention=True)
    s3.put_object_legal_hold(**names, LegalHold={"Status": "ON"})
    with refused("AccessDenied"):
        s3.delete_object(**names, BypassGovernanceRetention=True)
    s3.put_object_legal_hold(**names, LegalHold={"Status": "OFF"})
    s3.delete_object(**names, BypassGovernanceRetention=True)

    until = datetime.datetime.now(datetime.UTC).replace(microsecond=0) + datetime.timedelta(days=1)
    strict = {"ObjectLockMode": "COMPLIANCE", "ObjectLockRetainUntilDate": until}
    names["VersionId"] = s3.put_object(Bucket=bucket, Key="key", **strict)["VersionId"]
    assert s3.get_object_retention(**names)["Retention"] == {"Mode": "COMPLIANCE", "RetainUntilDate": until}
    with refused("AccessDenied"):
        s3.put_object_retention(**names, Retention={}, BypassGovernanceRetention=True)
    with refused("AccessDenied"):
        s3.delete_object(**names, BypassGovernanceRetention=True)


def test_lifecycle_rules_really_run(cluster, s3, bucket):
    with crushstore.connect(cluster.directory) as store:
        store.bucket(bucket).configure(lambda settings: replace(settings, day_seconds=1))
    for key, tags in ("logs/old", "kind=log"), ("logs/kept", ""), ("elsewhere", "kind=log"):
        s3.put_object(Bucket=bucket, Key=key, Tagging=tags)
    s3.create_multipart_upload(Bucket=bucket, Key="abandoned")
    logs = {"And": {"Prefix": "logs/", "Tags": [{"Key": "kind", "Value": "log"}]}}
    rules = [
        {"ID": "logs", "Status": "Enabled", "Filter": logs, "Expiration": {"Days": 1}},
        {"ID": "off", "Status": "Disabled", "Filter": {}, "Expiration": {"Days": 1}},
        {
            "ID": "parts",
            "Status": "Enabled",
            "Filter": {},
            "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": 1},
        },
    ]
    s3.put_bucket_lifecycle_configuration(Bucket=bucket, LifecycleConfiguration={"Rules": rules})
    assert s3.get_bucket_lifecycle_configuration(Bucket=bucket)["Rules"] == rules
    assert 'rule-id="logs"' in s3.put_object(Bucket=bucket, Key="logs/new", Tagging="kind=log")["Expiration"]
    eventually(lambda: keys(s3, bucket) == ["elsewhere", "logs/kept"])
    eventually(lambda: "Uploads" not in s3.list_multipart_uploads(Bucket=bucket))


def test_a_lifecycle_rule_that_is_not_understood_is_refused(raw, bucket):
    def put(inside):
        rule = f"<Rule><Status>Enabled</Status><Expiration><Days>1</Days></Expiration>{inside}</Rule>"
        return raw("PUT", f"/{bucket}?lifecycle", f"<LifecycleConfiguration>{rule}</LifecycleConfiguration>".encode())

    # Ignoring any of these filters would expire the whole bucket.
    for inside in "<Filter><prefix>a</prefix></Filter>", "<Filter>logs/</Filter>", "<Prefix><And>a</And></Prefix>":
        assert put(inside).code == "MalformedXML"
    assert put("<Transition><Days>1</Days></Transition>").code == "NotImplemented"
    assert raw("GET", f"/{bucket}?lifecycle").code == "NoSuchLifecycleConfiguration"


def test_cors(s3, raw, bucket):
    rule = {"AllowedOrigins": ["https://*.example.com"], "AllowedMethods": ["GET"], "AllowedHeaders": ["x-amz-*"]}
    s3.put_bucket_cors(Bucket=bucket, CORSConfiguration={"CORSRules": [rule]})
    assert s3.get_bucket_cors(Bucket=bucket)["CORSRules"] == [rule]
    asked = {"Origin": "https://a.example.com", "Access-Control-Request-Method": "GET"}
    for change, status in (
        ({"Access-Control-Request-Headers": "X-Amz-Date"}, 200),
        ({"Access-Control-Request-Headers": "cookie"}, 403),
        ({"Access-Control-Request-Method": "PUT"}, 403),
        ({"Origin": "https://example.org"}, 403),
    ):
        assert raw.send("OPTIONS", f"/{bucket}/key", headers=asked | change).status == status
    answer = raw("GET", f"/{bucket}/missing", headers={"Origin": asked["Origin"]})
    assert (answer.status, answer.headers["Access-Control-Allow-Origin"]) == (404, asked["Origin"])
