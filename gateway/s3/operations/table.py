"""Which operation a request asks for. Whatever is not in the table is refused."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from gateway.http import Response
from gateway.s3.errors import S3Error, not_implemented
from gateway.s3.operations import (
    acls,
    bucket_access,
    bucket_encryption,
    buckets,
    copies,
    cors,
    deletes,
    forms,
    lifecycle,
    listings,
    multipart,
    notifications,
    object_lock,
    reads,
    tags,
    writes,
)
from gateway.s3.request import S3Request

Handler = Callable[[S3Request], Awaitable[Response]]


@dataclass(slots=True)
class Operation:
    handler: Handler
    parameters: tuple[str, ...] = ()  # Those that it takes besides the one that selects it.
    streams: bool = False  # Its body is a file.
    signed: bool = True
    name: str = field(init=False)

    def __post_init__(self) -> None:
        self.name = self.handler.__name__.title().replace("_", "")


_VERSION = ("versionId",)
_READ = ("versionId", "partNumber")

# By what selects the operation in the query, then by method. COPY is a PUT that names a source.
_ON_SERVICE = {"": {"GET": Operation(buckets.list_buckets)}}
_ON_BUCKET = {
    "": {
        "GET": Operation(listings.list_objects),
        "HEAD": Operation(buckets.head_bucket),
        "PUT": Operation(buckets.create_bucket),
        "DELETE": Operation(buckets.delete_bucket),
        "POST": Operation(forms.post_object, signed=False),
    },
    "list-type": {"GET": Operation(listings.list_objects_v2)},
    "versions": {"GET": Operation(listings.list_object_versions)},
    "uploads": {"GET": Operation(listings.list_multipart_uploads)},
    "delete": {"POST": Operation(deletes.delete_objects)},
    "location": {"GET": Operation(buckets.get_bucket_location)},
    "policyStatus": {"GET": Operation(bucket_access.get_bucket_policy_status)},
    "acl": {"GET": Operation(acls.get_bucket_acl), "PUT": Operation(acls.put_bucket_acl)},
    "versioning": {"GET": Operation(buckets.get_bucket_versioning), "PUT": Operation(buckets.put_bucket_versioning)},
    "object-lock": {
        "GET": Operation(object_lock.get_object_lock_configuration),
        "PUT": Operation(object_lock.put_object_lock_configuration),
    },
    "policy": {
        "GET": Operation(bucket_access.get_bucket_policy),
        "PUT": Operation(bucket_access.put_bucket_policy),
        "DELETE": Operation(bucket_access.delete_bucket_policy),
    },
    "publicAccessBlock": {
        "GET": Operation(bucket_access.get_public_access_block),
        "PUT": Operation(bucket_access.put_public_access_block),
        "DELETE": Operation(bucket_access.delete_public_access_block),
    },
    "ownershipControls": {
        "GET": Operation(bucket_access.get_bucket_ownership_controls),
        "PUT": Operation(bucket_access.put_bucket_ownership_controls),
        "DELETE": Operation(bucket_access.delete_bucket_ownership_controls),
    },
    "cors": {
        "GET": Operation(cors.get_bucket_cors),
        "PUT": Operation(cors.put_bucket_cors),
        "DELETE": Operation(cors.delete_bucket_cors),
    },
    "encryption": {
        "GET": Operation(bucket_encryption.get_bucket_encryption),
        "PUT": Operation(bucket_encryption.put_bucket_encryption),
        "DELETE": Operation(bucket_encryption.delete_bucket_encryption),
    },
    "notification": {
        "GET": Operation(notifications.get_bucket_notification_configuration),
        "PUT": Operation(notifications.put_bucket_notification_configuration),
    },
    "lifecycle": {
        "GET": Operation(lifecycle.get_bucket_lifecycle),
        "PUT": Operation(lifecycle.put_bucket_lifecycle),
        "DELETE": Operation(lifecycle.delete_bucket_lifecycle),
    },
    "tagging": {
        "GET": Operation(tags.get_bucket_tagging),
        "PUT": Operation(tags.put_bucket_tagging),
        "DELETE": Operation(tags.delete_bucket_tagging),
    },
}
_ON_OBJECT = {
    "": {
        "GET": Operation(reads.get_object, _READ),
        "HEAD": Operation(reads.head_object, _READ),
        "PUT": Operation(writes.put_object, streams=True),
        "COPY": Operation(copies.copy_object),
        "DELETE": Operation(deletes.delete_object, _VERSION),
    },
    "uploads": {"POST": Operation(multipart.create_multipart_upload)},
    "uploadId": {
        "GET": Operation(multipart.list_parts),
        "PUT": Operation(multipart.upload_part, ("partNumber",), streams=True),
        "COPY": Operation(copies.upload_part_copy, ("partNumber",)),
        "POST": Operation(multipart.complete_multipart_upload),
        "DELETE": Operation(multipart.abort_multipart_upload),
    },
    "attributes": {"GET": Operation(reads.get_object_attributes, _VERSION)},
    "acl": {"GET": Operation(acls.get_object_acl, _VERSION), "PUT": Operation(acls.put_object_acl, _VERSION)},
    "tagging": {
        "GET": Operation(tags.get_object_tagging, _VERSION),
        "PUT": Operation(tags.put_object_tagging, _VERSION),
        "DELETE": Operation(tags.delete_object_tagging, _VERSION),
    },
    "retention": {
        "GET": Operation(object_lock.get_object_retention, _VERSION),
        "PUT": Operation(object_lock.put_object_retention, _VERSION),
    },
    "legal-hold": {
        "GET": Operation(object_lock.get_object_legal_hold, _VERSION),
        "PUT": Operation(object_lock.put_object_legal_hold, _VERSION),
    },
}
_SOURCE = "x-amz-copy-source"
_PREFLIGHT = Operation(cors.preflight, signed=False)

_MISSING_FEATURES = (
    *("abac", "accelerate", "analytics", "annotation", "default-storage-class", "intelligent-tiering"),
    *("inventory", "logging", "metadataAnnotationTable", "metadataConfiguration", "metadataInventoryTable"),
    *("metadataJournalTable", "metadataTable", "metrics", "part", "renameObject", "replication"),
    *("requestPayment", "restore", "select", "session", "torrent", "website"),
)
_SELECTORS = frozenset((*_ON_BUCKET, *_ON_OBJECT, *_MISSING_FEATURES)) - {""}
_HARMLESS = frozenset(("x-id", "AWSAccessKeyId", "Signature", "Expires", "content-type", "content-md5"))


def route(request: S3Request) -> Operation:
    method, query, selector = request.http.method, request.query, ""
    if method == "OPTIONS":
        return _PREFLIGHT
    if query:
        selectors = _SELECTORS.intersection(query)
        if len(selectors) > 1:
            raise S3Error("InvalidArgument", f"Conflicting query parameters: {', '.join(sorted(selectors))}.")
        selector = next(iter(selectors), "")
    if request.key and not request.bucket_name:
        raise S3Error("InvalidURI", "The path must start with the name of a bucket.")
    methods = (_ON_OBJECT if request.key else _ON_BUCKET if request.bucket_name else _ON_SERVICE).get(selector)
    if methods is None:
        raise not_implemented(f"?{selector} here")
    is_copy = method == "PUT" and (_SOURCE in request.headers or (query and _SOURCE in map(str.lower, query)))
    operation = methods.get("COPY" if is_copy else method)
    if operation is None or method == "COPY":
        raise S3Error("MethodNotAllowed", "The specified method is not allowed against this resource.")
    # A read may carry anything, as URLs that defeat caches do. A change that is not understood must not happen.
    if query and method not in ("GET", "HEAD"):
        for name in query.keys() - _HARMLESS - {selector or None, *operation.parameters}:
            if not name.lower().startswith("x-amz-"):
                raise not_implemented(f"The parameter {name!r} of {operation.name}")
    return operation
