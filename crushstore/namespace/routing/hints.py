"""Hints: how a folder's own shard knows of subfolders that only their keys imply.

Every folder above a live key has a head or a hint among its parent's entries, so a name with neither is missing for
certain. A hint may be stale, so it is checked before it is shown.

Before a shard takes a folder's first key it gives out a ticket, and `Route` redeems that once it has added the hint.
To drop a hint, mark it, close the folder's shards while they are empty, which voids their tickets, and drop it if the
mark stands. A writer's ticket is then either void, or newer than the mark, which its request for the hint takes away.
"""

from collections.abc import Iterable, Mapping

from crushstore.namespace.calls.folders import DeleteFolder, DoubtHint, DropHint, ProbeFolders
from crushstore.namespace.routing.route import Route
from crushstore.namespace.routing.session import Table

type Moves = dict[str, set[int]]  # What each shard has said of its folder moves.

_DESCENTS = 32


async def _probe(
    route: Route, table: Table, asked: Mapping[str, list[bytes]], moves: Moves, *, closes: bool = False
) -> list[tuple[bytes, bool | bytes]]:
    answers = await route.read_shards(table, {shard: ProbeFolders(0, asked[shard], closes) for shard in asked})
    found: list[tuple[bytes, bool | bytes]] = []
    for shard, answer in zip(asked, answers, strict=True):
        moves.setdefault(shard, set()).add(answer.folder_moves)
        found += zip(asked[shard], answer.found, strict=True)
    return found


async def stale_among(route: Route, table: Table, folders: list[bytes], moves: Moves) -> set[bytes]:
    """Those of some hinted folders that have nothing under them. It follows each one's first hint down to a key."""
    tops, stale, unsure = dict(zip(folders, folders, strict=True)), set[bytes](), list[bytes]()
    for _ in range(_DESCENTS):
        if not tops:
            break
        asked: dict[str, list[bytes]] = {}
        for folder in tops:
            asked.setdefault(table.shard_at(table.places.of_folder(folder)), []).append(folder)
        deeper = {}
        for folder, found in await _probe(route, table, asked, moves):
            if isinstance(found, bytes):
                deeper[found] = tops[folder]
            elif not found and tops[folder] == folder and len(table.shards_of_folder(folder)) == 1:
                stale.add(folder)
            elif not found:
                unsure.append(tops[folder])
        tops = deeper
    if unsure := [*unsure, *tops.values()]:
        everywhere = await _probe(route, table, dict.fromkeys(table.names, unsure), moves)
        stale |= set(unsure) - {folder for folder, found in everywhere if found is True}
    if new := sorted(stale - route.session.retiring):
        route.session.retiring.update(new)
        route.session.in_background(retire_all(Route(route.session, table), new))
    return stale


async def _close(route: Route, folder: bytes) -> tuple[str, list[bool | bytes]]:
    """Mark a folder's hint and close its shards. Returns the mark, and what they still have under it."""
    mark = await route.call(DoubtHint(0, folder))

    async def attempt(table: Table, again: bool) -> list[bool | bytes]:
        asked = {shard: [folder] for shard in table.shards_of_folder(folder)}
        return [found for _, found in await _probe(route, table, asked, {}, closes=True) if found]

    return mark, await route.retrying(attempt)


async def _retire(route: Route, folder: bytes) -> None:
    """Drop the hints of an empty folder and of those in it, deepest first. It stops at the first sign of life."""
    path = [folder]
    while path:
        mark, found = await _close(route, path[-1])
        if True in found:
            return
        if found:
            path += [hinted for hinted in found[:1] if isinstance(hinted, bytes)]
        elif not await route.call(DropHint(0, path.pop(), mark)):
            return


async def retire_all(route: Route, folders: Iterable[bytes]) -> None:
    try:
        for folder in folders:
            await _retire(route, folder)
    finally:
        route.session.retiring.difference_update(folders)


async def remove_if_plainly_empty(route: Route, folder: bytes) -> bool:
    """Delete a folder's head and its hint in one commit. False if its shards have a head or a hint under it."""
    mark, found = await _close(route, folder)
    if not found:
        await route.call(DeleteFolder(0, folder, mark=mark))
    return not found
