"""The signed policy that says what a browser's form may upload."""

import time

import msgspec

from crushstore.access import AccessDeniedError
from crushstore.wire.dates import parse_iso_time
from gateway.s3.body.checksums import decode_base64
from gateway.s3.body.payload import MAX_UPLOAD_BYTES
from gateway.s3.documents import parse_integer
from gateway.s3.errors import S3Error

_NEED_NO_CONDITION = ("awsaccesskeyid", "signature", "x-amz-signature", "policy")
_PREFIXES_THAT_NEED_NONE = ("x-ignore-", "x-amz-checksum-")


class _Document(msgspec.Struct, forbid_unknown_fields=True):
    expiration: str
    conditions: list[dict[str, str | int] | tuple[str, str | int, str | int]]


def _invalid(why: str) -> S3Error:
    return S3Error("InvalidPolicyDocument", f"Invalid policy: {why}.")


def _denied(why: str) -> AccessDeniedError:
    return AccessDeniedError(f"Invalid according to policy: {why}.")


def check_form(encoded_policy: str, fields: dict[str, str]) -> tuple[int, int]:
    """Return the least and the most bytes that the file may have."""
    try:
        text = (decode_base64("".join(encoded_policy.split())) or b"").decode("utf-8-sig")
        document = msgspec.json.decode(text, type=_Document)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise _invalid(str(error)) from None
    expires_ns = parse_iso_time(document.expiration)
    if expires_ns is None or "T" not in document.expiration:
        raise _invalid("expiration must be an ISO 8601 time")
    least, most, tests = 0, MAX_UPLOAD_BYTES, []
    for condition in document.conditions:
        if isinstance(condition, dict):
            if len(condition) != 1:
                raise _invalid("a simple condition has exactly one property")
            tests += [("eq", name.lower(), str(value)) for name, value in condition.items()]
            continue
        kind, first, second = condition[0].lower(), str(condition[1]), str(condition[2])
        if kind == "content-length-range":
            low, high = parse_integer(first), parse_integer(second)
            if low is None or high is None or not 0 <= low <= high:
                raise _invalid("content-length-range needs two sizes, the smaller first")
            least, most = max(least, low), min(most, high)
        elif kind in ("eq", "starts-with") and first.startswith("$"):
            tests.append((kind, first[1:].lower(), second))
        else:
            raise _invalid(f"the condition {kind} on {first} is not understood")
    if expires_ns <= time.time_ns():
        raise _denied("it has expired")
    for kind, name, wanted in tests:
        value = fields.get(name, "")
        values = [each.strip() for each in value.split(",")] if name == "content-type" else [value]
        if not (value == wanted if kind == "eq" else all(each.startswith(wanted) for each in values)):
            raise _denied(f"the condition on {name} failed")
    for name in fields.keys() - {name for _, name, _ in tests}:
        if name not in _NEED_NO_CONDITION and not name.startswith(_PREFIXES_THAT_NEED_NONE):
            raise _denied(f"no condition covers the field {name}")
    return least, most
