"""The moves that change names: renames of files and folders, and hard links."""

import asyncio
import itertools
from collections.abc import Callable, Iterable
from contextlib import ExitStack, aclosing, closing

from msgspec.structs import replace

from crushstore.namespace.calls.files import GetFile, GetHead
from crushstore.namespace.calls.folders import AddMovesHints, RenameFile
from crushstore.namespace.calls.moves import Fence, Parcel, ReadParcels, Verdict
from crushstore.namespace.data.blobs import Blob
from crushstore.namespace.data.copies import Claims, can_share
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.data.sealing import opened, seal_body
from crushstore.namespace.data.writer import Stream
from crushstore.namespace.model.actors import Action
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.codes import Code, Signal, refusal
from crushstore.namespace.model.file.content import END
from crushstore.namespace.model.names import KEY_BYTES, shared_key, twin_of
from crushstore.namespace.model.paths import folders_above
from crushstore.namespace.model.records import Details, Found, Head
from crushstore.namespace.model.renaming import is_file_renamed
from crushstore.namespace.moves.prefixes import plan_exchange
from crushstore.namespace.moves.protocol import Move
from crushstore.namespace.routing.links import drop_link
from crushstore.namespace.routing.quota import check_room
from crushstore.namespace.routing.route import Route
from crushstore.namespace.routing.session import Table
from crushstore.tasks import gather_all

MAX_LINKS = 4096
_PARALLEL_SHARDS = 8


def _is_folder(name: bytes) -> bool:
    return name.endswith(b"/")


Check = Callable[[str, str, Head], object]
Alike = Callable[[], bool]


