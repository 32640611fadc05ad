"""sync: make one folder like another, where one is local and the other in the cluster."""

import asyncio
import hashlib
import os
import stat
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, NamedTuple

from cyclopts import Parameter

from crushstore.cli.console.batches import Advance, Job, Totals, run_jobs
from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import counted, format_bytes, note, print_json, printable
from crushstore.cli.console.remote import Remote, look_up, opened
from crushstore.cli.files import copying, local
from crushstore.cli.files.names import delete as delete_key
from crushstore.cli.files.transfer import download_into
from crushstore.errors import CrushstoreError
from crushstore.namespace.model.records import Change, Details, Head, Posix

SCHEMES = ("crush://", "s3://")


class Item(NamedTuple):
    """What is compared of a file, a link or a folder. None is unknown, and differs from nothing."""

    size: int
    link: bytes | None
    mtime_ns: int | None
    mode: int | None


@dataclass
class Plan:
    copy: list[str]
    retouch: list[str]  # Only the mode or the time differs.
    delete: list[str]


def _local_item(posix: Posix, size: int) -> Item:
    link = posix.target if stat.S_ISLNK(posix.mode) else None
    return Item(size if stat.S_ISREG(posix.mode) else 0, link, posix.mtime_ns, stat.S_IMODE(posix.mode))


def _remote_item(head: Head) -> Item:
    link, posix = copying.link_target(head), head.details.posix
    mode = stat.S_IMODE(posix.mode) if posix else None
    return Item(head.size if link is None else 0, link, copying.modified_ns(head), mode)


def _is_folder(relative: str) -> bool:
    return not relative or relative.endswith("/")


def _parents(relative: str) -> Iterable[str]:
    return (relative[: end + 1] for end, letter in enumerate(relative) if letter == "/")


