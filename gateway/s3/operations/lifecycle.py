"""Lifecycle rules. The shards run them: this only translates them and reports what they will do."""

import uuid
from urllib.parse import quote

from crushstore.namespace.model.bucket_records import BucketInfo, LifecycleRule
from crushstore.namespace.model.lifecycle import expiry, upload_expiry
from crushstore.namespace.model.records import Head, Upload
from crushstore.wire.dates import SECOND_NS, http_date, parse_iso_time
from gateway.http import Response
from gateway.s3.body.payload import read_xml
from gateway.s3.documents import Node, branch, leaf, malformed, serialize, xml_response
from gateway.s3.errors import S3Error, not_implemented
from gateway.s3.operations.object_lock import LATEST_NS
from gateway.s3.operations.tags import tags_in
from gateway.s3.request import S3Request
from gateway.s3.settings import delete_document, document_in, set_document
from gateway.s3.target import check_key

LIFECYCLE = "lifecycle"
MAX_RULES = 1000
MAX_BYTES = 512 << 10
MAX_ID_CHARACTERS = 255
MAX_DAYS = 1_000_000
# It is about transitions, which are refused. Terraform waits until it reads back what it wrote.
_MINIMUM = "x-amz-transition-default-minimum-object-size"
_MINIMUMS = ("all_storage_classes_128K", "varies_by_storage_class")
_FILTERS = ("Prefix", "Tag", "ObjectSizeGreaterThan", "ObjectSizeLessThan")
_ACTIONS = ("Expiration", "NoncurrentVersionExpiration", "AbortIncompleteMultipartUpload")
_TRANSITIONS = ("Transition", "NoncurrentVersionTransition")


