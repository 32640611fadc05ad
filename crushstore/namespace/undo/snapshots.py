"""A bucket's snapshots. Taking or removing one is a change to the bucket, which every shard makes at one moment."""

import builtins
import time
from functools import partial
from typing import Literal

import msgspec
from msgspec.structs import asdict, replace

from crushstore.namespace.model.bucket_records import BucketInfo, Schedule, Snapshot
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.names import check_snapshot_name, encode_key
from crushstore.namespace.model.records import ADMIN, Record
from crushstore.namespace.moves.buckets import change_bucket, configure_bucket
from crushstore.namespace.routing.listing import has_keys_under
from crushstore.namespace.routing.route import Route
from crushstore.namespace.undo.differences import differences
from crushstore.namespace.undo.restoring import Item, Progress, Restored, head_of, make_so, open_reader
from crushstore.placement.features import Feature, require_feature

MAX_SNAPSHOTS = 1024
_MOST_BYTES = 2 << 20  # Each has its own table of renamed folders.
_PERIOD_DAYS = {"hourly": 1 / 24, "daily": 1, "weekly": 7}


class Changed(Record):
    key: str
    change: Literal["added", "removed", "changed"]
    size: int  # The later one, unless it was removed.


def _with_new(info: BucketInfo, name: str, time_ns: int, user: str, period: str = "") -> BucketInfo:
    if any(snapshot.name == name for snapshot in info.snapshots):
        raise refusal(Code.EXISTS, f"the snapshot {info.name}@{name} already exists")
    if len(info.snapshots) >= MAX_SNAPSHOTS or len(msgspec.msgpack.encode(info.snapshots)) > _MOST_BYTES:
        raise refusal(Code.NOT_SUPPORTED, f"{info.name} has as many snapshots as it can. Remove some")
    if info.by_folder and not info.has_hints:
        raise refusal(Code.INVALID_BUCKET_STATE, f"{info.name} is being converted. Take the snapshot when that is done")
    number = info.snapshots_taken + 1
    snapshot = Snapshot(name, number, time_ns, user, period, info.prefixes)
    return replace(info, snapshots=(*info.snapshots, snapshot), snapshots_taken=number)


def _on_schedule(info: BucketInfo, now_ns: int) -> BucketInfo:
    """With each snapshot that is due, and without those that are one too many."""
    for period, count in asdict(info.settings.schedule or Schedule()).items():
        length_ns = _period_ns(info, period)
        own = [snapshot for snapshot in info.snapshots if snapshot.period == period]
        name = time.strftime(f"{period}-%Y%m%d-%H%M%S", time.gmtime(now_ns // 10**9))
        is_due = not own or own[-1].created_ns // length_ns < now_ns // length_ns
        if count and is_due and all(snapshot.name != name for snapshot in info.snapshots):
            dropped = own[: max(0, len(own) + 1 - count)]
            info = replace(info, snapshots=tuple(each for each in info.snapshots if each not in dropped))
            info = _with_new(info, name, now_ns, "", period)
    return info


def _period_ns(info: BucketInfo, period: str) -> int:
    return round(_PERIOD_DAYS[period] * info.settings.day_seconds * 10**9)


async def follow_schedule(route: Route) -> float:
    """Take the snapshots that are due. Returns the seconds until the next may be."""
    now_ns = route.client.environment.time_ns()
    if _on_schedule(route.info, now_ns) is not route.info:
        await change_bucket(route, lambda info: _on_schedule(info, now_ns))
    return (-route.client.environment.time_ns() % _period_ns(route.info, "hourly")) / 1e9 + 0.01


class Snapshots:
    """To read one, ask for the bucket `BUCKET@NAME`."""

    def __init__(self, route: Route, *, confined: bool = False) -> None:
        self._route = route
        self._confined = confined  # As for `Trash`.

    @property
    def _user(self) -> str:
        return self._route.actor.user if self._route.actor else ADMIN

    async def create(self, name: str) -> Snapshot:
        """It has every change that was acknowledged before the call, and none that began after it returned."""
        route = self._route
        require_feature(route.client.map.features, Feature.UNDO, "a snapshot")
        check_snapshot_name(name)
        info = await change_bucket(
            route, lambda info: _with_new(info, name, route.client.environment.time_ns(), self._user)
        )
        return info.snapshots[-1]

    async def list(self) -> builtins.list[Snapshot]:
        """Oldest first."""
        await self._route.refresh()
        return [replace(snapshot, prefixes=()) for snapshot in self._route.info.snapshots]

    async def remove(self, name: str) -> None:
        """A file of it that is open stays readable."""

        def without(info: BucketInfo) -> BucketInfo:
            if self._user not in (info.owner, ADMIN):
                raise refusal(Code.READ_ONLY, f"only the owner of {info.name} may remove its snapshots")
            gone = info.snapshot_named(name)
            return replace(info, snapshots=tuple(snapshot for snapshot in info.snapshots if snapshot is not gone))

        await change_bucket(self._route, without)

    async def schedule(self, *, hourly: int = 0, daily: int = 0, weekly: int = 0) -> None:
        """Have the cluster take them, and keep that many. With 0 it takes no more, and leaves those that it took."""
        require_feature(self._route.client.map.features, Feature.UNDO, "a snapshot")
        counts = hourly, daily, weekly
        if min(counts) < 0 or sum(counts) > MAX_SNAPSHOTS:
            raise refusal(Code.INVALID_ARGUMENT, f"a schedule keeps from 0 to {MAX_SNAPSHOTS} snapshots in all")
        schedule = Schedule(*counts) if any(counts) else None
        await configure_bucket(self._route, lambda settings: replace(settings, schedule=schedule))

    def _view(self, name: str) -> Route:
        route = self._route
        return Route(route.session, route.table.as_of(route.info.snapshot_named(name)))

    async def diff(self, first: str, second: str | None = None, path: str = "") -> builtins.list[Changed]:
        """What happened from one snapshot to another, or to now, in order of key."""
        live = self._route
        live.require_writable()
        await live.refresh()
        one, other = self._view(first), live if second is None else self._view(second)
        if one.info.viewed and other.info.viewed and one.info.viewed.number > other.info.viewed.number:
            pairs = [(key, after, before) for key, before, after in await differences(live, other, one, path)]
        else:
            pairs = await differences(live, one, other, path)
        return [
            Changed(key, "changed" if before else "added", after.size)
            if after
            else Changed(key, "removed", before.size if before else 0)
            for key, before, after in pairs
        ]

    async def restore(self, name: str, path: str = "", *, progress: Progress | None = None) -> Restored:
        """Make a file, a folder or the whole bucket what it was. What that replaces or deletes goes to the trash."""
        live = self._route
        live.require_writable()
        await live.refresh()
        view = self._view(name)
        if (
            path
            and not await head_of(view, encode_key(path))
            and not await has_keys_under(view, path.rstrip("/") + "/")
        ):
            raise refusal(Code.NO_SUCH_KEY, f"{live.info.name}@{name} has no file or folder {path}")
        pairs = []
        for key, then, now in await differences(live, view, live, path):
            opener = partial(open_reader, view, encode_key(key))
            item = Item(key, then.size, opener, then.file_id if then.links else 0) if then else None
            pairs.append((item, key, now))
        return await make_so(live, pairs, progress, confined=self._confined)