def _md5(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


class Pair:
    """A local folder and a remote one, as they were when scanned."""

    def __init__(self, root: str, remote: Remote) -> None:
        self.root = root
        self.remote = remote
        self.posix: dict[str, Posix] = {}
        self.heads: dict[str, Head] = {}
        self.local_items: dict[str, Item] = {}
        self.remote_items: dict[str, Item] = {}

    def path(self, relative: str) -> str:
        return os.path.join(self.root, relative)

    async def scan(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(asyncio.to_thread(self._scan_local))
            async for key, head in self.remote.bucket.walk(self.remote.prefix):
                relative = key.removeprefix(self.remote.prefix)
                self.heads[relative], self.remote_items[relative] = head, _remote_item(head)
        implied = {"", *(parent for relative in self.heads for parent in _parents(relative))} - self.heads.keys()
        self.remote_items |= dict.fromkeys(implied, Item(0, None, None, None))

    def _scan_local(self) -> None:
        """Any failure ends the command: a file that could not be seen must not count as deleted."""
        for relative, found, _ in local.walk(self.root, follow_links=False) if os.path.exists(self.root) else ():
            if isinstance(found, OSError):
                raise CrushstoreError(f"{printable(self.path(relative))}: {found.strerror}")
            if stat.S_IFMT(found.st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                note(f"skipping {printable(self.path(relative))}: it is a device, a pipe or a socket")
                continue
            posix = self.posix[relative] = copying.posix_of(self.path(relative), found)
            self.local_items[relative] = _local_item(posix, found.st_size)

    def plan(self, *, uploading: bool, checksum: bool, delete: bool) -> Plan:
        sources, targets = (self.local_items, self.remote_items)[:: 1 if uploading else -1]
        plan = Plan([], [], sorted(targets.keys() - sources.keys(), reverse=True) if delete else [])
        for relative, source in sorted(sources.items()):
            target = targets.get(relative)
            if not relative and not (self.remote.key and (uploading or relative in self.heads)):
                continue
            if target is None or not self._same_content(relative, source, target, checksum):
                plan.copy.append(relative)
            elif source.mtime_ns not in (None, target.mtime_ns) or source.mode not in (None, target.mode):
                plan.retouch.append(relative)
        return plan

    def _same_content(self, relative: str, source: Item, target: Item, checksum: bool) -> bool:
        if (source.size, source.link) != (target.size, target.link):
            return False
        if _is_folder(relative) or source.link is not None:
            return True
        return (
            _md5(self.path(relative)) == self.heads[relative].etag if checksum else source.mtime_ns == target.mtime_ns
        )

    async def upload(self, plan: Plan) -> Totals:
        async def copies() -> AsyncIterator[Job]:
            for relative in plan.copy:
                yield Job(self.path(relative), self.local_items[relative].size, partial(self._upload, relative))
            for relative in plan.retouch:
                yield Job(self.path(relative), 0, partial(self._retouch_remote, relative))

        async def deletions() -> AsyncIterator[Job]:
            for gone in (self.remote.child(relative) for relative in plan.delete if relative in self.heads):
                yield Job(str(gone), 0, partial(delete_key, gone.bucket, gone.key, None))

        totals = await run_jobs("sync", copies())
        await run_jobs("delete", deletions(), in_bytes=False)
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
        change = Change(default_posix=posix, mode=stat.S_IMODE(posix.mode), mtime_ns=posix.mtime_ns)
        await self.remote.bucket.update(self.remote.child(relative).key, change)

    async def download(self, plan: Plan) -> Totals:
        tree = local.Tree(self.root)
        changed = {parent for relative in (*plan.copy, *plan.delete) for parent in ("", *_parents(relative))}
        for relative in changed & self.posix.keys():
            if self.posix[relative].mode & stat.S_IRWXU != stat.S_IRWXU:
                os.chmod(self.path(relative), self.posix[relative].mode | stat.S_IRWXU)

        async def copies() -> AsyncIterator[Job]:
            for relative in sorted([*plan.copy, *filter(_is_folder, plan.retouch)]):
                if _is_folder(relative) and (head := self.heads.get(relative)) and head.details.posix:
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
            (os.rmdir if _is_folder(relative) else os.unlink)(self.path(relative))


async def _make_folder(tree: local.Tree, relative: str, mode: int, advance: Advance) -> None:
    """A private folder is closed to others before anything lands in it."""
    os.chmod(tree.place(relative), stat.S_IMODE(mode) | stat.S_IRWXU)


def _and_parents(relative: str) -> list[str]:
    return [relative, *_parents(relative)]


async def sync(
    source: str,
    target: str,
    /,
    *,
    delete: Annotated[bool, Parameter(help="Also remove from the target what the source lacks.")] = False,
    checksum: Annotated[bool, Parameter(help="Compare contents, not sizes and times.")] = False,
    dry_run: Annotated[bool, Parameter(name=["--dry-run", "-n"], help="Only list what would change.")] = False,
    json: Json = False,
    directory: Directory = None,
) -> None:
    """Make the target folder hold what the source folder does, keeping modes, times and links.

    One of the two is remote, and begins with `crush://`. Example: `crushstore sync ~/notes crush://backup/notes`
    """
    uploading = target.startswith(SCHEMES)
    if uploading == source.startswith(SCHEMES):
        raise CrushstoreError("one path must be local and the other remote, as in: sync notes crush://backup/notes")
    root, remote_path = (source, target) if uploading else (target, source)
    if (uploading or os.path.exists(root)) and not stat.S_ISDIR(os.stat(root).st_mode):
        raise CrushstoreError(f"{root} is not a folder. For one file, use put or get.")
    async with opened(directory) as namespace:
        remote = await look_up(namespace, remote_path)
        if not remote.is_folder and (remote.head or not uploading):
            raise CrushstoreError(f"{remote} is a file" if remote.head else f"there is no folder {remote}")
        pair = Pair(root, remote)
        await pair.scan()
        plan = await asyncio.to_thread(pair.plan, uploading=uploading, checksum=checksum, delete=delete)
        totals = Totals() if dry_run else await (pair.upload(plan) if uploading else pair.download(plan))
    copied = sum(not _is_folder(relative) for relative in plan.copy)
    if dry_run and json:
        print_json(plan)
    elif dry_run:
        for action, relatives in vars(plan).items():
            print("".join(f"{action} {printable(relative or './')}\n" for relative in relatives), end="")
    elif json:
        print_json(
            {"copied": copied, "bytes": totals.bytes, "retouched": len(plan.retouch), "deleted": len(plan.delete)}
        )
    else:
        print(f"copied {counted(copied, 'file')} ({format_bytes(totals.bytes)}), deleted {len(plan.delete):,}")
