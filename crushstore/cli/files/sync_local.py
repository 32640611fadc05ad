"""`sync` between a local folder and one in the cluster."""

import asyncio
import hashlib
import os
import stat
from collections.abc import AsyncIterator, Iterable
from functools import partial
from typing import NamedTuple

from crushstore.cli.console.batches import Advance, Job, Totals, run_jobs
from crushstore.cli.console.output import note, printable
from crushstore.cli.console.remote import Remote
from crushstore.cli.files import copying, local
from crushstore.cli.files.sync_plan import Plan, Scope, delete_remote, is_folder, parents, scan_remote
from crushstore.cli.files.transfer import download_into
from crushstore.errors import CrushstoreError
from crushstore.namespace.model.records import Change, Details, Head, Posix


class Item(NamedTuple):
    """What is compared of a file, a link or a folder. None is unknown, and differs from nothing."""

    size: int
    link: bytes | None
    mtime_ns: int | None
    mode: int | None
    xattrs: dict[bytes, bytes] | None = None


def _local_item(posix: Posix, size: int) -> Item:
    link = posix.target if stat.S_ISLNK(posix.mode) else None
    return Item(size if stat.S_ISREG(posix.mode) else 0, link, posix.mtime_ns, stat.S_IMODE(posix.mode), posix.xattrs)


def _remote_item(head: Head) -> Item:
    link, posix = copying.link_target(head), head.details.posix
    mode = stat.S_IMODE(posix.mode) if posix else None
    return Item(
        head.size if link is None else 0, link, copying.modified_ns(head), mode, posix.xattrs if posix else None
    )


