"""The filesystem. Paths are `bucket/key`. It caches no listing, so it always sees what others have written."""

import asyncio
import datetime
import errno
import os
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any

from fsspec.asyn import AsyncFileSystem, sync
from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.compression import compr
from fsspec.core import get_compression
from fsspec.implementations.local import make_path_posix
from fsspec.utils import isfilelike

from crushstore.connecting import open_namespace
from crushstore.filesystem import moving
from crushstore.filesystem.files import BLOCK_BYTES, AsyncCrushFile, CrushFile, Packed, begin_upload
from crushstore.filesystem.moving import Paths
from crushstore.filesystem.refusals import AsOsError
from crushstore.host.folder import find
from crushstore.namespace import tree
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.records import IF_ABSENT, Head
from crushstore.tasks import gather_all, uncancelled

FILES_AT_ONCE = 128

Info = dict[str, Any]


def _error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


def _info(path: str, head: Head | None) -> Info:
    if head is None:
        return {"name": path, "size": 0, "type": "directory"}
    return {"name": path, "size": head.size, "type": "file", "mtime": head.modified_ns / 1e9, "etag": head.etag}


def _require_within(root: str, key: str, path: str) -> None:
    if ".." in key.split("/") or not Path(os.path.realpath(path)).is_relative_to(root):
        raise ValueError(f"{key} would be written outside the destination {root}")


class _DefaultFolder:
    """Part of the key under which fsspec caches instances, so that a change of `CRUSHSTORE_DIR` is noticed."""

    def __get__(self, *_: object) -> str:
        return str(find().path)