class _Names:
    """One attempt at a move of names. A name is a key or, if it ends in a slash, everything under it."""

    def __init__(
        self,
        route: Route,
        table: Table,
        names: Iterable[bytes],
        sources: Iterable[bytes],
        check: Check | None = None,
        exchanged: BucketInfo | None = None,
    ) -> None:
        """With `exchanged`, the two names are folders that change prefixes, and only their own heads move."""
        self._exchanged = exchanged
        self._implied: set[bytes] = set()  # The folders that the move makes.
        self._headed: set[bytes] = set()  # Those that get a head, and so need no hint.
        self._check = check
        # A route of its own keeps to this table, whatever other calls on the bucket learn meanwhile.
        self.route = Route(route.session, table, None, route.actor)
        self._table = table
        self._names = {name: self._shards(name) for name in names}
        self._sources = list(sources)
        shards = list(dict.fromkeys(itertools.chain(*self._names.values())))
        self.move = Move(route.session, shards, changes_bucket=exchanged is not None)
        self._slots = asyncio.Semaphore(_PARALLEL_SHARDS)
        self._copied_bytes = 0

    def _shards(self, name: bytes) -> list[str]:
        return self._table.names if _is_folder(name) else [self.route.shard_of(name)]

    def path(self, name: bytes) -> str:
        return f"{self._table.info.name}/{name.decode()}"

    async def fence(self, in_order: bool, pairs: list[tuple[bytes, bytes]], action: Action = "rename") -> None:
        """`pairs` has each old name and its new one."""
        fences: dict[str, Fence] = {}
        for name, shards in self._names.items():
            for shard in shards:
                fence = fences.setdefault(shard, Fence(self.move.id, action=action, actor=self.route.actor))
                (fence.prefixes if _is_folder(name) else fence.keys).append(name)
                is_home, is_source = shard == self.route.shard_of(name), name in self._sources
                if is_home and (twin := twin_of(name)):
                    fence.keys.append(twin)
                if is_home and not is_source and self._table.info.by_folder:
                    fence.targets.append(name)
                if is_source and _is_folder(name) and not self._exchanged:
                    fence.source_prefixes.append(name)
                elif is_source and is_home:
                    fence.source_keys.append(name)
        for fence in fences.values() if self._table.info.settings.feeds else ():
            fence.pairs = pairs
        for fence in fences.values() if self._exchanged else ():
            fence.exchange = fence.prefixes[0], fence.prefixes[1]
        await self.move.fence(self._table, fences, in_order=in_order)

    async def commit(self) -> None:
        hints: dict[str, list[bytes]] = {}
        for folder in sorted(self._implied - self._headed):
            hints.setdefault(self.route.shard_of(folder), []).append(folder)
        client, limit = self.route.client, self.route.session.tuning.batch_records
        while hints:
            await gather_all(client.call(at, AddMovesHints(self.move.id, each[:limit])) for at, each in hints.items())
            hints = {shard: folders[limit:] for shard, folders in hints.items() if len(folders) > limit}
        is_small = self._table.info.settings.versioning == "off" and not any(map(_is_folder, self._names))
        await self.move.commit(Verdict(True, info=self._exchanged), wait=not is_small)
        if self._exchanged:
            self.route.session.adopt(self._exchanged)

    async def _first(self, shard: str, start: bytes | None, end: bytes) -> Parcel | None:
        while start is not None:
            page = await self.route.client.call(shard, ReadParcels(self.move.id, start, end, 2))
            if page.parcels:
                return page.parcels[0]
            start = page.rest
        return None

    async def file(self, key: bytes) -> Found | None:
        parcel = await self._first(self.route.shard_of(key), key, key + b"\0")
        return parcel.file if parcel else None

    async def has_files(self, folder: bytes) -> bool:
        """Whether anything is under the folder, besides its own head."""
        return any(await gather_all(self._first(s, folder + b"\0", folder + b"\xff") for s in self._table.names))

    async def stage(self, parcels: list[Parcel]) -> None:
        batches: dict[str, list[Parcel]] = {}
        with ExitStack() as copies:
            blobs: list[Blob] = []
            for parcel in parcels:
                if self._table.info.settings.versioning != "off":
                    parcel = await self._copy(parcel, copies, blobs)
                batches.setdefault(self.route.shard_of(parcel.key), []).append(parcel)
            # If this fails the move aborts, so it is safe to abandon even the copies that a shard has taken.
            await self.move.stage(batches)
            for blob in blobs:
                blob.hand_over()

    async def _copy(self, parcel: Parcel, copies: ExitStack, blobs: list[Blob]) -> Parcel:
        """The old name keeps its version, so the new one needs claims of its own, or else chunks."""
        route, file = self.route, parcel.file
        if file.head.link:
            file = await route.call(GetFile(0, shared_key(file.head.file_id)))
        self._copied_bytes += file.head.size
        await check_room(route, self._table, self._copied_bytes)
        reader = Reader(route, parcel.key, file)
        if can_share(route, reader):
            claims = copies.enter_context(closing(Claims(route, parcel.key)))
            body, runs = file.body, await claims.add(reader.content.runs.touching(0, END))
        else:
            stream = copies.enter_context(closing(Stream(route, parcel.key, file.head.details, file.head.size, False)))
            async with aclosing(Reader(route, parcel.key, await opened(route.session, file)).stream()) as pieces:
                async for piece in pieces:
                    await stream.write(piece)
            data, run = await stream.finish(route.session.tuning.inline_bytes)
            if seal := file.head.details.seal:
                data = await seal_body(route.session, seal.key, data)
            body, runs = bytes(data), [run] if run else []
            blobs += [stream.blob] if run else []
        details = replace(file.head.details, retention=None, legal_hold=None)
        head = Head(file.head.file_id, file.head.size, file.head.etag, details, route.client.environment.time_ns())
        head.body_bytes, head.runs, head.revision, head.locks = (
            len(body),
            tuple(runs),
            file.head.revision + 1,
            file.head.locks,
        )
        return Parcel(parcel.key, Found(head, body), copied=True)

    def _renamed(self, parcel: Parcel, source: bytes, target: bytes) -> Parcel:
        key = target + parcel.key[len(source) :]
        if len(key) > KEY_BYTES:
            raise refusal(Code.KEY_TOO_LONG, f"{self.path(parcel.key)} would get a key of over {KEY_BYTES} bytes")
        if self._check:
            self._check(parcel.key.decode(), key.decode(), parcel.file.head)
        if parcel.key == source and (posix := parcel.file.head.details.posix):
            posix.ctime_ns = self.route.client.environment.time_ns()
        if _is_folder(target) and self._table.places.is_by_folder(key):
            self._implied.update(itertools.takewhile(lambda at: at not in self._implied, folders_above(key, target)))
            self._headed.update([key] * _is_folder(key))
        return Parcel(key, parcel.file)

    async def _carry_shard(self, shard: str, source: bytes, target: bytes) -> int:
        count = 0
        start: bytes | None = source
        async with self._slots:
            while start is not None:
                call = ReadParcels(self.move.id, start, source + b"\xff", self.route.session.tuning.batch_records)
                page = await self.route.client.call(shard, call)
                await self.stage([self._renamed(parcel, source, target) for parcel in page.parcels])
                count += len(page.parcels)
                start = page.rest
        return count

    async def carry(self, source: bytes, target: bytes, file: Found | None) -> None:
        """Stage the file `file`, or else the folder, under its new name."""
        if file := file or (await self.file(source) if self._exchanged else None):
            await self.stage([self._renamed(Parcel(source, file), source, target)])
        elif self._exchanged and await self.has_files(source):
            self._implied.add(target)
        elif not _is_folder(source) or not sum(
            await gather_all(self._carry_shard(shard, source, target) for shard in self._table.names)
        ):
            raise refusal(Code.NO_SUCH_KEY, f"{self.path(source)} does not exist")


