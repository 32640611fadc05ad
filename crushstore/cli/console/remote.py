"""Remote paths as people type them, and the files and folders that they turn out to name."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from crushstore.allocator import reuse_large_buffers
from crushstore.connecting import open_namespace
from crushstore.errors import CrushstoreError, MethodError
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.names import split_path
from crushstore.namespace.model.records import Head
from crushstore.namespace.tree import entries, head_or_none


class MissingError(CrushstoreError):
    pass


@asynccontextmanager
async def opened(directory: Path | None) -> AsyncIterator[Namespace]:
    reuse_large_buffers()
    namespace = await open_namespace(directory, via="command")
    try:
        yield namespace
    finally:
        await namespace.close()


@dataclass(frozen=True)
class Remote:
    """A key can be a file and a folder at once, since `a` and `a/b` may both exist."""

    bucket: Bucket
    key: str
    head: Head | None = None
    is_folder: bool = False
    version: str | None = None  # Of the file, if it is not simply the latest.

    def __str__(self) -> str:
        return f"{self.bucket.name}/{self.key}".removesuffix("" if self.key else "/")

    @property
    def exists(self) -> bool:
        return self.is_folder or self.head is not None

    @property
    def names_folder(self) -> bool:
        return not self.key or self.key.endswith("/")

    @property
    def prefix(self) -> str:
        return self.key if self.names_folder else f"{self.key}/"

    @property
    def name(self) -> str:
        return str(self).removesuffix("/").rpartition("/")[2]

    def child(self, relative: str) -> Remote:
        return Remote(self.bucket, self.prefix + relative)

    def one_thing(self, *, recursive: bool) -> Remote:
        """The file or the folder that a command with or without -r means."""
        if not recursive and self.head is None:
            raise CrushstoreError(f"{self} is a folder.\nTo include everything in it, add -r.")
        if recursive and self.head and self.is_folder:
            raise CrushstoreError(
                f"{self} is both a file and a folder.\nAdd / for the folder, or drop -r for the file."
            )
        return replace(self, is_folder=self.head is None)


async def inspect(remote: Remote) -> Remote:
    if not remote.key:
        return replace(remote, is_folder=True)
    head = None if remote.names_folder else await head_or_none(remote.bucket, remote.key)
    return replace(remote, head=head, is_folder=await remote.bucket.has_keys_under(remote.prefix))


async def look_up(namespace: Namespace, path: str) -> Remote:
    """The bucket must exist, and the key need not."""
    bucket_name, key = split_path(path)
    if not bucket_name:
        raise CrushstoreError(f"{path!r} names no bucket. A remote path is BUCKET/KEY.")
    try:
        bucket = await namespace.bucket(bucket_name)
    except MethodError as error:
        if error.code != Code.NO_SUCH_BUCKET:
            raise
        raise MissingError(
            f"there is no bucket named {bucket_name!r}.\nTo make it, run: crushstore mkdir {bucket_name}"
        ) from error
    return await inspect(Remote(bucket, key))


async def whole_bucket(namespace: Namespace, path: str) -> Bucket:
    remote = await look_up(namespace, path)
    if remote.key:
        raise CrushstoreError(f"this is for a whole bucket, and {remote} is inside one")
    return remote.bucket


async def children(bucket: Bucket, prefix: str) -> AsyncIterator[Remote]:
    """What begins with `prefix` and lies in the same folder, in order."""
    async for key, head in entries(bucket, prefix):
        if head is None or not key.endswith("/"):
            yield Remote(bucket, key, head, is_folder=head is None)


async def find(namespace: Namespace, paths: Sequence[str]) -> list[Remote]:
    """What exists at each path. When nothing has that very name, `*` and `?` in its last part are wildcards."""
    found = []
    for path in paths:
        remote = await look_up(namespace, path)
        matches = [remote] if remote.exists else await _matches(remote)
        if not matches:
            raise MissingError(f"there is no file or folder {remote}")
        found += matches
    return found


async def find_version(namespace: Namespace, paths: Sequence[str], version: str | None) -> list[Remote]:
    if version is None:
        return await find(namespace, paths)
    if len(paths) != 1:
        raise CrushstoreError("--version is for one file. To see its versions: crushstore ls --versions BUCKET/KEY")
    remote = await look_up(namespace, paths[0])
    return [Remote(remote.bucket, remote.key, await remote.bucket.head(remote.key, version), version=version)]


async def _matches(remote: Remote) -> list[Remote]:
    if remote.names_folder or not {"*", "?"} & set(remote.name):
        return []
    pattern = remote.name.replace("[", "[[]")
    start = remote.key.removesuffix(remote.name) + remote.name.partition("*")[0].partition("?")[0]
    return [child async for child in children(remote.bucket, start) if fnmatchcase(child.name, pattern)]


def sources_and_target(paths: Sequence[str], usage: str) -> tuple[Sequence[str], str]:
    if len(paths) < 2:
        raise CrushstoreError(f"a source and a target are needed: crushstore {usage}")
    return paths[:-1], paths[-1]


def destination(target: Remote, name: str, *, source_is_folder: bool, sources: int) -> Remote:
    """Where a source lands, as with `cp`: inside a folder that exists, else under the target's own name."""
    if target.is_folder or sources > 1 or (target.names_folder and not source_is_folder):
        if target.head and not target.is_folder:
            raise CrushstoreError(f"{target} is a file, so several sources cannot go into it")
        if not (target.head and sources == 1 and not source_is_folder):
            return target.child(name)
    if source_is_folder and target.head:
        raise CrushstoreError(f"{target} is a file, so a folder cannot replace it")
    return target
