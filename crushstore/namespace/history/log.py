"""A bucket's log: who changed what, when and how. Changes to users, groups and keys have one log for all buckets."""

import asyncio
import heapq
from collections.abc import AsyncIterator
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from crushstore.admin.consumers import Cursor
from crushstore.client import Client
from crushstore.namespace.calls.users import ReadUserLog
from crushstore.namespace.history.reader import Feed
from crushstore.namespace.model.bucket_records import BucketSettings
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.feed import Deed, Entry
from crushstore.namespace.model.names import encode_prefix, is_within
from crushstore.namespace.model.objects import USERS
from crushstore.namespace.model.records import Record
from crushstore.namespace.moves.buckets import configure_bucket
from crushstore.namespace.routing.route import Route
from crushstore.placement.features import Feature, require_feature

MAX_KEEP_SECONDS = 3650 * 86400
_POLL_SECONDS = 0.2


class LogRow(Record):
    time_ns: int
    action: Deed
    key: str  # Empty for a change to the bucket or to a user.
    user: str  # Or "anonymous", or "cluster" for a lifecycle rule or a schedule.
    via: str
    address: str
    size: int
    version: str
    source: str  # Of a rename or a link, as is `target`. `key` is one of the two.
    target: str
    detail: str


class Bookmark(Record):
    cursor: Cursor
    since_ns: int
    users_after: int = 0


class LogPage(Record):
    rows: list[LogRow]
    bookmark: bytes  # Where the next page begins.
    more: bool


def row_of(entry: Entry) -> LogRow:
    actor, key, other = entry.actor, entry.key, entry.other
    user, via, address = (actor.user or "anonymous", actor.via, actor.address) if actor else ("cluster", "", "")
    source, target = ((key, other) if entry.gone else (other, key)) if other else ("", "")
    detail = entry.detail or (actor.operation if actor and entry.action == "update" else "")
    return LogRow(
        entry.time_ns, entry.action, key, user, via, address, entry.size, entry.version, source, target, detail
    )


def _concerns(entry: Entry, path: str) -> bool:
    if entry.whole:
        return any(is_within(folder, path) or path.startswith(folder) for folder in (entry.key, entry.other))
    # A rename has an entry under each name. One row will do.
    return is_within(entry.key, path) and not (entry.gone and entry.other and is_within(entry.other, path))


async def user_entries(client: Client, after: int, since_ns: int, until_ns: int | None = None) -> list[Entry]:
    entries: list[Entry] = []
    while Feature.FEED in client.map.features and (page := await client.call(USERS, ReadUserLog(after, since_ns))):
        entries += page
        after = page[-1].sequence
    return [entry for entry in entries if until_ns is None or entry.time_ns <= until_ns]


async def user_rows(
    client: Client, since_seconds: float | None = None, *, follow: bool = False
) -> AsyncIterator[LogRow]:
    """The changes to users, groups and keys, oldest first."""
    after, since_ns = 0, 0 if since_seconds is None else max(0, client.environment.time_ns() - int(since_seconds * 1e9))
    while True:
        for entry in await user_entries(client, after, since_ns):
            after = entry.sequence
            yield row_of(entry)
        if not follow:
            return
        await asyncio.sleep(_POLL_SECONDS)


class Log:
    def __init__(self, route: Route, *, with_users: bool = True) -> None:
        self._route = route
        self._with_users = with_users

    async def keep(self, seconds: int) -> None:
        """Log every change from now on, and keep each for that long. 0 turns the log off, and erases it."""
        require_feature(self._route.client.map.features, Feature.FEED, "the log")
        if not 0 <= seconds <= MAX_KEEP_SECONDS:
            raise refusal(Code.INVALID_ARGUMENT, f"the log keeps a change for at most {MAX_KEEP_SECONDS // 86400} days")

        def changed(old: BucketSettings) -> BucketSettings:
            began = old.log_began if old.log_seconds else (self._route.info.generation, now_ns)
            return replace(old, log_seconds=seconds, log_began=began if seconds else (0, 0))

        now_ns = self._route.client.environment.time_ns()
        await configure_bucket(self._route, changed, lambda *_: f"log_seconds={seconds}")

    async def rows(
        self, path: str = "", *, since_seconds: float | None = None, follow: bool = False
    ) -> AsyncIterator[LogRow]:
        """What happened to a file, a folder or the whole bucket, oldest first. With `follow` it never ends."""
        bookmark = b""
        while True:
            page = await self.page(path, since_seconds, bookmark)
            bookmark = page.bookmark
            for row in page.rows:
                yield row
            if not page.more:
                if not follow:
                    return
                await asyncio.sleep(_POLL_SECONDS)

    async def _begin(self, since_seconds: float | None) -> Bookmark:
        route = self._route
        route.require_writable()
        await route.refresh()
        seconds = route.info.settings.log_seconds
        if since_seconds is not None:
            seconds = min(seconds, int(since_seconds))
        since_ns = max(0, route.client.environment.time_ns() - seconds * 10**9)
        return Bookmark(await Feed(route).seek(since_ns), since_ns)

    async def page(self, path: str, since_seconds: float | None, bookmark: bytes) -> LogPage:
        route = self._route
        encode_prefix(path)
        mark = _decode(bookmark) if bookmark else await self._begin(since_seconds)
        batch = await Feed(route).read(mark.cursor, mentioning=path, by_time=True)
        if not route.info.settings.log_seconds:
            name = route.info.name
            raise refusal(Code.INVALID_BUCKET_STATE, f"{name} has no log. To start it: crushstore log keep {name} 30d")
        # What a mirror still needs from before the log began is not the whole story of that time.
        generation, began_ns = route.info.settings.log_began
        entries = [entry for entry in batch.entries if entry.generation >= generation and _concerns(entry, path)]
        mark.cursor = batch.cursor
        if self._with_users and not path:
            until_ns = max((entry.time_ns for entry in batch.entries), default=0) if batch.more else None
            users = await user_entries(route.client, mark.users_after, max(mark.since_ns, began_ns), until_ns)
            mark.users_after = max((entry.sequence for entry in users), default=mark.users_after)
            entries = list(heapq.merge(entries, users, key=attrgetter("time_ns")))
        return LogPage([*map(row_of, entries)], msgspec.msgpack.encode(mark), batch.more)


def _decode(bookmark: bytes) -> Bookmark:
    try:
        mark = msgspec.msgpack.decode(bookmark, type=Bookmark)
        lows, sequences = mark.cursor.lows, mark.cursor.sequences
        if lows[:1] == (0,) and len(lows) == len(sequences) and all(0 <= each < 1 << 62 for each in sequences):
            return mark
    except msgspec.DecodeError:
        pass
    raise refusal(Code.INVALID_ARGUMENT, "that is not a bookmark of this log")