class CrushFileSystem(AsyncFileSystem):  # type: ignore[misc]
    """`directory` is the cluster's folder. Without it the cluster is found as the command finds it."""

    protocol = "crush"
    root_marker = ""
    default_folder = _DefaultFolder()
    _extra_tokenize_attributes = ("default_folder",)

    def __init__(self, directory: Path | str | None = None, batch_size: int = FILES_AT_ONCE, **options: Any) -> None:
        super().__init__(batch_size=batch_size, **options)
        self._folder = find(directory)
        self._connecting: asyncio.Task[Namespace] | None = None

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        stripped = super()._strip_protocol(path)
        return stripped.lstrip("/") if isinstance(stripped, str) else stripped

    async def _connect(self) -> Namespace:
        try:
            return await open_namespace(self._folder.path)
        except BaseException:
            self._connecting = None
            raise

    async def _namespace(self) -> Namespace:
        if self._connecting is None or self._connecting.get_loop() is not asyncio.get_running_loop():
            self._connecting = asyncio.create_task(self._connect())
        return self._connecting.result() if self._connecting.done() else await uncancelled(self._connecting)

    async def _locate(self, path: str) -> tuple[Bucket, str]:
        name, _, key = self._strip_protocol(path).partition("/")
        return await (await self._namespace()).bucket(name, fresh=not key), key

    async def _info(self, path: str, **_: Any) -> Info:
        if not (path := self._strip_protocol(path)):
            return _info("", None)
        with AsOsError(path):
            entry = await tree.stat(*await self._locate(path))
        if entry is None:
            raise _error(errno.ENOENT, path)
        return _info(path, entry.file)

    async def _isfile(self, path: str) -> bool:
        try:
            with AsOsError(path):
                return await tree.head_or_none(*await self._locate(path)) is not None
        except OSError:
            return False

    async def _ls(self, path: str, detail: bool = True, **_: Any) -> list[Info] | list[str]:
        if path := self._strip_protocol(path):
            with AsOsError(path):
                rows = [row async for row in tree.children(*await self._locate(path))]
            infos = [_info(f"{path}/{name}", head) for name, head in rows if name] if rows else [await self._info(path)]
            infos = [info for info in infos if info["name"] != path or info["type"] == "file"]
        else:
            infos = [_info(bucket.name, None) for bucket in await (await self._namespace()).list_buckets()]
        return infos if detail else [info["name"] for info in infos]

    async def _find(
        self, path: str, maxdepth: int | None = None, withdirs: bool = False, detail: bool = False, **options: Any
    ) -> Any:
        """With no limit on depth, this is one listing, however many folders there are."""
        if maxdepth is not None or not (path := self._strip_protocol(path)):
            return await super()._find(path, maxdepth, withdirs, detail=detail, **options)
        found: dict[str, Info] = {}
        try:
            with AsOsError(path):
                bucket, key = await self._locate(path)
                if head := await tree.head_or_none(bucket, key):
                    found[path] = _info(path, head)
                async for name, head in bucket.walk(tree.prefix_of(key) + options.get("prefix", "")):
                    full = f"{bucket.name}/{name}"
                    if not name.endswith("/"):
                        found[full] = _info(full, head)
                    while withdirs and len(full := full.rpartition("/")[0]) >= len(path) and full not in found:
                        found[full] = _info(full, None)
        except FileNotFoundError:
            pass
        return dict(sorted(found.items())) if detail else sorted(found)

    async def _du(self, path: str, total: bool = True, maxdepth: int | None = None, **options: Any) -> Any:
        found = await self._find(path, maxdepth, detail=True, **options)
        sizes = {name: info["size"] for name, info in found.items()}
        return sum(sizes.values()) if total else sizes

    def modified(self, path: str) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self.info(path).get("mtime", 0), datetime.UTC)

    async def _cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        with AsOsError(path):
            bucket, key = await self._locate(path)
            if not key:
                raise _error(errno.EISDIR, path)
            reader = await bucket.open(key)
            return await reader.read(*slice(start, end).indices(reader.head.size)[:2])

    async def _pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **_: Any) -> None:
        with AsOsError(path):
            bucket, key = await self._locate(path)
            await bucket.put(key, value, condition=IF_ABSENT if mode == "create" else None)

    async def _put_file(
        self, lpath: str, rpath: str, mode: str = "overwrite", callback: Any = DEFAULT_CALLBACK, **_: Any
    ) -> None:
        if os.path.isdir(lpath):
            await self._makedirs(rpath, exist_ok=True)
            return
        with AsOsError(rpath), open(lpath, "rb") as file:
            bucket, key = await self._locate(rpath)
            callback.set_size(size := os.fstat(file.fileno()).st_size)
            async with bucket.writer(key, size_hint=size) as writer:
                while data := file.read(BLOCK_BYTES):
                    await writer.write(data)
                    callback.relative_update(len(data))
                await writer.commit(condition=IF_ABSENT if mode == "create" else None)

    async def _get(self, rpath: Any, lpath: Any, recursive: bool = False, *arguments: Any, **options: Any) -> Any:
        """Others choose the keys, so no key, and no link in the target, may lead out of it."""
        if not isinstance(lpath, list):
            root = options["within"] = os.path.realpath(make_path_posix(lpath))
            # fsspec makes the folders before it asks for any file.
            for name in await self._expand_path(rpath, recursive=recursive, maxdepth=options.get("maxdepth")):
                if ".." in name:
                    _require_within(root, name, root)
        return await super()._get(rpath, lpath, recursive, *arguments, **options)

    async def _get_file(
        self, rpath: str, lpath: Any, callback: Any = DEFAULT_CALLBACK, within: str = "", **_: Any
    ) -> None:
        if within:
            _require_within(within, rpath, lpath)
        try:
            with AsOsError(rpath):
                bucket, key = await self._locate(rpath)
                if not key:
                    raise _error(errno.ENOENT, rpath)
                reader = await bucket.open(key)
        except FileNotFoundError:
            await self._info(rpath)
            os.makedirs(lpath, exist_ok=True)
            return
        callback.set_size(reader.head.size)
        file = lpath if isfilelike(lpath) else open(lpath, "wb")  # noqa: SIM115
        try:
            async with aclosing(reader.stream()) as pieces:
                async for piece in pieces:
                    callback.relative_update(file.write(piece))
        finally:
            if file is not lpath:
                file.close()

    async def _cp_file(self, path1: str, path2: str, **_: Any) -> None:
        with AsOsError(path1):
            source, old = await self._locate(path1)
            if (entry := await tree.stat(source, old)) is None:
                raise _error(errno.ENOENT, path1)
            if entry.is_folder:
                await self._make_bucket(path2)
            target, new = await self._locate(path2)
            if not entry.is_folder:
                await tree.copy(source, old, target, new)
            elif entry.head:
                await tree.copy(source, f"{old}/", target, tree.prefix_of(new))
            else:
                await tree.keep_folder(target, new)

    async def _mkdir(self, path: str, create_parents: bool = True, **_: Any) -> None:
        if not create_parents and not await self._isdir(self._parent(path)):
            raise _error(errno.ENOENT, self._parent(path))
        await self._makedirs(path)

    async def _makedirs(self, path: str, exist_ok: bool = False) -> None:
        """The bucket too, if there is none."""
        if exist_ok and await self._isdir(path):
            return
        made = await self._make_bucket(path)
        with AsOsError(path):
            bucket, key = await self._locate(path)
            if key:
                await tree.make_folder(bucket, key, exist_ok=exist_ok)
            elif not (made or exist_ok):
                raise _error(errno.EEXIST, path)

    async def _make_bucket(self, path: str) -> bool:
        """Returns whether it is new."""
        name = self._strip_protocol(path).partition("/")[0]
        if not await self._exists(name):
            with suppress(FileExistsError), AsOsError(path):
                await (await self._namespace()).create_bucket(name)
                return True
        return False

    async def _rmdir(self, path: str) -> None:
        with AsOsError(path):
            bucket, key = await self._locate(path)
            await (bucket.remove_folder(f"{key}/") if key else bucket.remove())

    def rmdir(self, path: str) -> None:
        sync(self.loop, self._rmdir, path)

    async def _rm_file(self, path: str, **_: Any) -> None:
        with AsOsError(path):
            bucket, key = await self._locate(path)
            # In a versioned bucket a delete would leave a marker even where there was no file.
            there = key and (bucket.info.settings.versioning == "off" or await tree.head_or_none(bucket, key))
            if not there or not (await bucket.delete(key)).existed:
                raise _error(errno.EISDIR if await tree.is_folder(bucket, key) else errno.ENOENT, path)

    async def _rm(self, path: Paths, recursive: bool = False, maxdepth: int | None = None, **_: Any) -> None:
        paths = await self._expand_path([path] if isinstance(path, str | Path) else path)
        if "" in paths:
            raise OSError(errno.EPERM, "name the buckets to remove")
        if recursive and maxdepth is not None:
            paths, recursive = [name for each in paths for name in await self._find(each, maxdepth)], False
        if recursive:
            removed: tuple[str, ...] = ()
            for each in paths:
                if not each.startswith(removed) and await self._remove_tree(each):
                    removed += (f"{each}/",)
            return
        for start in range(0, len(paths), self.batch_size):
            await gather_all(map(self._rm_file, paths[start : start + self.batch_size]))

    async def _remove_tree(self, path: str) -> bool:
        """Returns whether it was a folder."""
        if not await self._isdir(path):
            await self._rm_file(path)
            return False
        with AsOsError(path):
            bucket, key = await self._locate(path)
            await tree.remove_tree(bucket, key)
            if not key:
                await bucket.remove()
        return True

    async def _mv(self, path1: Paths, path2: Paths, recursive: bool = False, maxdepth: int | None = None) -> None:
        """Within a bucket each file or folder moves in one atomic step."""
        if maxdepth is not None:
            raise ValueError("a folder moves whole, so mv takes no maxdepth")
        for old, new, merged in await moving.plan(self, path1, path2):
            if not merged:
                await self._move(old, new, recursive)
            elif "/" in old:
                with suppress(FileNotFoundError):
                    await self._rmdir(old)

    def mv(self, path1: Paths, path2: Paths, recursive: bool = False, maxdepth: int | None = None, **_: Any) -> None:
        sync(self.loop, self._mv, path1, path2, recursive, maxdepth)

    async def _mv_file(self, path1: str, path2: str) -> None:
        await self._move(self._strip_protocol(path1), self._strip_protocol(path2), False)

    async def _move(self, path1: str, path2: str, recursive: bool) -> None:
        is_folder = (await self._info(path1))["type"] == "directory"
        if path1 == path2:
            return
        with AsOsError(path1):
            (source, old), (target, new) = await self._locate(path1), await self._locate(path2)
            if not (old and new):
                raise OSError(errno.EINVAL, "a bucket cannot be moved or replaced", path1)
            if is_folder and not recursive and source.name != target.name:
                raise _error(errno.EISDIR, path1)
            await tree.move(source, old + "/" * is_folder, target, new + "/" * is_folder)

    async def _begin(self, path: str, mode: str) -> tuple[object, Info | None]:
        if mode not in ("rb", "wb", "xb", "ab"):
            raise ValueError(f"the mode must be r, w, x or a, and for open_async binary, not {mode!r}")
        with AsOsError(path):
            bucket, key = await self._locate(path)
            if not key:
                raise _error(errno.EISDIR, path)
            if mode != "rb":
                return await begin_upload(path, bucket, key, mode), None
            reader = await bucket.open(key)
            return reader, _info(path, reader.head)

    def open(
        self,
        path: str,
        mode: str = "rb",
        block_size: int | None = None,
        cache_options: Any = None,
        compression: str | None = None,
        **options: Any,
    ) -> Any:
        if mode in ("wb", "xb", "ab") and (codec := get_compression(self._strip_protocol(path), compression)):
            file = super().open(path, mode, block_size, cache_options, **options)
            return Packed(compr[codec](file, mode=mode[0]), file)
        return super().open(path, mode, block_size, cache_options, compression, **options)

    def _open(self, path: str, mode: str = "rb", **options: Any) -> CrushFile:
        return CrushFile(self, path, mode, *sync(self.loop, self._begin, path, mode), **options)

    async def open_async(self, path: str, mode: str = "rb", compression: None = None) -> AsyncCrushFile:
        if compression:
            raise ValueError("open_async does not compress")
        path = self._strip_protocol(path)
        return AsyncCrushFile(self, path, mode, *await self._begin(path, mode))
