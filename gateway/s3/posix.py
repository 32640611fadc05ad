"""Modes, owners and symbolic links. As in s3fs, a link is an object whose bytes are its target."""

import time
from hashlib import md5

from msgspec.structs import replace

from crushstore.namespace.model.file.metadata import posix_in
from crushstore.namespace.model.records import ADMIN, Details, Head


def take_posix(key: str, user: str | None, details: Details, body: bytes | None = None) -> None:
    if "mode" in details.metadata and details.posix is None:
        details.posix = posix_in(details.metadata, key.endswith("/"), time.time_ns(), body, trusted=user == ADMIN)


def link_target(head: Head) -> bytes:
    return head.details.posix.target if head.details.posix and not head.size else b""


def as_object(head: Head) -> Head:
    target = link_target(head)
    return replace(head, size=len(target), body_bytes=len(target), etag=md5(target).hexdigest()) if target else head
