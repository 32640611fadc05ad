"""All that a user can see of a cluster, as plain data. Release 0.1.0 runs this too, so it is Python 3.11."""

import hashlib
import json

from botocore.exceptions import ClientError

CUSTOMER_KEY = {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": "k" * 32}
BUCKET_DOCUMENTS = (
    "versioning",
    "policy",
    "acl",
    "cors",
    "tagging",
    "lifecycle_configuration",
    "ownership_controls",
)
POSIX_FIELDS = ("mode", "uid", "gid", "atime_ns", "mtime_ns", "ctime_ns", "device", "target")


def content(name, size):
    """Compresses well, yet every 4 KiB says where it belongs."""
    return b"".join(f"{name} {at}".encode().ljust(4096, b".") for at in range(0, size, 4096))[:size]


def digest(data):
    return hashlib.sha256(data).hexdigest()


def _answer(call, **arguments):
    try:
        answer = call(**arguments)
    except ClientError as error:
        return error.response["Error"]["Code"]
    del answer["ResponseMetadata"]
    if "Body" in answer:
        answer["Body"] = digest(answer["Body"].read())
    return answer


def _native(bucket, key, version):
    head = bucket.head(key, version)
    details, posix = head.details, head.details.posix
    return {
        "file_id": head.file_id,
        "size": head.size,
        "etag": head.etag,
        "modified_ns": head.modified_ns,
        "links": head.link_count,
        "owner": details.owner,
        "metadata": details.metadata,
        "tags": details.tags,
        "posix": posix and {field: getattr(posix, field) for field in POSIX_FIELDS},
        "xattrs": posix and sorted(posix.xattrs.items()),
        "bytes": None if details.encrypted else digest(bucket.get(key, version)),
    }


def _version(s3, bucket, listed):
    key, version = listed["Key"], listed["VersionId"]
    where = {"Bucket": bucket.name, "Key": key, "VersionId": version}
    secret = CUSTOMER_KEY if key.startswith("sealed/") else {}
    found = {"listed": listed, "native": _native(bucket, key, version)}
    if not key.startswith("many/"):
        asked = ["ETag", "Checksum", "ObjectParts", "ObjectSize"]
        found["get"] = _answer(s3.get_object, ChecksumMode="ENABLED", **where, **secret)
        found["attributes"] = _answer(s3.get_object_attributes, ObjectAttributes=asked, **where, **secret)
        found["acl"] = _answer(s3.get_object_acl, **where)
    return found


def _bucket(s3, bucket):
    name = bucket.name
    listing = s3.list_object_versions(Bucket=name)
    assert not listing["IsTruncated"]
    usage = bucket.usage()
    return {
        "owner": bucket.info.owner,
        "created_ns": bucket.info.created_ns,
        "quota": bucket.info.settings.quota_bytes,
        "usage": [usage.files, usage.bytes],
        "documents": {kind: _answer(getattr(s3, f"get_bucket_{kind}"), Bucket=name) for kind in BUCKET_DOCUMENTS},
        "lock": _answer(s3.get_object_lock_configuration, Bucket=name),
        "public_access": _answer(s3.get_public_access_block, Bucket=name),
        "top": bucket.list(delimiter="/").prefixes,
        "versions": [_version(s3, bucket, listed) for listed in listing.get("Versions", [])],
        "markers": listing.get("DeleteMarkers", []),
        "uploads": [
            [upload, _answer(s3.list_parts, Bucket=name, Key=upload["Key"], UploadId=upload["UploadId"])]
            for upload in s3.list_multipart_uploads(Bucket=name).get("Uploads", [])
        ],
    }


def s3_client(endpoint, user):
    import boto3
    from botocore.config import Config

    keys = {"aws_access_key_id": user.access_key, "aws_secret_access_key": user.secret_key}
    return boto3.client("s3", "us-east-1", endpoint_url=endpoint, config=Config(proxies={}), **keys)


def survey(store, endpoint, run, images):
    """`run(*words)` returns what that crushstore command prints, as bytes."""
    users = {user.name: user for user in store.users.list()}
    buckets = [store.bucket(listed.name) for listed in store.list_buckets()]
    clients = {owner: s3_client(endpoint, users[owner]) for owner in {bucket.info.owner for bucket in buckets}}
    found = {
        "users": [
            [each.name, each.email, each.access_key, each.secret_key, each.created_ns] for each in users.values()
        ],
        "buckets": {bucket.name: _bucket(clients[bucket.info.owner], bucket) for bucket in buckets},
        "images": json.loads(run("image", "list", "--json")),
        "image_bytes": {name: digest(run("image", "export", name, "-")) for name in images},
    }
    return json.loads(json.dumps(found, default=str))
