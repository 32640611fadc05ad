"""put, get, cat and cp."""

import os
import stat
import sys
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Annotated

from cyclopts import Parameter

from crushstore.cli.console.batches import Advance, Job, Totals, failed_job, run_jobs
from crushstore.cli.console.options import Directory, Force, Json, Recursive
from crushstore.cli.console.output import counted, format_bytes, note, print_json
from crushstore.cli.console.remote import Remote, destination, find, find_version, look_up, opened, sources_and_target
from crushstore.cli.files import copying, local
from crushstore.errors import CrushstoreError
from crushstore.namespace.model.records import Details
from crushstore.namespace.tree import keep_folder

STANDARD_STREAM = "-"
Version = Annotated[str | None, Parameter(help="This version of the file, as `ls --versions` shows it.")]


def _report(verb: str, totals: Totals, json: bool) -> None:
    if json:
        print_json(totals)
    elif sys.stderr.isatty():
        note(f"{verb} {counted(totals.files, 'file')}, {format_bytes(totals.bytes)}")


async def put(
    *paths: str,
    recursive: Recursive = False,
    force: Force = False,
    content_type: Annotated[str, Parameter(help="In place of the type that the name suggests.")] = "",
    json: Json = False,
    directory: Directory = None,
) -> None:
    """Upload files or folders. Links are followed.

    Example: `crushstore put -r photos backup/2026`

    Parameters
    ----------
    paths
        Local sources, or `-` for standard input, and then the remote target.
    """
    sources, target_path = sources_and_target(paths, "put LOCAL... BUCKET/KEY")
    async with opened(directory) as namespace:
        target = await look_up(namespace, target_path)
        details = Details(content_type=content_type)
        plans = [_plan_put(source, target, len(sources), recursive, details, force) for source in sources]
        _report("uploaded", await run_jobs("put", _chain(plans)), json)


async def _chain(plans: Sequence[AsyncIterator[Job] | Job]) -> AsyncIterator[Job]:
    for plan in plans:
        if isinstance(plan, Job):
            yield plan
        else:
            async for job in plan:
                yield job


def _plan_put(
    source: str, target: Remote, sources: int, recursive: bool, details: Details, force: bool
) -> AsyncIterator[Job] | Job:
    if source == STANDARD_STREAM:
        if target.names_folder or sources > 1:
            raise CrushstoreError(
                "standard input has no name, so it must be the only source and the target a whole key"
            )
        return Job("standard input", 0, partial(copying.upload_stream, sys.stdin.buffer, target, details, force))
    found = os.stat(source)
    is_folder = stat.S_ISDIR(found.st_mode)
    if is_folder and not recursive:
        raise CrushstoreError(f"{source} is a folder.\nTo include everything in it, add -r.")
    name = local.as_key(os.path.basename(source.rstrip("/")))
    landing = destination(target, "" if name in (".", "..") else name, source_is_folder=is_folder, sources=sources)
    if is_folder:
        return _uploads(source, landing, details, force)
    return Job(source, found.st_size, partial(copying.upload, source, landing, details, force))


async def _uploads(root: str, target: Remote, details: Details, force: bool) -> AsyncIterator[Job]:
    for relative, found, is_leaf in local.walk(root, follow_links=True):
        path, remote = os.path.join(root, relative), target.child(local.as_key(relative))
        if isinstance(found, OSError):
            yield failed_job(path, found)
        elif stat.S_ISREG(found.st_mode):
            yield Job(path, found.st_size, partial(copying.upload, path, remote, details, force))
        elif not stat.S_ISDIR(found.st_mode):
            yield failed_job(path, CrushstoreError("it is a device, a pipe or a socket"))
        elif is_leaf:
            yield Job(path, 0, partial(_put_empty_folder, remote))


async def _put_empty_folder(remote: Remote, advance: Advance) -> None:
    await keep_folder(remote.bucket, remote.key.removesuffix("/"))