def _date_and_rule(due: tuple[int, str]) -> tuple[str, str]:
    return http_date(due[0] // SECOND_NS), quote(due[1], safe=" /:")


def expiration_header(info: BucketInfo, key: str, head: Head) -> dict[str, str]:
    due = expiry(info.settings, key, head)
    return {"x-amz-expiration": 'expiry-date="{}", rule-id="{}"'.format(*_date_and_rule(due))} if due else {}


def abort_headers(info: BucketInfo, upload: Upload) -> dict[str, str]:
    due = upload_expiry(info.settings, upload.key, upload.started_ns)
    return dict(zip(("x-amz-abort-date", "x-amz-abort-rule-id"), _date_and_rule(due), strict=True)) if due else {}


def _count(node: Node | None, name: str, least: int = 1, most: int = MAX_DAYS) -> int | None:
    number = node.integer(name) if node else None
    if number is not None and not least <= number <= most:
        raise S3Error("InvalidArgument", f"{name} must be from {least} to {most}.")
    return number


def _midnight(node: Node | None) -> int | None:
    text = node.text("Date") if node else None
    time_ns = None if text is None else parse_iso_time(text.strip())
    if text is not None and (time_ns is None or time_ns % (86400 * SECOND_NS) or not 0 <= time_ns <= LATEST_NS):
        raise S3Error("InvalidArgument", "Date must be at midnight UTC, in ISO 8601.")
    return time_ns


def _filter(rule: Node) -> Node:
    """The element whose children are the rule's filters."""
    node = rule.optional("Filter")
    if node is None:
        if "Prefix" not in rule.names:
            raise malformed("a rule needs a Filter. An empty one covers the whole bucket")
        return rule
    if "Prefix" in rule.names or len(node.only(*_FILTERS, "And").names) > 1:
        raise malformed("a rule has one filter, and several go inside And")
    if (several := node.optional("And")) and not several.names:
        raise malformed("And needs at least one filter")
    return (several or node).only(*_FILTERS)


def _rule(node: Node, rule_id: str) -> LifecycleRule:
    node.only("ID", "Status", "Prefix", "Filter", *_ACTIONS, *_TRANSITIONS)
    for transition in (each for name in _TRANSITIONS for each in node.all(name)):
        _midnight(transition)
        raise not_implemented("A transition to another storage class")
    expiration, noncurrent, abort = map(node.optional, _ACTIONS)
    if not (expiration or noncurrent or abort):
        raise S3Error("InvalidRequest", "A rule needs at least one action.")
    if expiration and len(expiration.only("Days", "Date", "ExpiredObjectDeleteMarker").names) != 1:
        raise malformed("Expiration needs one of Days, Date and ExpiredObjectDeleteMarker")
    if noncurrent:
        noncurrent.only("NoncurrentDays", "NewerNoncurrentVersions").child("NoncurrentDays")
    if abort:
        abort.only("DaysAfterInitiation").child("DaysAfterInitiation")
    filters = _filter(node)
    rule = LifecycleRule(
        id=rule_id,
        prefix=check_key(filters.text("Prefix") or ""),
        tags=tags_in(filters),
        larger_than=_count(filters, "ObjectSizeGreaterThan", 0, 1 << 50),
        smaller_than=_count(filters, "ObjectSizeLessThan", 1, 1 << 50),
        expire_days=_count(expiration, "Days"),
        expire_at_ns=_midnight(expiration),
        expire_delete_markers=bool(expiration and expiration.boolean("ExpiredObjectDeleteMarker")),
        noncurrent_days=_count(noncurrent, "NoncurrentDays"),
        keep_noncurrent=_count(noncurrent, "NewerNoncurrentVersions", 1, 100) or 0,
        abort_upload_days=_count(abort, "DaysAfterInitiation"),
    )
    if (abort or rule.expire_delete_markers) and (rule.tags or rule.larger_than is not None or rule.smaller_than):
        raise S3Error("InvalidRequest", "A rule for uploads or delete markers can filter only by prefix.")
    return rule


async def put_bucket_lifecycle(request: S3Request) -> Response:
    bucket = await request.settled_bucket("s3:PutLifecycleConfiguration")
    root = await read_xml(request, "LifecycleConfiguration", "BucketLifecycleConfiguration", most_bytes=MAX_BYTES)
    nodes = root.only("Rule").all("Rule")
    if not 1 <= len(nodes) <= MAX_RULES:
        raise malformed(f"there must be from 1 to {MAX_RULES} rules")
    minimum = request.headers.get(_MINIMUM, _MINIMUMS[0])
    if minimum not in _MINIMUMS:
        raise S3Error("InvalidArgument", f"{_MINIMUM} must be {' or '.join(_MINIMUMS)}.")
    enabled, written = [], {}
    for node in nodes:
        rule_id = node.text("ID") or uuid.uuid4().hex
        if rule_id in written or len(rule_id) > MAX_ID_CHARACTERS:
            raise S3Error("InvalidArgument", f"A rule's ID is unique and has up to {MAX_ID_CHARACTERS} characters.")
        status, rule = node.choice("Status", "Enabled", "Disabled"), _rule(node, rule_id)
        if status == "Enabled":
            enabled.append(rule)
        others = [child for name in dict.fromkeys(node.names) if name != "ID" for child in node.all(name)]
        written[rule_id] = branch("Rule", leaf("ID", rule_id), serialize(others))
    await set_document(bucket, LIFECYCLE, "".join(written.values()).encode(), lifecycle=tuple(enabled))
    if minimum != _minimum(bucket.info):
        await set_document(bucket, _MINIMUM, None if minimum == _MINIMUMS[0] else minimum.encode())
    return Response(200, {_MINIMUM: minimum})


def _minimum(info: BucketInfo) -> str:
    return info.settings.documents.get(_MINIMUM, b"").decode() or _MINIMUMS[0]


async def get_bucket_lifecycle(request: S3Request) -> Response:
    info = (await request.settled_bucket("s3:GetLifecycleConfiguration")).info
    rules = document_in(info, LIFECYCLE, "NoSuchLifecycleConfiguration")
    return xml_response("LifecycleConfiguration", rules.decode(), headers={_MINIMUM: _minimum(info)})


async def delete_bucket_lifecycle(request: S3Request) -> Response:
    return await delete_document(request, "s3:PutLifecycleConfiguration", LIFECYCLE, lifecycle=())
