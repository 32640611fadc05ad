"""The calls of an open file."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from crushstore.namespace.calls.files import (
    KeyCall,
)
from crushstore.namespace.model.file.edits import Edit
from crushstore.namespace.model.records import (
    Change,
    Details,
    Head,
    Lock,
)


class FlushFile(KeyCall[tuple[Head, str]]):
    """Returns the new head, and the ETag that the file had before."""

    effect: ClassVar[Literal["read", "write", "free"]] = "write"
    action = "flush"
    file_id: int
    edits: list[Edit]
    page_runs: int
    change: Change | None = None
    session: int = 0  # If set, it must still hold a lock.
    compacts: str | None = None  # The edits only lay out anew the bytes that have this ETag.
    creates: Details | None = None  # The file is new, so its name must be free.
    name: bytes = b""  # Of a hard-linked file: the one under which the trash keeps what a truncation drops.
    key_name: str | None = None  # The edits are sealed, and from now on the file is.


class ShrinkFile(FlushFile):
    """A flush that only truncates or punches holes, so it frees space and a full cluster takes it."""

    effect = "free"


class CheckRoom(KeyCall[int | None]):
    """Changes nothing, but is refused as a write of `size` more bytes would be. Returns how many more would fit too."""

    effect = "write"
    size: int


class LockFile(KeyCall[Head]):
    effect = "free"
    action = "lock"
    file_id: int
    lock: Lock
    release: bool
    holding: bool  # The session believes that it has locks.
    expired: Sequence[int] = ()  # Sessions whose locks are to be broken.


class DropLink(KeyCall[None]):
    effect = "free"
    action = "unlink"
    idempotent = True
    link: int
