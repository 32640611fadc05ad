"""Which moves a call of `mv` stands for. Targets are those that fsspec's `cp` would choose."""

import errno
from collections.abc import AsyncIterator, Sequence
from glob import has_magic
from typing import Any, NamedTuple

from fsspec.utils import other_paths, stringify_path

type Paths = str | Sequence[str]


class Move(NamedTuple):
    old: str
    new: str
    merged: bool = False  # What was in this folder has gone into one that was there, so only its own key is left.


async def plan(fs: Any, path1: Paths, path2: Paths) -> list[Move]:
    moves = [move async for move in _moves(fs, path1, path2) if move.old != move.new]
    waiting, taken = {move.old for move in moves}, set()
    for old, new, merged in moves:
        waiting.discard(old)
        if not merged and (new in taken or new in waiting):
            raise OSError(errno.EEXIST, f"nothing was moved, since {old} would replace another of the sources", new)
        taken.add(new)
    return moves


async def _moves(fs: Any, path1: Paths, path2: Paths) -> AsyncIterator[Move]:
    strip = fs._strip_protocol
    if isinstance(path2, list):
        for old, new in zip(path1, path2, strict=True):
            yield Move(strip(old), strip(new))
        return
    source, target = stringify_path(path1), stringify_path(path2)
    if isinstance(source, str) and has_magic(source) and not await fs._exists(source):
        found = await fs._glob(source, detail=True)
        if not found:
            raise FileNotFoundError(errno.ENOENT, "nothing matches", source)
        folders = {name for name, info in found.items() if info["type"] == "directory"}
        names = sorted(found)
        for old, new in zip(names, other_paths(names, strip(target), len(names) == 1 and not folders), strict=True):
            if not any(old[:at] in folders for at, letter in enumerate(old) if letter == "/"):
                async for move in _merging(fs, old, new, old in folders):
                    yield move
    elif isinstance(source, str) and source.endswith("/") and await fs._isdir(target):
        async for move in _merging(fs, strip(source), strip(target), await fs._isdir(source)):
            yield move
    else:
        names = [strip(source)] if isinstance(source, str) else await fs._expand_path(source)
        into = len(names) > 1 or target.endswith("/") or await fs._isdir(target)
        for old in names if names != [strip(target)] else ():
            yield Move(old, f"{strip(target)}/{old.rpartition('/')[2]}" if into else strip(target))


async def _merging(fs: Any, old: str, new: str, is_folder: bool) -> AsyncIterator[Move]:
    """A folder moves whole, unless its target is a folder already."""
    merged = is_folder and old != new and await fs._isdir(new)
    for info in await fs._ls(old) if merged else ():
        async for move in _merging(fs, info["name"], new + info["name"][len(old) :], info["type"] == "directory"):
            yield move
    yield Move(old, new, merged)
