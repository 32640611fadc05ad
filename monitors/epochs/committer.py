"""Turns changes into stored epochs. Several monitors may do so at once: the store's compare-and-swap orders them."""

import asyncio
from collections.abc import Callable, Collection

from crushstore.admin.calls import NO_QUORUM
from crushstore.errors import MethodError, UnavailableError
from crushstore.placement.cluster_map import ClusterMap, is_partial
from crushstore.placement.layout import Layout
from crushstore.wire.map_history import MapHistory
from monitors.epochs.transition import Proposal, advance, merged
from monitors.store import MapStore

RETRY_SECONDS = 0.5
MAX_WAITING_CHANGES = 10_000
# Every OSD and client works on each epoch, so in a large cluster changes wait to share one.
_MANY_OSDS = 50
_REST_SECONDS_FOR_EACH_OSD = 0.0005

# It may run several times, each on the map that it would then replace.
Change = Callable[[Layout], Proposal]


def unchanged(layout: Layout) -> Proposal:
    return Proposal(layout.map)


class Committer:
    def __init__(
        self,
        store: MapStore,
        cluster_map: ClusterMap,
        adopted: Callable[[Layout, Layout], None],
        spared: Callable[[], Collection[int]],
    ) -> None:
        self.layout = Layout(cluster_map)
        self.history = MapHistory()
        self.history.add(cluster_map)
        self.store = store
        self.frozen = ""  # Why the store cannot be reached, if it cannot.
        self._adopted = adopted
        self._spared = spared
        self._waiting: list[tuple[Change, object, asyncio.Future[int]]] = []
        self._wake = asyncio.Event()

    def commit(self, change: Change, kind: object = None) -> asyncio.Future[int]:
        """Resolve to a stored epoch that has the change, after `adopted` has been told of it.

        Waiting changes of one `kind` are `merged` into one step, since a step costs time for each PG.
        """
        if len(self._waiting) >= MAX_WAITING_CHANGES:
            raise MethodError(NO_QUORUM, "the monitor has too many changes waiting")
        done: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._waiting.append((change, kind or done, done))
        self._wake.set()
        return done

    async def write(self) -> None:
        """Store all that is waiting with one swap, again and again."""
        while True:
            await self._wake.wait()
            self._wake.clear()
            batch, self._waiting, epoch = self._waiting, [], self.layout.map.epoch
            try:
                refusals = await self._store([(change, kind) for change, kind, _ in batch])
            except UnavailableError as error:
                self.frozen = str(error)
                refusals = [MethodError(NO_QUORUM, f"the cluster map cannot change: {error}") for _ in batch]
            for (_, _, done), refusal in zip(batch, refusals, strict=True):
                if done.cancelled():
                    continue
                if refusal is None:
                    done.set_result(self.layout.map.epoch)
                else:
                    done.set_exception(refusal)
            if (osds := len(self.layout.map.osds)) >= _MANY_OSDS and self.layout.map.epoch != epoch:
                await asyncio.sleep(osds * _REST_SECONDS_FOR_EACH_OSD)

    async def _store(self, changes: list[tuple[Change, object]]) -> list[MethodError | None]:
        steps: dict[object, dict[int, Change]] = {}
        for index, (change, kind) in enumerate(changes):
            steps.setdefault(kind, {})[index] = change
        while True:
            # Even a refusal must be judged on the latest map, which another monitor may have written.
            await self._refresh()
            base = layout = self.layout
            spared = self._spared()
            refusals: list[MethodError | None] = [None] * len(changes)
            for step in steps.values():
                proposals = []
                for index, change in step.items():
                    try:
                        proposals.append(change(layout))
                    except MethodError as refusal:
                        refusals[index] = refusal
                if proposals:
                    layout = advance(layout, merged(layout.map, proposals), spared)
            if layout is base or await self.store.swap(base.map.epoch, layout.map):
                self._adopt(layout)
                return refusals

    async def follow(self) -> None:
        """Take up what other monitors store."""
        while True:
            try:
                await self._refresh()
                await self.store.changed(self.layout.map.epoch)
            except UnavailableError as error:
                self.frozen = str(error)
                await asyncio.sleep(RETRY_SECONDS)

    async def _refresh(self) -> None:
        known = self.layout.map.epoch
        stored = await self.store.read()
        if stored.epoch < known:
            raise UnavailableError(f"its store is at epoch {stored.epoch}, behind the cluster's {known}")
        self.frozen = ""
        self.learn(stored)

    def learn(self, stored: ClusterMap) -> None:
        """Take a map that some monitor has stored, if it is newer."""
        if (
            stored.epoch > self.layout.map.epoch
            and stored.cluster == self.layout.map.cluster
            and not is_partial(stored)
        ):
            self._adopt(Layout(stored, self.layout))

    def _adopt(self, layout: Layout) -> None:
        if layout.map.epoch > self.layout.map.epoch:
            before, self.layout = self.layout, layout
            self.history.add(layout.map)
            self._adopted(before, layout)
