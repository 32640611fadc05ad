"""Keeps this client's holds alive, so that what it is still writing or reading is not collected."""

import asyncio
import itertools
import weakref
from collections.abc import Sequence

from crushstore.client import Client
from crushstore.namespace.calls.chunks import AreHeld, RenewHolds
from crushstore.namespace.model.objects import holds_name
from crushstore.tasks import ignore


def blob_hold(blob: bytes) -> int:
    return int.from_bytes(blob[:8])


class Hold:
    """Lasts until it is released or nothing refers to it."""

    __slots__ = ("__weakref__", "id", "released", "revision")

    def __init__(self, held: int, revision: int) -> None:
        self.id = held
        self.revision = revision
        self.released = False

    def release(self) -> None:
        self.released = True


class Holds:
    def __init__(self, client: Client, lock_seconds: float) -> None:
        self._client = client
        self._lock_seconds = lock_seconds
        self._holds: weakref.WeakValueDictionary[int, Hold] = weakref.WeakValueDictionary()
        self._locks: weakref.WeakValueDictionary[int, Hold] = weakref.WeakValueDictionary()
        self._numbers = itertools.count()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def _garbage_seconds(self) -> float:
        return max(1, self._client.map.settings.garbage_delay_seconds)

    def take(self, held: int, revision: int = 0) -> Hold:
        """Costs no call: garbage waits longer than the first renewal does."""
        hold = self._holds[next(self._numbers)] = Hold(held, revision)
        self._schedule()
        return hold

    async def take_for_locks(self, session: int) -> Hold:
        hold = self._locks[next(self._numbers)] = Hold(session, 0)
        self._schedule()
        await self._client.call(holds_name(session), RenewHolds([(session, 0)], self._lock_seconds))
        return hold

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _schedule(self) -> None:
        if self._timer is None:
            seconds = min(self._garbage_seconds, self._lock_seconds) / 4
            self._timer = asyncio.get_running_loop().call_later(seconds, self._renew)

    def _renew(self) -> None:
        self._timer = None
        for holds, seconds in ((self._holds, self._garbage_seconds), (self._locks, self._lock_seconds)):
            batches: dict[str, list[tuple[int, int]]] = {}
            for hold in list(holds.values()):
                if not hold.released:
                    batches.setdefault(holds_name(hold.id), []).append((hold.id, hold.revision))
            for name, batch in batches.items():
                ignore(self._client.call(name, RenewHolds(batch, seconds), seconds=seconds))
                self._schedule()


async def are_held(client: Client, wanted: Sequence[tuple[int, int, int]], seconds: float) -> list[bool]:
    """For each id, first revision and last revision, whether anyone holds one of those."""
    batches: dict[str, list[tuple[int, int, int]]] = {}
    for item in wanted:
        batches.setdefault(holds_name(item[0]), []).append(item)
    calls = (
        AreHeld([(held, last) for held, _, last in batch], seconds, [first for _, first, _ in batch])
        for batch in batches.values()
    )
    answers = await asyncio.gather(*map(client.call, batches, calls, strict=True))
    held = dict(zip(itertools.chain(*batches.values()), itertools.chain(*answers), strict=True))
    return [held[item] for item in wanted]
