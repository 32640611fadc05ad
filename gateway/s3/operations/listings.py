"""Listings of objects, versions and uploads."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from functools import lru_cache
from urllib.parse import quote

from crushstore.access import owner_of
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.records import Brief, Head
from crushstore.wire.dates import SECOND_NS, iso_seconds
from gateway.http import Response
from gateway.s3.documents import branch, escape, leaf, leaves, needs_escape, person, xml_response
from gateway.s3.errors import S3Error
from gateway.s3.objects.layout import size_of
from gateway.s3.operations.multipart import describe_upload
from gateway.s3.posix import as_object
from gateway.s3.request import S3Request

MAX_KEYS = 1000
_owner = lru_cache(256)(lambda user: person("Owner", user))


def _escaped(texts: list[str]) -> list[str]:
    """Most pages need no change, which one search of them all shows."""
    return [escape(text) for text in texts] if needs_escape("".join(texts)) else texts


class _Page:
    """What all listings ask for, and how their keys are written."""

    def __init__(self, request: S3Request, limit_name: str = "max-keys") -> None:
        self.prefix = request.query.get("prefix", "")
        self.delimiter = request.query.get("delimiter", "")
        self.limit = request.number(limit_name, MAX_KEYS, MAX_KEYS)
        self._encoding = request.query.get("encoding-type")
        if self._encoding not in (None, "url"):
            raise S3Error("InvalidArgument", "encoding-type must be url.")

    def names(self, keys: list[str]) -> list[str]:
        if not self._encoding:
            return _escaped(keys)
        joined = "".join(keys)
        return keys if quote(joined) == joined else [quote(key) for key in keys]

    def leaves(self, **keys: str | None) -> str:
        return "".join(branch(name, *self.names([key])) for name, key in keys.items() if key is not None)

    def frame(self, prefixes: list[str], next_after: str | None) -> str:
        return "".join(
            [
                self.leaves(Prefix=self.prefix, Delimiter=self.delimiter or None),
                leaves(EncodingType=self._encoding, IsTruncated=next_after is not None),
                *[f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>" for name in self.names(prefixes)],
            ]
        )

    def contents(self, files: Sequence[tuple[str, Brief]], owners_in: BucketInfo | None) -> list[str]:
        heads = [as_object(head) if type(head) is Head else head for _, head in files]
        names, etags = self.names([key for key, _ in files]), _escaped([head.etag for head in heads])
        return [
            f"<Contents><Key>{name}</Key><LastModified>{iso_seconds(head.modified_ns // SECOND_NS)}</LastModified>"
            f"<ETag>&quot;{etag}&quot;</ETag>"
            f"<Size>{size_of(head) if type(head) is Head else head.size}</Size>"
            f"{_owner(owner_of(owners_in, head.details)) if owners_in else ''}"
            "<StorageClass>STANDARD</StorageClass></Contents>"
            for name, etag, head in zip(names, etags, heads, strict=True)
        ]


async def list_objects(request: S3Request) -> Response:
    page, marker = _Page(request), request.query.get("marker", "")
    bucket = await request.bucket_for("s3:ListBucket")
    found = await bucket.list_briefly(page.prefix, delimiter=page.delimiter, after=marker, limit=page.limit)
    return xml_response(
        "ListBucketResult",
        leaves(Name=request.bucket_name, MaxKeys=page.limit),
        page.leaves(Marker=marker, NextMarker=found.next_after if page.delimiter else None),
        page.frame(found.prefixes, found.next_after),
        *page.contents(found.files, bucket.info),
    )


def make_token(after: str) -> str:
    return urlsafe_b64encode(after.encode()).decode()


def read_token(token: str) -> str:
    try:
        after = urlsafe_b64decode(token).decode()
    except ValueError:
        after = ""
    if make_token(after) != token:
        raise S3Error("InvalidArgument", "The continuation token is not one that a listing gave.")
    return after


async def list_objects_v2(request: S3Request) -> Response:
    query = request.query
    if query["list-type"] != "2":
        raise S3Error("InvalidArgument", "list-type must be 2.")
    page, token, start_after = _Page(request), query.get("continuation-token"), query.get("start-after")
    after = read_token(token) if token else start_after or ""
    bucket = await request.bucket_for("s3:ListBucket")
    found = await bucket.list_briefly(page.prefix, delimiter=page.delimiter, after=after, limit=page.limit)
    return xml_response(
        "ListBucketResult",
        leaves(Name=request.bucket_name, MaxKeys=page.limit, KeyCount=len(found.files) + len(found.prefixes)),
        leaves(ContinuationToken=token, NextContinuationToken=found.next_after and make_token(found.next_after)),
        page.leaves(StartAfter=start_after or None),
        page.frame(found.prefixes, found.next_after),
        *page.contents(found.files, bucket.info if query.get("fetch-owner", "").lower() == "true" else None),
    )


async def list_object_versions(request: S3Request) -> Response:
    page, query = _Page(request), request.query
    after, after_version = query.get("key-marker", ""), query.get("version-id-marker", "")
    if after_version and not after:
        raise S3Error("InvalidArgument", "A version-id-marker needs a key-marker.")
    bucket = await request.bucket_for("s3:ListBucketVersions")
    found = await bucket.list_versions(
        page.prefix, delimiter=page.delimiter, after=after, after_version=after_version or None, limit=page.limit
    )
    rows = []
    for name, version in zip(page.names([each.key for each in found.versions]), found.versions, strict=True):
        head = as_object(version.head)
        row = (
            f"<Key>{name}</Key><VersionId>{head.version}</VersionId>"
            f"<IsLatest>{'true' if version.latest else 'false'}</IsLatest>"
            f"<LastModified>{iso_seconds(head.modified_ns // SECOND_NS)}</LastModified>"
            f"{_owner(bucket.info.owner if head.delete_marker else owner_of(bucket.info, head.details))}"
        )
        if head.delete_marker:
            rows.append(f"<DeleteMarker>{row}</DeleteMarker>")
        else:
            rows.append(
                f"<Version>{row}<ETag>&quot;{escape(head.etag)}&quot;</ETag><Size>{size_of(head)}</Size>"
                "<StorageClass>STANDARD</StorageClass></Version>"
            )
    return xml_response(
        "ListVersionsResult",
        leaves(Name=request.bucket_name, MaxKeys=page.limit),
        page.leaves(KeyMarker=after, NextKeyMarker=found.next_after),
        leaves(VersionIdMarker=after_version, NextVersionIdMarker=found.next_after_version),
        page.frame(found.prefixes, found.next_after),
        *rows,
    )


async def list_multipart_uploads(request: S3Request) -> Response:
    page, query = _Page(request, "max-uploads"), request.query
    after, after_upload = query.get("key-marker", ""), query.get("upload-id-marker", "")
    bucket = await request.bucket_for("s3:ListBucketMultipartUploads")
    found = await bucket.uploads.list(
        page.prefix,
        delimiter=page.delimiter,
        after=after,
        after_upload=(after and after_upload) or None,
        limit=page.limit,
    )
    rows = [
        branch(
            "Upload",
            page.leaves(Key=upload.key),
            leaf("UploadId", upload.id),
            describe_upload(bucket, upload),
            leaf("Initiated", iso_seconds(upload.started_ns // SECOND_NS)),
        )
        for upload in found.uploads
    ]
    return xml_response(
        "ListMultipartUploadsResult",
        leaves(Bucket=request.bucket_name, MaxUploads=page.limit),
        page.leaves(KeyMarker=after, NextKeyMarker=found.next_after),
        leaves(UploadIdMarker=after_upload, NextUploadIdMarker=found.next_after_upload),
        page.frame(found.prefixes, found.next_after),
        *rows,
    )