def _md5(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


class LocalPair:
    """A local folder and a remote one, as they were when scanned."""

    def __init__(self, root: str, remote: Remote, scope: Scope, *, uploading: bool, checksum: bool) -> None:
        self.scope = scope
        self.uploading = uploading
        self.checksum = checksum
        self.root = root
        self.remote = remote
        self.posix: dict[str, Posix] = {}
        self.heads: dict[str, Head] = {}
        self.local_items: dict[str, Item] = {}
        self.remote_items: dict[str, Item] = {}

    def path(self, relative: str) -> str:
        return os.path.join(self.root, local.as_path(relative))

    @property
    def sources(self) -> dict[str, Item]:
        return self.local_items if self.uploading else self.remote_items

    async def plan(self, *, delete: bool) -> Plan:
        await self._scan()
        return await asyncio.to_thread(self._compare, delete)

    async def run(self, plan: Plan) -> Totals:
        return await (self.upload(plan) if self.uploading else self.download(plan))

    async def _scan(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(asyncio.to_thread(self._scan_local))
            self.heads = await scan_remote(self.remote, self.scope)
        self.remote_items = {relative: _remote_item(head) for relative, head in self.heads.items()}
        implied = {"", *(parent for relative in self.heads for parent in parents(relative))} - self.heads.keys()
        self.remote_items |= dict.fromkeys(implied, Item(0, None, None, None))

    def _scan_local(self) -> None:
        """Any failure ends the command: a file that could not be seen must not count as deleted."""
        walk = local.walk(self.root, follow_links=False, skip=lambda path: self.scope.excludes(local.as_key(path)))
        for path, found, _ in walk if os.path.exists(self.root) else ():
            relative = local.as_key(path)
            if isinstance(found, OSError):
                raise CrushstoreError(f"{printable(self.path(relative))}: {found.strerror}")
            if stat.S_IFMT(found.st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                note(f"skipping {printable(self.path(relative))}: it is a device, a pipe or a socket")
                continue
            posix = self.posix[relative] = copying.posix_of(self.path(relative), found)
            self.local_items[relative] = _local_item(posix, found.st_size)

    def _compare(self, delete: bool) -> Plan:
        sources, targets = self.sources, self.remote_items if self.uploading else self.local_items
        plan = Plan([], [], self.scope.extra(targets, sources) if delete else [])
        for relative, source in sorted(sources.items()):
            target = targets.get(relative)
            if not relative and not (self.remote.key and (self.uploading or relative in self.heads)):
                continue
            if target is None or not self._same_content(relative, source, target):
                plan.copy.append(relative)
            elif any(ours not in (None, theirs) for ours, theirs in zip(source, target, strict=True)):
                plan.retouch.append(relative)
        return plan

    def _same_content(self, relative: str, source: Item, target: Item) -> bool:
        if (source.size, source.link) != (target.size, target.link):
            return False
        if is_folder(relative) or source.link is not None:
            return True
        if self.checksum:
            return _md5(self.path(relative)) == self.heads[relative].etag
        return source.mtime_ns == target.mtime_ns

    async def upload(self, plan: Plan) -> Totals:
        async def copies() -> AsyncIterator[Job]:
            for relative in plan.copy:
                yield Job(self.path(relative), self.local_items[relative].size, partial(self._upload, relative))
            for relative in plan.retouch:
                yield Job(self.path(relative), 0, partial(self._retouch_remote, relative))

        totals = await run_jobs("sync", copies())
        await delete_remote(self.remote, filter(self.heads.__contains__, plan.delete))
        return totals

    async def _upload(self, relative: str, advance: Advance) -> None:
        target, details = self.remote.child(relative), Details(posix=self.posix[relative])
        if stat.S_ISREG(self.posix[relative].mode):
            await copying.upload(self.path(relative), target, details, True, advance)
        else:
            await target.bucket.put(target.key, b"", details)

    async def _retouch_remote(self, relative: str, advance: Advance) -> None:
        if relative not in self.heads:
            return await self._upload(relative, advance)
        posix = self.posix[relative]
        xattrs = {**dict.fromkeys(self.remote_items[relative].xattrs or ()), **posix.xattrs}
        change = Change(default_posix=posix, mode=stat.S_IMODE(posix.mode), mtime_ns=posix.mtime_ns, xattrs=xattrs)
        await self.remote.bucket.update(self.remote.child(relative).key, change)

    async def download(self, plan: Plan) -> Totals:
        tree = local.Tree(self.root)
        changed = {parent for relative in (*plan.copy, *plan.delete) for parent in ("", *parents(relative))}
        for relative in changed & self.posix.keys():
            if self.posix[relative].mode & stat.S_IRWXU != stat.S_IRWXU:
                os.chmod(self.path(relative), self.posix[relative].mode | stat.S_IRWXU)

        async def copies() -> AsyncIterator[Job]:
            for relative in sorted([*plan.copy, *filter(is_folder, plan.retouch)]):
                if is_folder(relative) and (head := self.heads.get(relative)) and head.details.posix:
                    yield Job(self.path(relative), 0, partial(_make_folder, tree, relative, head.details.posix.mode))
                    continue
                source = Remote(self.remote.bucket, self.remote.prefix + relative, self.heads.get(relative))
                size = self.remote_items[relative].size
                yield Job(str(source), size, partial(download_into, source, tree, relative, True, True))

        # A file that becomes a folder, or the reverse, must go first. The rest goes only once every copy has worked.
        replaced = {relative.removesuffix("/") for relative in plan.copy}
        early = {
            relative
            for relative in plan.delete
            if any(
                name.removesuffix("/") in replaced and name not in self.remote_items for name in _and_parents(relative)
            )
        }
        self._delete_local(relative for relative in plan.delete if relative in early)
        totals = await run_jobs("sync", copies())
        self._delete_local(relative for relative in plan.delete if relative not in early)
        # Deepest first and last of all, since work in a folder changes its time and its mode may forbid that work.
        for relative in sorted((changed | set(plan.retouch)) & self.heads.keys(), reverse=True):
            copying.apply_details(tree.place(relative), self.heads[relative])
        return totals

    def _delete_local(self, relatives: Iterable[str]) -> None:
        for relative in relatives:
            (os.rmdir if is_folder(relative) else os.unlink)(self.path(relative))


async def _make_folder(tree: local.Tree, relative: str, mode: int, advance: Advance) -> None:
    """A private folder is closed to others before anything lands in it."""
    os.chmod(tree.place(relative), stat.S_IMODE(mode) | stat.S_IRWXU)


def _and_parents(relative: str) -> list[str]:
    return [relative, *parents(relative)]
