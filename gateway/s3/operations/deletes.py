"""DeleteObject and DeleteObjects."""

import asyncio
from dataclasses import dataclass

from crushstore.access.rules import POLICY
from crushstore.errors import CrushstoreError
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.records import Condition, Deleted
from crushstore.wire.dates import SECOND_NS, parse_http_date, parse_iso_time
from gateway.http import Response
from gateway.s3.body.payload import MAX_LIST_DOCUMENT_BYTES, read_xml
from gateway.s3.documents import Node, branch, leaves, malformed, parse_integer, xml_response
from gateway.s3.errors import S3Error, as_s3_error, not_implemented
from gateway.s3.objects.preconditions import bare_etag
from gateway.s3.operations.object_lock import bypasses_governance
from gateway.s3.request import S3Request
from gateway.s3.target import check_key

MAX_KEYS = 1000


@dataclass(slots=True)
class _Target:
    key: str
    version: str | None
    condition: Condition | None
    if_match: str | None = None


def _condition(etag: str | None, size: str | None, modified: str | None) -> Condition | None:
    if etag is None and size is None and modified is None:
        return None
    size_bytes = seconds = None
    if size is not None and (size_bytes := parse_integer(size)) is None:
        raise S3Error("InvalidArgument", "The size to match must be a whole number.")
    if modified is not None:
        time_ns = parse_iso_time(modified)
        if (seconds := parse_http_date(modified) if time_ns is None else time_ns // SECOND_NS) is None:
            raise S3Error("InvalidArgument", "The time to match is not a date.")
    return Condition(etag=None if etag is None else bare_etag(etag), size=size_bytes, modified_seconds=seconds)


async def _delete(request: S3Request, target: _Target, *, settled: BucketInfo | None = None) -> Deleted:
    key, version, bypass = target.key, target.version, bypasses_governance(request)
    # Each key of DeleteObjects is judged by its own ETag.
    facts = {"s3:if-match": target.if_match} if settled and target.if_match is not None else {}

    def decide(info: BucketInfo) -> None:
        if version is None:
            request.check(info, "s3:DeleteObject", key, None, facts)
        else:
            request.check(info, "s3:DeleteObjectVersion", key, None, facts | {"s3:versionid": version})
        if bypass and version is not None and info.settings.object_lock:
            request.check(info, "s3:BypassGovernanceRetention", key)

    if settled:
        decide(settled)
    bucket, _ = await request.guarded_bucket(decide)
    return await bucket.delete(key, version, condition=target.condition, bypass_governance=bypass)


async def delete_object(request: S3Request) -> Response:
    condition = None
    if not request.plain:
        get = request.headers.get
        if get("if-none-match") or get("if-unmodified-since"):
            raise not_implemented("A delete with If-None-Match or If-Unmodified-Since")
        condition = _condition(get("if-match"), get("x-amz-if-match-size"), get("x-amz-if-match-last-modified-time"))
    deleted = await _delete(request, _Target(request.key, request.version, condition))
    headers = {"x-amz-delete-marker": "true"} if deleted.delete_marker else {}
    if deleted.version is not None:
        headers["x-amz-version-id"] = deleted.version
    return Response(204, headers)


def _target(node: Node) -> _Target:
    node.only("Key", "VersionId", "ETag", "Size", "LastModifiedTime")
    condition = _condition(node.text("ETag"), node.text("Size"), node.text("LastModifiedTime"))
    return _Target(node.child("Key").value, node.text("VersionId") or None, condition, node.text("ETag"))


async def delete_objects(request: S3Request) -> Response:
    info = (await request.settled_bucket(None)).info
    request.check_expected_owner(info)
    if POLICY not in info.settings.documents:
        request.check(info, "s3:DeleteObject")  # The answer is the same for every key, so it need not wait for them.
    root = (await read_xml(request, "Delete", most_bytes=MAX_LIST_DOCUMENT_BYTES)).only("Object", "Quiet")
    quiet, nodes = root.boolean("Quiet"), root.all("Object")
    if not 1 <= len(nodes) <= MAX_KEYS:
        raise malformed(f"Delete must name from 1 to {MAX_KEYS} objects")

    async def report(target: _Target) -> str:
        named = leaves(Key=target.key, VersionId=target.version)
        try:
            check_key(target.key)
            deleted = await _delete(request, target, settled=info)
        except CrushstoreError as error:
            return branch("Error", named, leaves(Code=as_s3_error(error).code, Message=str(error)))
        marker = leaves(DeleteMarker=True, DeleteMarkerVersionId=deleted.version) if deleted.delete_marker else ""
        return "" if quiet else branch("Deleted", named, marker)

    targets = [_target(node) for node in nodes]
    return xml_response("DeleteResult", *await asyncio.gather(*map(report, targets)))
