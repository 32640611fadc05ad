"""Who changed a file, and how."""

from typing import Literal, Protocol

from crushstore.namespace.model.records import FrozenRecord

type Action = Literal[
    "put",  # A whole file: a put, a copy, or an upload that was completed.
    "restore",  # From the trash, a snapshot or an old version.
    "flush",  # An open file's edits.
    "truncate",  # A flush that keeps none of the old bytes, as after `O_TRUNC`.
    "update",  # Details, and no bytes.
    "lock",
    "delete",
    "expire",  # By a lifecycle rule, or because the bucket was removed.
    "rename",  # The key is the source if it is left without a head, and otherwise the target.
    "link",
    "unlink",  # A hard-linked file's shared head lost a name.
]


class Actor(FrozenRecord, frozen=True):
    """A front end's word for who is calling. It is recorded, and grants nothing."""

    user: str  # Empty for a request that nobody signed.
    via: str  # The front end: "s3", "webhdfs", "mount", "command", "dashboard" or "python".
    address: str  # The client's address, or the name of the cluster's host that it runs on.
    operation: str = ""  # Over S3, the request's name.


class Cause(Protocol):
    """A call or a move that changes a head."""

    @property
    def action(self) -> Action: ...

    @property
    def actor(self) -> Actor | None:
        """None for the cluster's own work."""