async def rename(
    route: Route, source: bytes, target: bytes, may_replace: bool, check: Check | None, alike: Alike | None
) -> int | None:
    if _is_folder(source) != _is_folder(target):
        raise refusal(Code.INVALID_ARGUMENT, "both names end in a slash, for a folder, or neither does")
    if _is_folder(source):
        await _rename_folder(route, source, target, may_replace, check, alike)
    elif source == target:
        await route.call(GetHead(0, source))
        if not may_replace:
            raise refusal(Code.EXISTS, f"{route.info.name}/{target.decode()} already exists")
    elif old := await _rename_file(route, source, target, may_replace, check):
        if old.link and route.info.settings.versioning == "off":
            await drop_link(route, old.file_id, old.link)
        return old.file_id
    return None


async def _rename_file(
    route: Route, source: bytes, target: bytes, may_replace: bool, check: Check | None
) -> Head | None:
    async def attempt(table: Table, again: bool) -> Head | None:
        shard = table.shard_of(source)
        if table.info.by_folder and table.info.settings.versioning == "off" and shard == table.shard_of(target):
            checked = await route.call_shard(table, shard, GetHead(0, source)) if check else None
            if check and checked:
                check(source.decode(), target.decode(), checked)
            call = RenameFile(0, source, target, may_replace, checked, actor=route.actor)
            is_done, replaced = await route.call_shard(table, shard, call)
            if is_done:
                return replaced
        names = _Names(route, table, [source, target], [source], check)
        async with names.move:
            await names.fence(again, [(source, target)])
            file, old, folder = await gather_all(names.file(key) for key in (source, target, target + b"/"))
            if file and not is_file_renamed(
                names.path(target), file.head, old.head if old else None, bool(folder), may_replace
            ):
                return None
            await names.carry(source, target, file)
            await names.commit()
        return old.head if old else None

    return await route.retrying(attempt)


async def _rename_folder(
    route: Route, source: bytes, target: bytes, may_replace: bool, check: Check | None, alike: Alike | None
) -> None:
    if target.startswith(source) and target != source:
        raise refusal(Code.INVALID_ARGUMENT, f"{source.decode()} cannot move into itself")

    async def attempt(table: Table, again: bool) -> None:
        whole = check is None or (alike is not None and alike())
        exchanged = await plan_exchange(route, table, source, target, both_move=False) if whole else None
        names = _Names(route, table, [source, target], [source], check, exchanged)
        async with names.move:
            await names.fence(again, [(source, target)])
            full = await names.has_files(target)
            file = (twin := twin_of(target)) and await names.file(twin)
            taken = full or file or source == target or (not may_replace and await names.file(target))
            if taken and not await names.file(source) and not await names.has_files(source):
                raise refusal(Code.NO_SUCH_KEY, f"{names.path(source)} does not exist")
            if taken and not may_replace:
                raise refusal(Code.EXISTS, f"{names.path(target)} already exists")
            if source == target:
                return
            if full:
                raise refusal(Code.NOT_EMPTY, f"{names.path(target)} is not empty")
            if file:
                raise refusal(Code.NOT_A_FOLDER, f"{names.path(target[:-1])} is a file")
            await names.carry(source, target, None)
            await names.commit()

    await route.retrying(attempt)


