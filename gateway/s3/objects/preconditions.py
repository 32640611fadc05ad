"""Ranges, and the conditions of reads and writes."""

import re
from collections.abc import Callable, Mapping

from crushstore.namespace.model.records import Condition, Head
from crushstore.wire.dates import SECOND_NS, parse_http_date
from gateway.s3.errors import S3Error, not_implemented

_RANGE = re.compile(r"bytes=([0-9]{0,30})-([0-9]{0,30})")


def parse_range(text: str, size: int) -> tuple[int, int] | None:
    """The start and the exclusive end. A header that is not one valid range asks for everything, as in HTTP."""
    found = _RANGE.fullmatch(text)
    if not found or not (found[1] or found[2]) or (found[1] and found[2] and int(found[1]) > int(found[2])):
        return None
    if found[1]:
        start, end = int(found[1]), min(int(found[2]) + 1, size) if found[2] else size
    else:
        start, end = max(size - int(found[2]), 0), size
    if start >= end:
        raise S3Error("InvalidRange", "The requested range is not satisfiable.", {"Content-Range": f"bytes */{size}"})
    return start, end


def parse_copy_range(text: str, size: int) -> tuple[int, int]:
    found = _RANGE.fullmatch(text)
    if not found or not found[1] or not found[2] or int(found[1]) > int(found[2]):
        raise S3Error("InvalidArgument", "x-amz-copy-source-range must be bytes=FIRST-LAST.")
    if int(found[2]) >= size:
        raise S3Error("InvalidRange", f"The range is not valid for a source of {size} bytes.")
    return int(found[1]), int(found[2]) + 1


def bare_etag(text: str) -> str:
    return text.strip().strip('"')


def _even_if_weak(etag: str) -> str:
    """If-None-Match takes a weak ETag for the strong one. In If-Match it matches nothing."""
    return bare_etag(etag.strip().removeprefix("W/"))


def _names(etags: str, head: Head, bare: Callable[[str], str] = bare_etag) -> bool:
    return any(bare(etag) in ("*", head.etag) for etag in etags.split(","))


def failed() -> S3Error:
    return S3Error("PreconditionFailed", "At least one of the preconditions you specified did not hold.")


def is_wanted(headers: Mapping[str, str], head: Head, prefix: str = "") -> bool:
    """False if the client has this version already. Raises if it wants another."""

    def changed_since(name: str) -> bool | None:
        since = parse_http_date(headers[prefix + name]) if prefix + name in headers else None
        return None if since is None else head.modified_ns // SECOND_NS > since

    match, none_match = headers.get(prefix + "if-match"), headers.get(prefix + "if-none-match")
    if changed_since("if-unmodified-since") if match is None else not _names(match, head):
        raise failed()
    if none_match is None:
        return changed_since("if-modified-since") is not False
    return not _names(none_match, head, _even_if_weak)


def range_still_applies(if_range: str | None, head: Head) -> bool:
    return if_range in (None, f'"{head.etag}"') or parse_http_date(if_range or "") == head.modified_ns // SECOND_NS


def write_condition(headers: Mapping[str, str]) -> Condition | None:
    match, none_match = headers.get("if-match"), headers.get("if-none-match")
    if "if-unmodified-since" in headers or "," in f"{match}{none_match}":
        raise not_implemented("A write that is conditional on a time or on a list of ETags")
    if match is None and none_match is None:
        return None
    return Condition(
        absent=none_match == "*",
        etag=None if match is None else bare_etag(match),
        not_etag=None if none_match is None or none_match == "*" else _even_if_weak(none_match),
    )
