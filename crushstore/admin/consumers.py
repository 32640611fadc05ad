"""The consumers of buckets' feeds, webhooks, and the lease of the one runner that serves them, all in one object."""

from bisect import bisect_right

import msgspec

from crushstore.client import Client
from crushstore.placement.features import Feature
from crushstore.placement.hashing import name_at
from crushstore.wire.call import Call

CONSUMERS = name_at(0xD000_0000, "consumers")
FORMAT = 1
LEASE_SECONDS = 8.0
NOT_THE_RUNNER = "NotTheRunner"


class Cursor(msgspec.Struct, frozen=True, array_like=True):
    """How far a feed has been read: a sequence for each range of places.

    A shard that a split makes takes its entries along and numbers on from its parent, so its parent's sequence holds.
    """

    lows: tuple[int, ...] = (0,)
    sequences: tuple[int, ...] = (0,)

    def at(self, place: int) -> int:
        return self.sequences[bisect_right(self.lows, place) - 1]

    def has_reached(self, mark: Cursor, slack: int = 0) -> bool:
        return all(self.at(low) + slack >= mark.at(low) for low in (*self.lows, *mark.lows))


class Progress(msgspec.Struct, frozen=True, array_like=True):
    cursor: Cursor
    ready: bool = True  # False while it has other work than the feed's, such as a first copy.
    stuck: str = ""  # Why it does not get on.
    behind_since_ns: int = 0  # When the oldest change that waits for it was made. 0 if none waits.


class Consumer(msgspec.Struct, frozen=True, array_like=True):
    format: int
    bucket: str
    bucket_id: int
    name: str  # Its kind, which may be followed by a slash and more.
    serial: int  # Tells it from one that had its name before.
    config: bytes  # It may hold a secret.
    every_change: bool  # Otherwise it needs only the latest entry for each key.
    progress: Progress
    dropped: int = 0  # Entries that passed the backlog's bound before it came to them.
    state: bytes = b""  # Its own, of up to 2 MiB. It is stored apart, and listed only when asked for.

    def __repr__(self) -> str:
        return f"Consumer({self.bucket!r}, {self.name!r})"

    @property
    def kind(self) -> str:
        return self.name.partition("/")[0]

    def lag_seconds(self, now_ns: int) -> float:
        since_ns = self.progress.behind_since_ns
        return max(0, now_ns - since_ns) / 1e9 if since_ns else 0.0


class PutConsumers(Call[None]):
    """Add `new` ones, and give others of the bucket another config."""

    effect = "write"
    bucket_id: int
    new: list[Consumer]
    configs: dict[str, bytes]


class RemoveConsumer(Call[None]):
    effect = "free"
    idempotent = True
    bucket_id: int
    name: str
    serial: int


class ListConsumers(Call[list[Consumer]]):
    """A page of them, by bucket id and name."""

    background = True
    bucket_id: int | None
    with_states: bool
    after: tuple[int, str] | None = None


class SaveProgress(Call[None]):
    effect = "free"
    background = True
    runner: int
    bucket_id: int
    name: str
    serial: int
    progress: Progress
    state: bytes | None  # None leaves it alone.


class CountDropped(Call[None]):
    effect = "free"
    bucket_id: int
    counts: dict[str, int]


class ClaimRunner(Call[int | None]):
    """Take or renew the lease. Returns a number that changes with the consumers' configs, or None if it is taken."""

    effect = "free"
    background = True
    runner: int
    host: str


class ReleaseRunner(Call[None]):
    effect = "free"
    runner: int


class IsRunnerWanted(Call[bool]):
    """Whether there are consumers, and no other host serves them."""

    background = True
    host: str


class Webhook(msgspec.Struct, frozen=True, array_like=True):
    format: int
    name: str
    url: str  # It may hold a secret.
    authority: str = ""  # PEM text of the certificates to trust, in place of the system's.

    def __repr__(self) -> str:
        return f"Webhook({self.name!r})"


class PutWebhook(Call[None]):
    effect = "write"
    webhook: Webhook


class RemoveWebhook(Call[None]):
    effect = "free"
    idempotent = True
    name: str


class ListWebhooks(Call[list[Webhook]]):
    background = True
    name: str | None = None


async def list_consumers(client: Client, bucket_id: int | None = None, *, with_states: bool = False) -> list[Consumer]:
    """Those of one bucket or of all, even one whose adding or removal has not finished."""
    consumers: list[Consumer] = []
    call = ListConsumers(bucket_id, with_states)
    while Feature.FEED in client.map.features and (page := await client.call(CONSUMERS, call)):
        consumers += page
        call = ListConsumers(bucket_id, with_states, (page[-1].bucket_id, page[-1].name))
    return consumers
