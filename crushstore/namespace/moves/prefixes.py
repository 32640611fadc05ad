"""When a folder is renamed by exchanging prefixes in its bucket's table, and keeping that table short."""

import functools

from msgspec.structs import replace

from crushstore.errors import MethodError
from crushstore.namespace.calls.folders import MeasureFolder
from crushstore.namespace.calls.moves import Fence, Verdict
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.paths import BENEATH
from crushstore.namespace.model.renaming import PREFIX_DRIFT_BYTES
from crushstore.namespace.moves.protocol import Move
from crushstore.namespace.routing.listing import list_folder
from crushstore.namespace.routing.route import Route
from crushstore.namespace.routing.session import Table

MAX_PREFIXES = 1024
_MAX_TABLE_BYTES = 128 << 10
_DOUBLING_PREFIXES = 128  # With each this many in the table, a folder needs twice the keys to get into it.


def _exchanged(table: Table, one: bytes, other: bytes) -> BucketInfo | None:
    """The bucket once two folders have changed places. None if its table cannot say so."""
    info = table.info
    if not info.has_hints or info.settings.versioning != "off" or one.startswith(other) or other.startswith(one):
        return None
    prefixes = table.places.paths.exchanged(one, other)
    if (
        len(prefixes) > MAX_PREFIXES
        or sum(len(seen) + len(stored) for seen, stored in prefixes) > _MAX_TABLE_BYTES
        or any(abs(len(seen) - len(stored)) > PREFIX_DRIFT_BYTES for seen, stored in prefixes)
    ):
        return None
    return replace(info, prefixes=prefixes, generation=info.generation + 1)


async def plan_exchange(route: Route, table: Table, one: bytes, other: bytes, *, both_move: bool) -> BucketInfo | None:
    """The bucket after the rename, if an exchange of prefixes is the way. None means that the keys are to move."""
    # A webhook is owed an event for each key.
    if table.info.settings.notifies or not (after := _exchanged(table, one, other)):
        return None
    least = route.session.tuning.large_folder_keys << len(table.info.prefixes) // _DOUBLING_PREFIXES
    keys = 0
    for source, target in ((one, other), (other, one))[: 1 + both_move]:
        measures = await route.read_shards(table, {shard: MeasureFolder(0, source, least) for shard in table.names})
        if len(target) > len(source) and any(long_keys for _, long_keys in measures):
            return None  # Only a visit to each key shows whether it would get too long.
        keys += sum(count for count, _ in measures)
    return after if keys >= least or len(after.prefixes) < len(table.info.prefixes) else None


async def _has_entries(route: Route, folder: bytes) -> bool:
    return bool((await list_folder(route, folder.decode(), "", 1)).entries)


async def _forget(route: Route, folder: bytes, table: Table, in_order: bool) -> None:
    """Store an empty folder where its parent would, if the folder that is stored there is empty too."""
    paths = table.places.paths
    other = paths.seen(paths.stored(folder) + BENEATH)[:-1]
    if (after := _exchanged(table, folder, other)) and not await _has_entries(route, other):
        async with Move(route.session, table.names, changes_bucket=True) as move:
            fence = Fence(move.id, prefixes=[folder, other], exchange=(folder, other), needs_empty=True)
            await move.fence(table, dict.fromkeys(table.names, fence), in_order=in_order)
            await move.commit(Verdict(True, info=after))
        route.table = route.session.adopt(after)


async def prune_prefixes(route: Route) -> None:
    """Take out of the table the folders that have since been emptied."""
    for folder, _ in reversed(route.info.prefixes):
        try:
            if not await _has_entries(route, folder):
                await route.retrying(functools.partial(_forget, route, folder))
        except MethodError as error:
            if error.code != Code.NOT_EMPTY:
                raise
