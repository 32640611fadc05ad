"""Refuses values that a kernel or an S3 request could never have sent, and on which others' programs would trip."""

import stat

from crushstore.namespace.model.bucket_records import LifecycleRule
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.records import Change, Details, Lock, Posix
from crushstore.namespace.undo.trash import MAX_KEEP_SECONDS

_TYPES = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO, stat.S_IFSOCK, stat.S_IFCHR, stat.S_IFBLK)
_ID, _TIME = range(1 << 32), range(1 - (1 << 63), 1 << 63)
_RANGES = {"mode": range(1 << 16), "uid": _ID, "gid": _ID, "atime_ns": _TIME, "mtime_ns": _TIME, "ctime_ns": _TIME}
_TARGET_BYTES = 4095
_MAX_RULES, _MAX_TAGS, _MAX_TEXT = 1000, 10, 1024


def _require(valid: object, what: str) -> None:
    if not valid:
        raise refusal(Code.INVALID_ARGUMENT, f"{what} is not valid")


def _check_fields(record: Posix | Change) -> None:
    for name, allowed in _RANGES.items():
        if (value := getattr(record, name)) is not None and value not in allowed:
            _require(False, f"that {name}")
    if record.xattrs:
        _require(all(0 < len(name) < 256 and 0 not in name for name in record.xattrs), "an extended attribute's name")


def _check_posix(posix: Posix) -> None:
    _check_fields(posix)
    _require(stat.S_IFMT(posix.mode) in _TYPES and posix.device in _ID, "that type of file")
    if target := posix.target:
        _require(stat.S_ISLNK(posix.mode) and len(target) <= _TARGET_BYTES and 0 not in target, "that link's target")


def _check_tags(tags: dict[str, str]) -> None:
    fit = all(0 < len(name) <= 128 and len(value) <= 256 for name, value in tags.items())
    _require(fit and len(tags) <= _MAX_TAGS, "that set of tags")


def check_details(details: Details) -> None:
    if details.posix:
        _check_posix(details.posix)
    if details.tags:
        _check_tags(details.tags)
    if details.retention:
        _require(0 < details.retention.until_ns in _TIME, "that retention's date")


def check_change(change: Change) -> None:
    _check_fields(change)
    retention = None if change.retention == "none" else change.retention
    check_details(Details(posix=change.default_posix, tags=change.tags or {}, retention=retention))


def check_lock(lock: Lock) -> None:
    _require(0 <= lock.start < lock.end <= 1 << 63 and lock.pid in _ID, "that lock")


def check_lifecycle(rules: tuple[LifecycleRule, ...]) -> None:
    _require(len(rules) <= _MAX_RULES, f"a lifecycle of over {_MAX_RULES} rules")
    for rule in rules:
        _check_tags(rule.tags)
        days = (
            count for count in (rule.expire_days, rule.noncurrent_days, rule.abort_upload_days) if count is not None
        )
        fits = max(len(rule.id), len(rule.prefix)) <= _MAX_TEXT and rule.keep_noncurrent >= 0
        _require(fits and all(0 < count < 1 << 31 for count in days), f"the lifecycle rule {rule.id[:80]!r}")


def bounded_seconds(seconds: float | None) -> float | None:
    if seconds is not None and not seconds >= 0:
        raise refusal(Code.INVALID_ARGUMENT, f"{seconds} is not a duration")
    return seconds and min(seconds, MAX_KEEP_SECONDS)
