"""What a client is shown of a head, and what is taken from the details that it sends."""

from collections.abc import Callable

from msgspec.structs import replace

from crushstore.access import AccessDeniedError, allows, owner_of, owner_of_new
from crushstore.access.acl import ACL
from crushstore.access.decision import allows_under, for_version
from crushstore.access.needs import Need, Permit, to_do
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.records import Change, Details, Found, Head, Opened, Run, Seal
from crushstore.visits.checks import check_change, check_details

# Details that S3 shows only to those who may do these.
_GUARDED = {"tags": "s3:GetObjectTagging", "retention": "s3:GetObjectRetention", "legal_hold": "s3:GetObjectLegalHold"}


def to_get(key: str, head: Head, version: str | None = None) -> Need:
    if version is None:
        return to_do("s3:GetObject", key, head)
    return to_do(for_version("s3:GetObject"), key, head, {"s3:versionid": version})


def _elsewhere(head: Head) -> tuple[Run]:
    """In place of the runs. It says only that the bytes do not come with the head, and how many are not holes."""
    stored = head.size if head.pages else head.body_bytes + sum(run.length for run in head.runs)
    return (Run(0, stored, b"", 0, 1),)


def listed(permit: Permit, head: Head) -> Head:
    """What S3's listing tells."""
    details = Details(owner_of(permit.bucket.info, head.details), head.details.encrypted)
    return Head(
        head.file_id,
        head.size,
        head.etag,
        details,
        head.modified_ns,
        runs=_elsewhere(head),
        version=head.version,
        delete_marker=head.delete_marker,
    )


def shown(permit: Permit, key: str, head: Head) -> Head:
    """For whoever may read the file. It names each field that goes, so that a new one stays here."""
    old = head.details
    # A sealed body is longer than its bytes.
    elsewhere = head.runs or head.pages or (head.size > head.body_bytes if old.seal else head.size != head.body_bytes)
    details = Details(old.owner, old.encrypted, old.content_type, {}, old.metadata, old.posix, seal=old.seal)
    if old.tags or old.retention or old.legal_hold is not None or old.attributes:
        caller, info = permit.caller, permit.bucket.info
        for name, action in _GUARDED.items():
            if allows(caller, info, action, key, head):
                setattr(details, name, getattr(old, name))
        if ACL in old.attributes and allows(caller, info, "s3:GetBucketAcl"):
            details.attributes = {ACL: old.attributes[ACL]}
    return Head(
        head.file_id,
        head.size,
        head.etag,
        details,
        head.modified_ns,
        body_bytes=0 if elsewhere else head.size,
        runs=_elsewhere(head) if elsewhere else (),
        version=head.version,
        delete_marker=head.delete_marker,
        revision=head.revision,
        links=tuple(range(len(head.links))) if head.links else (),
    )


def with_body(shown_head: Head, found: Found) -> Found:
    """With the bytes, if they are the whole file."""
    if shown_head.runs:
        return Found(shown_head)
    size = shown_head.size
    return Found(shown_head, found.body[:size].ljust(size, b"\0") if isinstance(found, Opened) else found.body)


def seen(permit: Permit, key: str, head: Head, version: str | None = None) -> Head:
    """For whoever may list or change the file, and perhaps not read it."""
    return shown(permit, key, head) if permit.allows(to_get(key, head, version)) else listed(permit, head)


def shower(permit: Permit, prefix: str) -> Callable[[Permit, str, Head], Head]:
    """For the keys under a prefix. It spares asking for each where the rules treat all alike."""
    return shown if allows_under(permit.caller, permit.bucket.info, "s3:GetObject", prefix) else seen


def taken(permit: Permit, details: Details | None) -> Details:
    """The owner is the caller, whatever the client says."""
    owner = owner_of_new(permit.bucket.info, permit.caller.user)
    if details is None:
        return Details(owner)
    if details.attributes or details.encrypted:
        raise refusal(Code.NOT_SUPPORTED, "ACLs, stored headers and encryption with your own key are set over S3")
    check_details(details)
    return Details(
        owner,
        False,
        details.content_type,
        {},
        details.metadata,
        details.posix,
        details.tags,
        details.retention,
        details.legal_hold,
        details.seal and Seal(details.seal.key),
    )


def posix_part(change: Change) -> Change:
    check_change(change)
    return replace(change, attributes={}, tags=None, legal_hold=None, retention=None, bypass_governance=False)


def posix_only(change: Change) -> Change:
    if posix_part(change) != change:
        raise AccessDeniedError("Access denied: only modes, owners, times and extended attributes change this way.")
    return change
