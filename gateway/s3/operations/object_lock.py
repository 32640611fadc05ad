"""Object lock: a bucket's default retention, and each version's retention and legal hold."""

import math
import time

from crushstore.access import allows
from crushstore.namespace.model.bucket_records import BucketInfo, DefaultRetention
from crushstore.namespace.model.records import Change, Details, Head, Retention
from crushstore.wire.dates import SECOND_NS, iso_time, parse_iso_time
from gateway.http import Response
from gateway.s3.body.payload import read_xml
from gateway.s3.documents import branch, leaf, leaves, malformed, xml_response
from gateway.s3.errors import S3Error
from gateway.s3.objects.versions import update
from gateway.s3.request import S3Request
from gateway.s3.settings import set_document

MODES = ("GOVERNANCE", "COMPLIANCE")
YEAR_DAYS = 365
MAX_DAYS = 100 * YEAR_DAYS
LATEST_NS = (1 << 63) - 1  # In the year 2262.
IN_YEARS = "retention-in-years"  # A document that says how the default was written.


def bypasses_governance(request: S3Request) -> bool:
    return request.headers.get("x-amz-bypass-governance-retention", "").lower() == "true"


def _retention(request: S3Request, mode: str, until: str) -> Retention:
    until_ns, now_ns = parse_iso_time(until), time.time_ns()
    if until_ns is None or not now_ns < until_ns <= LATEST_NS:
        raise S3Error("InvalidArgument", "The retain-until date must be an ISO 8601 time between now and 2262.")
    days = math.ceil((until_ns - now_ns) / SECOND_NS / 86400)
    request.learned |= {
        "s3:object-lock-mode": mode,
        "s3:object-lock-retain-until-date": until,
        "s3:object-lock-remaining-retention-days": str(days),
    }
    return Retention("COMPLIANCE" if mode == "COMPLIANCE" else "GOVERNANCE", until_ns)


def take_lock(request: S3Request, details: Details) -> list[str]:
    """Read a new object's lock headers. Return the actions that they need."""
    get, actions = request.headers.get, []
    mode, until = get("x-amz-object-lock-mode"), get("x-amz-object-lock-retain-until-date")
    if mode is not None or until is not None:
        if mode not in MODES or until is None:
            raise S3Error("InvalidArgument", f"Retention needs a mode, {' or '.join(MODES)}, and a date.")
        details.retention = _retention(request, mode, until)
        actions.append("s3:PutObjectRetention")
    if (hold := get("x-amz-object-lock-legal-hold")) is not None:
        if hold not in ("ON", "OFF"):
            raise S3Error("InvalidArgument", "A legal hold is ON or OFF.")
        details.legal_hold = hold == "ON"
        actions.append("s3:PutObjectLegalHold")
    return actions


def _require_lock(info: BucketInfo) -> None:
    if not info.settings.object_lock:
        raise S3Error("InvalidRequest", "The bucket is missing an Object Lock configuration.")


def require_lock_for(info: BucketInfo, details: Details) -> None:
    if details.retention or details.legal_hold is not None:
        _require_lock(info)


def lock_headers(request: S3Request, info: BucketInfo, head: Head) -> dict[str, str]:
    details = head.details
    headers: dict[str, str] = {}
    if details.retention and allows(request, info, "s3:GetObjectRetention", request.key, head):
        headers["x-amz-object-lock-mode"] = details.retention.mode
        headers["x-amz-object-lock-retain-until-date"] = iso_time(details.retention.until_ns)
    if details.legal_hold is not None and allows(request, info, "s3:GetObjectLegalHold", request.key, head):
        headers["x-amz-object-lock-legal-hold"] = "ON" if details.legal_hold else "OFF"
    return headers


async def get_object_lock_configuration(request: S3Request) -> Response:
    settings = (await request.settled_bucket("s3:GetBucketObjectLockConfiguration")).info.settings
    if not settings.object_lock:
        raise S3Error("ObjectLockConfigurationNotFoundError", "The bucket has no Object Lock configuration.")
    rule = ""
    if default := settings.default_retention:
        in_years = IN_YEARS in settings.documents and default.days % YEAR_DAYS == 0
        period = leaf("Years", default.days // YEAR_DAYS) if in_years else leaf("Days", default.days)
        rule = branch("Rule", branch("DefaultRetention", leaf("Mode", default.mode), period))
    return xml_response("ObjectLockConfiguration", leaf("ObjectLockEnabled", "Enabled"), rule)


async def put_object_lock_configuration(request: S3Request) -> Response:
    bucket = await request.settled_bucket("s3:PutBucketObjectLockConfiguration")
    root = (await read_xml(request, "ObjectLockConfiguration")).only("ObjectLockEnabled", "Rule")
    root.choice("ObjectLockEnabled", "Enabled")
    default = years = None
    if rule := root.optional("Rule"):
        node = rule.only("DefaultRetention").child("DefaultRetention").only("Mode", "Days", "Years")
        mode, days, years = node.choice("Mode", *MODES), node.integer("Days"), node.integer("Years")
        if (days is None) == (years is None):
            raise malformed("DefaultRetention needs either Days or Years")
        days = days or (years or 0) * YEAR_DAYS
        if not 1 <= days <= MAX_DAYS:
            raise S3Error("InvalidRetentionPeriod", "A default retention lasts from 1 day to 100 years.")
        default = DefaultRetention("COMPLIANCE" if mode == "COMPLIANCE" else "GOVERNANCE", days)
    await set_document(bucket, IN_YEARS, b"" if years else None, object_lock=True, default_retention=default)
    return Response()


def _not_set(what: str) -> S3Error:
    return S3Error("NoSuchObjectLockConfiguration", f"The object has no {what}.")


async def get_object_retention(request: S3Request) -> Response:
    bucket, head = await request.head("s3:GetObjectRetention")
    _require_lock(bucket.info)
    if (retention := head.details.retention) is None:
        raise _not_set("retention")
    return xml_response("Retention", leaves(Mode=retention.mode, RetainUntilDate=iso_time(retention.until_ns)))


async def put_object_retention(request: S3Request) -> Response:
    root = (await read_xml(request, "Retention", "ObjectLockRetention")).only("Mode", "RetainUntilDate")
    change = Change(retention="none", bypass_governance=bypasses_governance(request))
    if root.names:
        change.retention = _retention(request, root.choice("Mode", *MODES), root.child("RetainUntilDate").value.strip())
    bucket, head = await request.head("s3:PutObjectRetention")
    _require_lock(bucket.info)
    if change.bypass_governance:
        request.check(bucket.info, "s3:BypassGovernanceRetention", request.key, head)
    return await update(request, bucket, head, change)


async def get_object_legal_hold(request: S3Request) -> Response:
    bucket, head = await request.head("s3:GetObjectLegalHold")
    _require_lock(bucket.info)
    if head.details.legal_hold is None:
        raise _not_set("legal hold")
    return xml_response("LegalHold", leaf("Status", "ON" if head.details.legal_hold else "OFF"))


async def put_object_legal_hold(request: S3Request) -> Response:
    status = (await read_xml(request, "LegalHold", "ObjectLockLegalHold")).only("Status").choice("Status", "ON", "OFF")
    request.learned["s3:object-lock-legal-hold"] = status
    bucket, head = await request.head("s3:PutObjectLegalHold")
    _require_lock(bucket.info)
    return await update(request, bucket, head, Change(legal_hold=status == "ON"))
