"""ls, du and stat."""

import sys
import time
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Annotated

import msgspec
from cyclopts import Parameter

from crushstore.cli.console.options import Directory, Json, Recursive
from crushstore.cli.console.output import format_bytes, moment, print_json, print_table, printable
from crushstore.cli.console.remote import MissingError, Remote, children, find, look_up, opened
from crushstore.errors import CrushstoreError
from crushstore.namespace.api import Namespace
from crushstore.namespace.model.file.content_types import content_type_of
from crushstore.namespace.model.names import split_path
from crushstore.namespace.model.records import NULL_VERSION, Head
from crushstore.namespace.tree import versions_of

ExactBytes = Annotated[bool, Parameter(name=["--bytes", "-b"], help="Show sizes in bytes.")]
_PAST = {"TRASH": "trash_bytes", "VERSIONS": "version_bytes", "SNAPSHOTS": "snapshot_bytes"}


class Entry(msgspec.Struct, omit_defaults=True):
    path: str
    type: str
    size: int | None = None
    modified: datetime | None = None
    etag: str | None = None
    version: str | None = None
    latest: bool | None = None


class Used(msgspec.Struct, omit_defaults=True):
    path: str
    files: int
    bytes: int
    trash_bytes: int = 0
    version_bytes: int = 0
    snapshot_bytes: int = 0  # Known only of a whole bucket.


def _entry(remote: Remote) -> Entry:
    if remote.head is None or remote.names_folder:
        return Entry(str(remote), "folder" if remote.key else "bucket")
    return Entry(str(remote), "file", remote.head.size, moment(remote.head.modified_ns), remote.head.etag)


def _is_root(paths: Sequence[str]) -> bool:
    return all(split_path(path) == ("", "") for path in paths)


async def _buckets(namespace: Namespace) -> list[Remote]:
    return [Remote(await namespace.bucket(info.name), "", is_folder=True) for info in await namespace.list_buckets()]


async def _entries(namespace: Namespace, paths: Sequence[str], recursive: bool) -> AsyncIterator[Entry]:
    if _is_root(paths) and not recursive:
        for info in await namespace.list_buckets():
            yield Entry(info.name, "bucket", modified=moment(info.created_ns))
        return
    for remote in await (_buckets(namespace) if _is_root(paths) else find(namespace, paths)):
        if remote.head:
            yield _entry(remote)
        if remote.is_folder and recursive:
            async for key, head in remote.bucket.walk(remote.prefix):
                if key != remote.prefix:
                    yield _entry(Remote(remote.bucket, key, head))
        elif remote.is_folder:
            async for child in children(remote.bucket, remote.prefix):
                yield _entry(child)


async def _versions(remote: Remote) -> AsyncIterator[Entry]:
    """Those of a file, and of everything in a folder. Either may have been deleted."""
    last = None
    for name in dict.fromkeys((remote.key, remote.prefix)):
        async for page in versions_of(remote.bucket, name):
            for key, head in page:
                entry = _entry(Remote(remote.bucket, key, head))
                if head.delete_marker:
                    entry = Entry(entry.path, "deleted")
                entry.modified, entry.version, entry.latest = moment(head.modified_ns), head.version, key != last
                last = key
                yield entry
    if last is None and remote.key:
        raise MissingError(f"there is no file or folder {remote}, and no version of one")


async def _all_versions(namespace: Namespace, paths: Sequence[str]) -> AsyncIterator[Entry]:
    for path in paths or [""]:
        async for entry in _versions(await look_up(namespace, path)):
            yield entry


async def ls(
    *paths: str,
    recursive: Recursive = False,
    versions: Annotated[bool, Parameter(help="Every version under the path, newest first for each file.")] = False,
    exact: ExactBytes = False,
    json: Json = False,
    directory: Directory = None,
) -> None:
    """List the buckets, or what is in a bucket or a folder.

    Example: `crushstore ls -r photos/2026`
    """
    write, separator = sys.stdout.write, "[\n"
    async with opened(directory) as namespace:
        async for entry in _all_versions(namespace, paths) if versions else _entries(namespace, paths, recursive):
            if json:
                write(f"{separator}  {msgspec.json.encode(entry).decode()}")
                separator = ",\n"
                continue
            size = entry.type if entry.size is None else entry.size if exact else format_bytes(entry.size)
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.modified.timestamp())) if entry.modified else ""
            if versions and entry.modified:
                when = f"{entry.modified.astimezone():%Y-%m-%d %H:%M:%S}  {entry.version:32}"
            write(f"{size:>12}  {when:16}  {printable(entry.path)}\n")
    if json:
        write("[]\n" if separator == "[\n" else "\n]\n")