async def exchange(route: Route, one: bytes, other: bytes, check: Check | None) -> None:
    """Each name is a file or a folder, and stays what it is: `a/` and `b` become `b/` and `a`."""
    stems = [name.removesuffix(b"/") for name in (one, other)]
    if not all(stems) or any(map(_is_folder, stems)):
        raise refusal(Code.INVALID_ARGUMENT, "only names that are paths can be exchanged")
    if stems[0] == stems[1]:
        return
    if stems[0].startswith(stems[1] + b"/") or stems[1].startswith(stems[0] + b"/"):
        raise refusal(Code.INVALID_ARGUMENT, "a folder cannot be exchanged with something inside it")
    pairs = [(one, stems[1] + one[len(stems[0]) :]), (other, stems[0] + other[len(stems[1]) :])]

    async def attempt(table: Table, again: bool) -> None:
        whole = check is None and _is_folder(one) and _is_folder(other)
        exchanged = await plan_exchange(route, table, one, other, both_move=True) if whole else None
        names = _Names(route, table, [name for pair in pairs for name in pair], [one, other], check, exchanged)
        async with names.move:
            await names.fence(again, pairs)
            for source, target in pairs:
                if target not in (one, other) and (
                    await names.file(target) or (_is_folder(target) and await names.has_files(target))
                ):
                    raise refusal(Code.EXISTS, f"{names.path(target)} already exists")
                await names.carry(source, target, None if _is_folder(source) else await names.file(source))
            await names.commit()

    await route.retrying(attempt)


def _refuse_twin(names: _Names, source: bytes, file: Found, shared: Found | None) -> None:
    """A logged-in client picks its new files' ids. One that it uses twice must not lead to the other file."""
    if shared and not file.head.link:
        raise refusal(Code.NOT_SUPPORTED, f"{names.path(source)} has the id of another file. Copy it instead")


async def link(route: Route, source: bytes, target: bytes) -> Head:
    """`source` is a name of the file, or the key of its shared head."""
    if _is_folder(source) or _is_folder(target):
        raise refusal(Code.INVALID_ARGUMENT, "a folder cannot have a hard link")

    async def attempt(table: Table, again: bool) -> Head:
        if table.info.settings.versioning != "off":
            raise refusal(Code.NOT_SUPPORTED, "a bucket that keeps versions cannot have hard links")
        file_id = (await route.call(GetHead(0, source))).file_id
        home = shared_key(file_id)
        named = [] if source == home else [source]
        names = _Names(route, table, [*named, target, home], [*named, home])
        async with names.move:
            await names.fence(again, [(name, target) for name in named], "link")
            file, shared, *taken = await gather_all(names.file(key) for key in (source, home, target, target + b"/"))
            if any(taken):
                raise refusal(Code.EXISTS, f"{names.path(target)} already exists")
            if file is None or file.head.file_id != file_id:
                raise refusal(Signal.MOVE_OVER, "the file was replaced")
            if file.head.link and shared is None:
                raise refusal(Code.MISSING_SHARD, f"{names.path(source)} is a hard link to a file that was lost")
            _refuse_twin(names, source, file, shared if named else None)
            shared = shared or file
            if len(shared.head.links) >= MAX_LINKS:
                raise refusal(Code.TOO_MANY_LINKS, f"{names.path(source)} already has {MAX_LINKS} names")
            session, now_ns = route.session, route.client.environment.time_ns()
            links = {name: file.head.link or session.new_id() for name in named} | {target: session.new_id()}
            shared.head.links = tuple(dict.fromkeys((*shared.head.links, *links.values())))
            if shared.head.details.posix:
                shared.head.details.posix.ctime_ns = now_ns
            pointer = Head(file_id, 0, "", Details(shared.head.details.owner), now_ns)
            parcels = [Parcel(key, Found(replace(pointer, link=number))) for key, number in links.items()]
            await names.stage([*parcels, Parcel(home, shared)])
            await names.commit()
        return shared.head

    return await route.retrying(attempt)
