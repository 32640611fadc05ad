"""mkdir, mv and rm."""

from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Annotated

from cyclopts import Parameter

from crushstore.cli.console.batches import Advance, Job, folder_job, run_jobs
from crushstore.cli.console.options import Directory, Force, Recursive
from crushstore.cli.console.remote import MissingError, Remote, find, look_up, opened, sources_and_target
from crushstore.cli.files import copying
from crushstore.cli.files.transfer import landings
from crushstore.errors import CrushstoreError, MethodError
from crushstore.namespace import tree
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.names import split_path
from crushstore.namespace.moves.buckets import refuse_with_snapshots


async def mkdir(
    *paths: str,
    parents: Annotated[
        bool, Parameter(name=["--parents", "-p"], help="Make the bucket too, and accept what exists.")
    ] = False,
    directory: Directory = None,
) -> None:
    """Make a bucket, or a folder in one.

    Example: `crushstore mkdir photos photos/2026`
    """
    if not paths:
        raise CrushstoreError("a name is needed: crushstore mkdir BUCKET[/FOLDER]")
    async with opened(directory) as namespace:
        for path in paths:
            bucket_name, key = split_path(path)
            if parents or not key:
                try:
                    await namespace.create_bucket(bucket_name)
                except MethodError as error:
                    if not parents or error.code != Code.BUCKET_EXISTS:
                        raise
            if key:
                target = await look_up(namespace, path)
                await tree.make_folder(target.bucket, key.removesuffix("/"), exist_ok=parents)


async def mv(*paths: str, recursive: Recursive = False, force: Force = False, directory: Directory = None) -> None:
    """Move or rename files and folders. Within a bucket, each moves in one atomic step.

    Example: `crushstore mv photos/new photos/2026`

    Parameters
    ----------
    paths
        Remote sources, and then the remote target.
    """
    source_paths, target_path = sources_and_target(paths, "mv BUCKET/KEY... BUCKET/KEY")
    async with opened(directory) as namespace:
        found = await find(namespace, source_paths)
        if whole := next((source for source in found if not source.key), None):
            raise CrushstoreError(f"{whole} is a bucket, which cannot be renamed.\nTo move what is in it: '{whole}/*'")
        for source in found:
            source.bucket.require_writable()
        sources = [source.one_thing(recursive=recursive or source.head is None) for source in found]
        routes = landings(sources, await look_up(namespace, target_path))
        taken: dict[str, Remote] = {}
        for source, landing in routes:
            if (first := taken.setdefault(_keys(source, landing)[1], source)) != source:
                raise CrushstoreError(f"{first} and {source} would both become {landing}, so nothing was moved")

        async def jobs() -> AsyncIterator[Job]:
            for source, landing in routes:
                if source.is_folder and source.bucket.name != landing.bucket.name:
                    yield folder_job(str(source), partial(_move, source, landing, force), in_bytes=True)
                else:
                    size = source.head.size if source.head and source.bucket.name != landing.bucket.name else 0
                    yield Job(str(source), size, partial(_move_at_once, source, landing, force))

        await run_jobs("mv", jobs())


def _keys(source: Remote, target: Remote) -> tuple[str, str]:
    return (source.prefix, target.prefix) if source.is_folder else (source.key, target.key)


async def _move(source: Remote, target: Remote, force: bool, report: tree.Report) -> None:
    old, new = _keys(source, target)
    with copying.refusing_overwrite(target):
        await tree.move(source.bucket, old, target.bucket, new, replace=force, report=report)


async def _move_at_once(source: Remote, target: Remote, force: bool, advance: Advance) -> None:
    await _move(source, target, force, lambda key, size, error: advance(size))


async def rm(
    *paths: str,
    recursive: Recursive = False,
    force: Annotated[bool, Parameter(name=["--force", "-f"], help="Say nothing of what is already gone.")] = False,
    versions: Annotated[bool, Parameter(help="Also delete old versions, in a bucket that keeps them.")] = False,
    directory: Directory = None,
) -> None:
    """Remove files, folders or buckets. Without -r, a folder or bucket must be empty.

    Example: `crushstore rm -r photos/2019`
    """
    if not paths:
        raise CrushstoreError("a path is needed: crushstore rm BUCKET/KEY...")
    async with opened(directory) as namespace:
        targets = [
            await _removable(target, recursive)
            for path in paths
            for target in await _find_for_removal(namespace, path, force, versions, recursive)
        ]

        async def jobs() -> AsyncIterator[Job]:
            for target in targets:
                bucket = target.bucket
                if target.is_folder:
                    remove = partial(_remove_folder, target, versions)
                    yield folder_job(str(target), remove, in_bytes=False)
                elif target.key:
                    for version in await _versions(target) if versions else [None]:
                        yield Job(str(target), 0, partial(delete, bucket, target.key, version))

        await run_jobs("rm", jobs(), in_bytes=False)
        for target in targets:
            if not target.key:
                await _remove_bucket(target.bucket, recursive)


async def _find_for_removal(
    namespace: Namespace, path: str, force: bool, versions: bool, recursive: bool
) -> list[Remote]:
    try:
        return await find(namespace, [path])
    except MissingError:
        with suppress(MissingError):
            gone = await look_up(namespace, path)
            hidden = Remote(gone.bucket, gone.key, is_folder=recursive)
            pages = tree.versions_of(gone.bucket, gone.prefix if recursive else gone.key)
            if versions and await anext(pages, None) is not None:
                return [hidden]
        if force:
            return []
        raise


async def _removable(target: Remote, recursive: bool) -> Remote:
    target.bucket.require_writable()
    if not target.key:
        refuse_with_snapshots(target.bucket.info)
    if not target.exists:
        return target
    if not recursive and target.head is None:
        keys = [key for key, _ in (await target.bucket.list(target.prefix, limit=2)).files]
        if keys in ([], [target.prefix]):
            # Only the folder's own marker goes, whatever arrives meanwhile.
            return Remote(target.bucket, target.prefix)
    return target.one_thing(recursive=recursive)


async def _versions(file: Remote) -> list[str | None]:
    pages = tree.versions_of(file.bucket, file.key)
    return [head.version async for page in pages for key, head in page if key == file.key]


async def _remove_folder(folder: Remote, versions: bool, report: tree.Report) -> None:
    await tree.remove_tree(folder.bucket, folder.prefix, versions=versions, report=report)


async def delete(bucket: Bucket, key: str, version: str | None, advance: Advance) -> None:
    await bucket.delete(key, version)


async def _remove_bucket(bucket: Bucket, recursive: bool) -> None:
    while recursive and (uploads := (await bucket.uploads.list()).uploads):
        for upload in uploads:
            await bucket.uploads.abort(upload.key, upload.id)
    try:
        await bucket.remove()
    except MethodError as error:
        if error.code == Code.BUCKET_NOT_EMPTY and not (await bucket.list(limit=1)).files:
            raise CrushstoreError(
                f"bucket {bucket.info.name} still holds old versions or unfinished uploads.\n"
                "To delete them too, add -r --versions."
            ) from error
        raise