async def _used(remote: Remote) -> Used:
    used = Used(str(remote), int(remote.head is not None), remote.head.size if remote.head else 0)
    if remote.is_folder:
        async for key, head in remote.bucket.walk(remote.prefix):
            used.files += not key.endswith("/")
            used.bytes += head.size
    return used


async def _used_by_user(remotes: list[Remote]) -> dict[str, Used]:
    used: dict[str, Used] = {}

    def count(key: str, head: Head) -> None:
        row = used.setdefault(head.details.owner, Used("", 0, 0))
        row.files += not key.endswith("/")
        row.bytes += head.size

    for remote in remotes:
        if remote.head:
            count(remote.key, remote.head)
        if remote.is_folder:
            async for key, head in remote.bucket.walk(remote.prefix):
                count(key, head)
    return dict(sorted(used.items(), key=lambda item: -item[1].bytes))


def _print_by_user(used: dict[str, Used], exact: bool, json: bool) -> None:
    if json:
        print_json([{"user": user, "files": row.files, "bytes": row.bytes} for user, row in used.items()])
    else:
        rows = [(row.bytes if exact else format_bytes(row.bytes), row.files, user) for user, row in used.items()]
        print_table(("SIZE", "FILES", "USER"), rows)


async def _with_past(remote: Remote, used: Used) -> Used:
    """Add what the trash, old versions and snapshots keep."""
    bucket = remote.bucket
    if bucket.info.viewed:
        return used
    usage = await bucket.usage()
    if not remote.key:
        used.trash_bytes, used.snapshot_bytes = usage.trash_bytes, usage.snapshot_bytes
    elif usage.trash_records:
        used.trash_bytes = sum(row.size for row in await bucket.trash.list(remote.key))
    if bucket.info.settings.versioning != "off":
        pages = versions_of(bucket, remote.prefix if remote.is_folder else remote.key)
        sizes = [sum(head.size - head.shared_bytes for _, head in page) async for page in pages]
        used.version_bytes = max(0, sum(sizes) - used.bytes)
    return used


async def du(
    *paths: str,
    recursive: Annotated[bool, Parameter(name=["--recursive", "-r"], help="Also show each entry of a folder.")] = False,
    summary: Annotated[
        bool, Parameter(name=["--summary", "-s"], help="Only the totals, which is the default.")
    ] = False,
    by_user: Annotated[bool, Parameter(help="One row for each user who owns files there.")] = False,
    exact: ExactBytes = False,
    json: Json = False,
    directory: Directory = None,
) -> None:
    """Show the current files in each bucket or under each path, and what the trash, old versions and snapshots keep.

    Example: `crushstore du photos/2026`
    """
    rows = []
    async with opened(directory) as namespace:
        remotes = await (_buckets(namespace) if _is_root(paths) else find(namespace, paths))
        if by_user:
            return _print_by_user(await _used_by_user(remotes), exact, json)
        for remote in remotes:
            if recursive and remote.is_folder and not summary:
                rows += [await _used(child) async for child in children(remote.bucket, remote.prefix)]
            rows.append(await _with_past(remote, await _used(remote)))
    if json:
        print_json(rows)
        return
    shown = str if exact else format_bytes
    past = {title: field for title, field in _PAST.items() if any(getattr(row, field) for row in rows)}
    table = [
        (shown(row.bytes), row.files, *(shown(getattr(row, field)) for field in past.values()), row.path)
        for row in rows
    ]
    print_table(("SIZE", "FILES", *past, "PATH"), table)


async def stat(path: str, /, *, json: Json = False, directory: Directory = None) -> None:
    """Show the details of a file, a folder or a bucket.

    Example: `crushstore stat photos/cat.jpg`
    """
    async with opened(directory) as namespace:
        remote, *others = await find(namespace, [path])
        if others:
            raise CrushstoreError(f"{path} matches several names, and stat shows one")
        facts = msgspec.to_builtins(_entry(remote))
        if head := remote.head:
            details = head.details
            facts |= {"content_type": content_type_of(remote.key, head), "owner": details.owner}
            extras = {"metadata": details.metadata, "tags": details.tags, "encrypted": details.encrypted}
            facts |= {name: value for name, value in extras.items() if value}
            if head.version != NULL_VERSION:
                facts["version"] = head.version
            if posix := details.posix:
                facts |= {"mode": f"{posix.mode:o}", "uid": posix.uid, "gid": posix.gid}
        elif not remote.key:
            info = remote.bucket.info
            facts |= {"owner": info.owner, "created": moment(info.created_ns).isoformat()}
            facts |= msgspec.structs.asdict(await remote.bucket.usage())
    if json:
        print_json(facts)
        return
    for name, value in facts.items():
        print(f"{name + ':':16} {printable(str(value))}")
