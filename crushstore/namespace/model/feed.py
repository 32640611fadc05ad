"""What a bucket's feed says of one change."""

from typing import Literal

from crushstore.namespace.model.actors import Actor
from crushstore.namespace.model.records import Record

type Deed = Literal[
    "put",  # A whole file, or a file that a mount made or wrote anew.
    "write",  # Some of a file's bytes.
    "update",  # Details, and no bytes.
    "restore",
    "delete",
    "expire",
    "rename",
    "exchange",  # Two large folders changed places.
    "link",
    "configure",  # This and the rest have no key, and say more in `detail`.
    "snapshot",
    "user",
    "group",
    "key",
]


class Entry(Record):
    """A rename is two entries, one among the changes of each name, unless it is `whole`."""

    time_ns: int
    action: Deed
    key: str  # As users saw it then. Empty for the bucket itself and its top folder.
    actor: Actor | None  # None for the cluster's own work.
    generation: int = 0  # The bucket's, when the change began.
    sequence: int = 0  # Rises within a shard.
    file_id: int = 0
    size: int = 0
    etag: str = ""
    version: str = ""  # Empty in a bucket that never kept versions.
    gone: bool = False  # It took a file or a version away from `key`.
    marker: bool = False  # It made a delete marker.
    other: str = ""  # The other name of a rename or a link.
    # The file has hard links. A change to it is one entry, under the name that it came through, if that is known.
    linked: bool = False
    whole: bool = False  # The folder `other` became `key` with all that is in it, and with its own head.
    detail: str = ""
    stored: bytes = b""  # The key of its head, if that is not `key`.

    @property
    def era(self) -> int:
        """A key changes shards only between eras. A folder that moves whole has one to itself."""
        return 2 * self.generation + self.whole
