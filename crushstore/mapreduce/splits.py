"""Finds a job's input files, and divides them into the splits that map tasks read."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import PurePosixPath
from typing import NamedTuple

import msgspec

from crushstore.mapreduce import globs
from crushstore.mapreduce.job import JobError
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.model.names import split_path
from crushstore.namespace.model.records import BlockLocation, Found, Head
from crushstore.namespace.tree import head_or_none
from crushstore.tasks import gather_all

SMALLEST_SPLIT_BYTES = 4 << 20
LARGEST_SPLIT_BYTES = 128 << 20
SPLITS_FOR_EACH_WORKER = 3
# What a file costs beyond its bytes, as the bytes that could be mapped in that time.
OPEN_COST_BYTES = 4 << 10
PROCESS_COST_BYTES = 256 << 10
COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
UNREADABLE = (".lzma", ".tgz", ".br", ".7z", ".z", ".lz4", ".lzo", ".snappy", ".deflate", ".zip")
TYPICAL_COMPRESSION = 4
_LOCATED_AT_ONCE = 32


class Piece(msgspec.Struct, array_like=True, gc=False):
    """The lines of a file that begin after byte `start` and no later than byte `end`. The first piece has line one."""

    bucket: str
    key: str
    size: int
    etag: str
    start: int
    end: int
    inline: bool = False  # The file's bytes are all with its head.

    @property
    def url(self) -> str:
        return f"crush://{self.bucket}/{self.key}"

    @property
    def compression(self) -> str:
        return PurePosixPath(self.key).suffix.lower() if self.key.lower().endswith(COMPRESSED) else ""


class InputFile(NamedTuple):
    bucket: Bucket
    key: str
    head: Head
    blocks: list[BlockLocation] | None = None  # Of a file whose chunks were asked.


class Split(NamedTuple):
    pieces: list[Piece]
    held: Counter[str]  # How many of its bytes each host can read from its own drives.


async def find_inputs(namespace: Namespace, paths: Sequence[str]) -> list[InputFile]:
    """A file that several paths match counts once."""
    if not paths:
        raise JobError("a job needs at least one input")
    found: dict[tuple[str, str], InputFile] = {}
    for path in paths:
        name, key = split_path(path)
        bucket = await namespace.bucket(name)
        matches = await _named(bucket, key)
        if not matches:
            matches = [match for glob in globs.parse(key) for match in await _matching(bucket, glob)]
        if not matches:
            raise JobError(f"the input {path} matches no file. Names that start with _ or . are skipped.")
        for match in matches:
            if match.key.lower().endswith(UNREADABLE):
                raise JobError(f"cannot unpack {name}/{match.key}: inputs are plain or {', '.join(COMPRESSED)}")
            found[name, match.key] = match
    return list(found.values())


def _is_visible(relative: str, spelled_out: Sequence[str] = ()) -> bool:
    parts = relative.split("/")
    return bool(parts[-1]) and not any(part.startswith(("_", ".")) and part not in spelled_out for part in parts)


async def _named(bucket: Bucket, key: str) -> list[InputFile]:
    """The file of that very name, or else all that is in the folder."""
    if key and not key.endswith("/"):
        if head := await head_or_none(bucket, key):
            return [InputFile(bucket, key, head)]
        key += "/"
    return [InputFile(bucket, name, head) async for name, head in bucket.walk(key) if _is_visible(name[len(key) :])]


async def _matching(bucket: Bucket, glob: globs.Glob) -> list[InputFile]:
    if glob.regex is None:
        return await _named(bucket, glob.stem)
    folder_length = glob.stem.rfind("/") + 1
    return [
        InputFile(bucket, key, head)
        async for key, head in bucket.walk(glob.stem)
        if glob.regex.fullmatch(key) and _is_visible(key[folder_length:], glob.parts)
    ]


def readable_at(head: Head, blocks: list[BlockLocation]) -> list[tuple[int, int, tuple[str, ...]]]:
    """Ranges that cover a file, each with the hosts that can serve it.

    Any copy may serve a chunk, or a small file whose ETag is known. The rest, as a hard link, needs the primary.
    """
    copies = None if head.runs or head.pages or head.is_inline else 1
    return [(block.offset, block.offset + block.length, block.hosts[:copies]) for block in blocks]


async def located(files: Sequence[InputFile]) -> list[InputFile]:
    """The map tells where copies are, but only a chunk knows whether it is coded, and where its fragments are."""

    async def locate(file: InputFile) -> InputFile:
        if not file.head.runs or file.head.pages:
            return file
        return file._replace(blocks=await Reader(file.bucket, file.key.encode(), Found(file.head)).locations())

    return [
        each
        for batch in batched(files, _LOCATED_AT_ONCE, strict=False)
        for each in await gather_all(map(locate, batch))
    ]


def _cut(file: InputFile, most_bytes: int, *, locate: bool) -> Iterator[tuple[Piece, dict[str, int]]]:
    bucket, key, head, blocks = file
    whole = Piece(bucket.name, key, head.size, head.etag, 0, head.size, head.is_inline)
    ranges: list[tuple[int, int, tuple[str, ...]]] = [(0, head.size, ())]
    if locate and (blocks := blocks or bucket.block_locations(key, head)):
        ranges = readable_at(head, blocks)
    if head.size <= most_bytes or whole.compression:
        held: dict[str, int] = {}
        for start, end, hosts in ranges:
            held |= {host: held.get(host, 0) + end - start for host in hosts}
        yield whole, held
        return
    for first, last, hosts in ranges:
        for start in range(first, last, most_bytes):
            end = min(last, start + most_bytes)
            yield Piece(bucket.name, key, head.size, head.etag, start, end), dict.fromkeys(hosts, end - start)


def plan(
    files: Sequence[InputFile], workers: Counter[str], split_bytes: int | None, *, per_file: bool, in_order: bool
) -> list[Split]:
    """Give each piece to a host that holds it, then pack each host's pieces. `workers` counts them by host.

    With `in_order`, the splits one after another are the input, at some cost in locality.
    """
    file_cost = PROCESS_COST_BYTES if per_file else OPEN_COST_BYTES
    if split_bytes is None:
        total = sum(file.head.size + file_cost for file in files)
        share = total // (workers.total() * SPLITS_FOR_EACH_WORKER) + 1
        split_bytes = max(SMALLEST_SPLIT_BYTES, min(LARGEST_SPLIT_BYTES, share))
    splits: list[Split] = []
    filling: dict[str, tuple[Split, int]] = {}
    load: defaultdict[str, int] = defaultdict(int)
    for file in files:
        for piece, held in _cut(file, min(split_bytes, SMALLEST_SPLIT_BYTES), locate=len(workers) > 1):
            cost = (piece.end - piece.start) * (TYPICAL_COMPRESSION if piece.compression else 1)
            cost += 0 if piece.start else file_cost
            host = ""
            if len(workers) > 1 and not in_order:
                near = [each for each in held if each in workers]
                host = min(near, key=lambda each: (-held[each], load[each] / workers[each]), default="")
                load[host] += cost
            split, filled = filling.get(host) or (Split([], Counter()), 0)
            if not split.pieces:
                splits.append(split)
            _append(split.pieces, piece)
            split.held.update(held)
            filling[host] = split, filled + cost
            if filled + cost >= split_bytes:
                del filling[host]
    return splits


def _append(pieces: list[Piece], piece: Piece) -> None:
    if pieces and (pieces[-1].bucket, pieces[-1].key, pieces[-1].end) == (piece.bucket, piece.key, piece.start):
        pieces[-1].end = piece.end
    else:
        pieces.append(piece)
