"""What a shard checks before it changes a head, so that no front end can go around it."""

import msgspec

from crushstore.errors import TOO_LARGE, MethodError
from crushstore.namespace.model.codes import Code, Signal, refusal
from crushstore.namespace.model.records import Change, Condition, Details, Head, Posix
from osd.methods.shard.slot import Slot
from osd.methods.shard.state import encode

XATTR_BYTES = 256 << 10
DETAILS_BYTES = 2 << 20


def linked(head: Head) -> MethodError:
    return refusal(Signal.LINKED, detail=encode(head))


def stale(slot: Slot) -> MethodError:
    return refusal(Code.STALE, f"{slot} was replaced, renamed or deleted")


def check_condition(slot: Slot, head: Head | None, condition: Condition) -> None:
    if condition.file_id is not None and (head is None or head.file_id != condition.file_id):
        raise stale(slot)
    if condition.twin_absent and slot.twin():
        raise refusal(Code.PRECONDITION_FAILED, f"the name of {slot} is taken")
    if head is None:
        if condition.etag is not None:
            raise refusal(Code.NO_SUCH_KEY, f"{slot} does not exist")
        return
    if condition.absent or condition.not_etag == "*":
        raise refusal(Code.PRECONDITION_FAILED, f"{slot} already exists")
    if head.link and condition.needs_content:
        raise linked(head)
    if not condition.matches(head):
        raise refusal(Code.PRECONDITION_FAILED, f"{slot} is not as the condition requires")


def check_lockable(slot: Slot, details: Details | Change) -> None:
    if (details.retention or details.legal_hold is not None) and not slot.shard.settings.object_lock:
        raise refusal(Code.NO_OBJECT_LOCK, f"the bucket {slot.shard.state.info.name} does not have object lock")


def check_size(slot: Slot, details: Details) -> None:
    if len(encode(details)) > DETAILS_BYTES:
        raise MethodError(TOO_LARGE, f"the metadata of {slot} would pass the limit of {DETAILS_BYTES} bytes")


def is_retained(slot: Slot, details: Details, bypass_governance: bool) -> bool:
    retention = details.retention
    if retention is None or retention.until_ns <= slot.shard.stored.time_ns:
        return False
    return retention.mode == "COMPLIANCE" or not bypass_governance


def check_removable(slot: Slot, head: Head, bypass_governance: bool) -> None:
    if head.details.legal_hold:
        raise refusal(Code.RETAINED, f"version {head.version} of {slot} is under a legal hold")
    if is_retained(slot, head.details, bypass_governance):
        raise refusal(Code.RETAINED, f"version {head.version} of {slot} is under retention")


def changed_details(slot: Slot, details: Details, change: Change) -> Details:
    check_lockable(slot, change)
    new = msgspec.structs.replace(details)
    if change.attributes:
        merged = details.attributes | change.attributes
        new.attributes = {name: value for name, value in merged.items() if value is not None}
    if change.tags is not None:
        new.tags = change.tags
    if change.legal_hold is not None:
        new.legal_hold = change.legal_hold
    if change.retention is not None:
        old, new.retention = details.retention, None if isinstance(change.retention, str) else change.retention
        extends = old and new.retention and new.retention.mode == old.mode and new.retention.until_ns >= old.until_ns
        if not extends and is_retained(slot, details, change.bypass_governance):
            raise refusal(Code.RETAINED, f"the retention of {slot} can only be extended")
    new.posix = _changed_posix(slot, details.posix or change.default_posix, change)
    check_size(slot, new)
    return new


def _changed_posix(slot: Slot, posix: Posix | None, change: Change) -> Posix | None:
    names = ("mode", "uid", "gid", "atime_ns", "mtime_ns", "ctime_ns")
    fields = {name: value for name in names if (value := getattr(change, name)) is not None}
    if posix is None:
        if fields or change.xattrs:
            raise refusal(Code.INVALID_ARGUMENT, f"{slot} has no POSIX fields yet, so the change needs default ones")
        return None
    if change.mode is not None:
        fields["mode"] = posix.mode & ~0o7777 | change.mode & 0o7777
    if change.xattrs:
        for name, value in change.xattrs.items():
            if name not in posix.xattrs and (value is None or change.xattrs_must == "exist"):
                raise refusal(Code.NO_SUCH_ATTRIBUTE, f"{slot} has no attribute {name!r}")
            if name in posix.xattrs and change.xattrs_must == "not exist":
                raise refusal(Code.EXISTS, f"{slot} already has the attribute {name!r}")
        xattrs = {name: value for name, value in (posix.xattrs | change.xattrs).items() if value is not None}
        if sum(len(name) + len(value) for name, value in xattrs.items()) > XATTR_BYTES:
            raise MethodError(TOO_LARGE, f"the attributes of {slot} would pass the limit of {XATTR_BYTES} bytes")
        fields["xattrs"] = xattrs
    return msgspec.structs.replace(posix, **fields)
