"""The calls on a shard that read and change whole files, and that reserve their blobs."""

from typing import ClassVar

from crushstore.namespace.model.actors import Action, Actor
from crushstore.namespace.model.records import (
    Change,
    Condition,
    Deleted,
    Details,
    Found,
    Head,
    Run,
    Written,
)
from crushstore.wire.call import Call


class _Looking[Result](Call[Result], kw_only=True):
    """Keyword-only fields travel last, after those of every subclass."""

    snapshot: int = 0  # The number of the one to read. 0 for the bucket as it is.


class ShardCall[Result](_Looking[Result]):
    generation: int  # The shard's stamp, as the caller knows it: see `stamp_of`. The route sets it.


class _Caused[Result](ShardCall[Result], kw_only=True):
    action: ClassVar[Action] = "update"  # What it is called if it changes a head.
    actor: Actor | None = None  # The route sets it, unless the call only reads.


class KeyCall[Result](_Caused[Result]):
    key: bytes


class GetHead(KeyCall[Head]):
    version: str | None = None
    markers: bool = False


class GetFile(KeyCall[Found]):
    version: str | None = None


class ReadListedFile(Call[bytes]):
    """The bytes of a file that keeps them all with its head. The ETag says which, so any copy may answer."""

    any_copy = True
    key: bytes
    etag: str


class LookUp(KeyCall[tuple[Found | None, Head | None]]):
    """The file at `key`, and the head of the folder of that name."""

    with_bytes: bool


class PutFile(KeyCall[Written]):
    effect = "write"
    action: ClassVar[Action] = "put"
    file_id: int
    etag: str
    details: Details
    body: memoryview
    condition: Condition | None = None
    run: Run | None = None  # In place of a body. Its blob must be reserved.


class DeleteFile(KeyCall[Deleted]):
    effect = "free"
    action = "delete"
    version: str | None = None
    condition: Condition | None = None
    bypass_governance: bool = False
    trash: bool = True


class UpdateHead(KeyCall[Head]):
    effect = "write"
    change: Change
    version: str | None = None
    condition: Condition | None = None
    name: bytes = b""  # Of a hard-linked file: the one that the change came through.


class ReserveBlob(KeyCall[int | None]):
    """Queue a blob's first `count` chunks as garbage before they are written. A commit takes them out again.

    Returns the place that they are queued at, which an OSD of the first release does not say.
    """

    effect = "write"
    blob: bytes
    count: int
    size: int
    extends: bool


class AbandonBlob(KeyCall[None]):
    """Queue the chunks of a blob that will never be committed, even if they were collected once before."""

    effect = "free"
    blob: bytes
    count: int
    size: int
