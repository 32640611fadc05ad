"""The last few maps that a process held, so that a map can travel as its changes."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from crushstore.placement.cluster_map import ClusterMap
from crushstore.placement.map_changes import TABLES, Difference, applied, difference
from crushstore.wire.messages import MapChanges, NewMap, WatchMap

KEPT_MAPS = 16

_decode = msgspec.msgpack.Decoder(Difference).decode


def _digest(cluster_map: ClusterMap) -> int:
    ordered = replace(cluster_map, **{name: sorted(getattr(cluster_map, name).items()) for name in TABLES})
    return xxh3_64_intdigest(msgspec.msgpack.encode(ordered))


class MapHistory:
    def __init__(self) -> None:
        self._maps: dict[int, ClusterMap] = {}
        self._news: dict[int, MapChanges] = {}  # Each is encoded once, however many are told.
        self._epoch = 0

    def add(self, latest: ClusterMap) -> None:
        self._epoch, self._news = latest.epoch, {}
        self._maps[latest.epoch] = latest
        if len(self._maps) > KEPT_MAPS:
            del self._maps[next(iter(self._maps))]

    def news(self, since: int) -> NewMap | MapChanges:
        """The latest map, for someone who holds that epoch. Release 0.1.0 takes only whole maps: pass 0 for it."""
        latest, old = self._maps[self._epoch], self._maps.get(since)
        if old is None or old.pg_bits != latest.pg_bits or not latest.features:
            return NewMap(latest)
        if since not in self._news:
            encoded = msgspec.Raw(msgspec.msgpack.encode(difference(old, latest)))
            self._news[since] = MapChanges(since, _digest(old), latest.epoch, encoded)
        return self._news[since]

    def read(self, news: NewMap | MapChanges, reply: Callable[[WatchMap], None]) -> ClusterMap | None:
        """The map that it brings, if any. If it builds on an epoch that is not held, the sender is asked again."""
        if isinstance(news, NewMap):
            return news.map
        if news.epoch <= self._epoch:
            return None
        old = self._maps.get(news.since)
        # After `recover`, an epoch's number may be used again. A later release may have fields that this one dropped.
        if old is not None and _digest(old) == news.digest:
            return applied(old, _decode(news.difference))
        reply(WatchMap(self._epoch if old is None else 0))
        return None