async def get(
    *paths: str,
    recursive: Recursive = False,
    force: Force = False,
    version: Version = None,
    json: Json = False,
    directory: Directory = None,
) -> None:
    """Download files or folders.

    Example: `crushstore get -r backup/2026 restored`

    Parameters
    ----------
    paths
        Remote sources, and then the local target, which is `.` if there is one path and `-` for standard output.
    """
    source_paths, target = sources_and_target([*paths, "."] if len(paths) == 1 else paths, "get BUCKET/KEY... LOCAL")
    if target == STANDARD_STREAM:
        return await cat(*source_paths, version=version, directory=directory)
    async with opened(directory) as namespace:
        sources = [
            source.one_thing(recursive=recursive) for source in await find_version(namespace, source_paths, version)
        ]
        inside = os.path.isdir(target) or len(sources) > 1 or (target.endswith("/") and not sources[0].is_folder)
        if inside or sources[0].is_folder:
            tree = local.Tree(target)
            plans = [_downloads(source, tree, source.name if inside else "", force) for source in sources]
            totals = await run_jobs("get", _chain(plans))
        else:
            size = sources[0].head.size if sources[0].head else 0
            job = Job(str(sources[0]), size, partial(_download_to_named, sources[0], target, force))
            totals = await run_jobs("get", _chain([job]))
        _report("downloaded", totals, json)


async def _download_to_named(source: Remote, path: str, force: bool, advance: Advance) -> None:
    """The user named this very path, so it may be a link, a pipe or a device."""
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as file:
            await copying.write_out(await source.bucket.open(source.key, source.version), file, advance)
    elif not os.path.isdir(parent := os.path.dirname(path) or "."):
        raise CrushstoreError(f"there is no local folder {parent}")
    else:
        await copying.download(source, os.path.realpath(path) if force else path, force, advance)


async def _downloads(source: Remote, tree: local.Tree, name: str, force: bool) -> AsyncIterator[Job]:
    if source.head:
        yield Job(str(source), source.head.size, partial(download_into, source, tree, name, force, False))
        return
    base = f"{name}/" if name else ""
    tree.place(base)
    async for key, head in source.bucket.walk(source.prefix):
        file = Remote(source.bucket, key, head)
        relative = base + key.removeprefix(source.prefix)
        yield Job(str(file), head.size, partial(download_into, file, tree, relative, force, False))


async def download_into(
    source: Remote, tree: local.Tree, relative: str, force: bool, keep_details: bool, advance: Advance
) -> None:
    path = tree.place(relative)
    if not source.names_folder:
        await copying.download(source, path, force, advance, keep_details=keep_details)
    elif source.head and source.head.size:
        raise CrushstoreError("no local path can hold this key, which ends in a slash and has content")


async def cat(*paths: str, version: Version = None, directory: Directory = None) -> None:
    """Write files to standard output.

    Example: `crushstore cat 'jobs/out/part-*'`
    """
    if not paths:
        raise CrushstoreError("a file is needed: crushstore cat BUCKET/KEY...")
    async with opened(directory) as namespace:
        for source in await find_version(namespace, paths, version):
            if source.head is None:
                raise CrushstoreError(f"{source} is a folder")
            await copying.write_out(
                await source.bucket.open(source.key, source.version), sys.stdout.buffer, lambda _: None
            )


async def cp(
    *paths: str, recursive: Recursive = False, force: Force = False, json: Json = False, directory: Directory = None
) -> None:
    """Copy files or folders inside the cluster.

    Example: `crushstore cp -r photos/2026 backup/`

    Parameters
    ----------
    paths
        Remote sources, and then the remote target.
    """
    source_paths, target_path = sources_and_target(paths, "cp BUCKET/KEY... BUCKET/KEY")
    async with opened(directory) as namespace:
        sources = [source.one_thing(recursive=recursive) for source in await find(namespace, source_paths)]
        routes = landings(sources, await look_up(namespace, target_path))

        async def jobs() -> AsyncIterator[Job]:
            for source, landing in routes:
                async for file, size, copy in _pairs(source, landing):
                    yield Job(str(file), size, partial(copying.copy, file, copy, force))

        _report("copied", await run_jobs("cp", jobs()), json)


def landings(sources: Sequence[Remote], target: Remote) -> list[tuple[Remote, Remote]]:
    routes = []
    for source in sources:
        landing = destination(target, source.name, source_is_folder=source.is_folder, sources=len(sources))
        if landing.bucket.name == source.bucket.name:
            if source.is_folder and landing.prefix.startswith(source.prefix):
                raise CrushstoreError(f"{source} cannot go into itself")
            if landing.key == source.key:
                raise CrushstoreError(f"{source} is both the source and the target")
        routes.append((source, landing))
    return routes


async def _pairs(source: Remote, landing: Remote) -> AsyncIterator[tuple[Remote, int, Remote]]:
    """Each file of a source, its size, and where it goes."""
    if source.head:
        yield source, source.head.size, landing
        return
    async for key, head in source.bucket.walk(source.prefix):
        yield Remote(source.bucket, key), head.size, landing.child(key.removeprefix(source.prefix))
