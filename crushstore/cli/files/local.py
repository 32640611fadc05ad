"""The local side of a transfer: walking a folder, and writing under one without ever leaving it."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from crushstore.errors import CrushstoreError
from crushstore.namespace.model.file_names import key_of, path_of


def as_key(path: str) -> str:
    """A name that is not UTF-8 is stored as the mount stores it."""
    return key_of(os.fsencode(path))


def as_path(key: str) -> str:
    if (path := path_of(key)) is None:
        raise CrushstoreError("no local path can hold this key, whose private-use characters spell another name")
    return os.fsdecode(path)


def data_ranges(file: int, size: int) -> Iterator[tuple[int, int]]:
    """The start and the end of each part of a file that is not a hole."""
    end = 0
    while end < size:
        try:
            start = os.lseek(file, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            return
        end = os.lseek(file, start, os.SEEK_HOLE)
        yield start, min(end, size)


def xattrs_of(path: str) -> dict[bytes, bytes]:
    """Without SELinux's label, which each machine's policy gives."""
    try:
        names = {*os.listxattr(path, follow_symlinks=False)} - {"security.selinux"}
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}
    return {os.fsencode(name): os.getxattr(path, name, follow_symlinks=False) for name in names}


def walk(
    root: str, *, follow_links: bool, skip: Callable[[str], bool] = lambda _: False
) -> Iterator[tuple[str, os.stat_result | OSError, bool]]:
    """Yield each relative path, what `stat` said of it, and whether it is a leaf. A folder's path ends in a slash."""
    top = os.stat(root)
    pending: list[tuple[str, os.stat_result, frozenset[tuple[int, int]]]] = [("", top, frozenset())]
    while pending:
        relative, found, ancestors = pending.pop()
        try:
            if (found.st_dev, found.st_ino) in ancestors:
                raise OSError(errno.ELOOP, "it is a link to a folder that contains it")
            names = sorted(os.listdir(os.path.join(root, relative)))
        except OSError as error:
            yield relative, error, True
            continue
        yield relative, found, not names
        ancestors |= {(found.st_dev, found.st_ino)}
        for name in names:
            try:
                entry = os.stat(os.path.join(root, relative, name), follow_symlinks=follow_links)
            except OSError as error:
                yield relative + name, error, True
                continue
            if skip(relative + name + "/" * stat.S_ISDIR(entry.st_mode)):
                continue
            if stat.S_ISDIR(entry.st_mode):
                pending.append((f"{relative}{name}/", entry, ancestors))
            else:
                yield relative + name, entry, True


def check_relative(relative: str) -> None:
    if relative and {"", ".", ".."} & set(relative.removesuffix("/").split("/")):
        raise CrushstoreError("no local path can hold this key, which has an empty, '.' or '..' part")


class Tree:
    """A folder that downloads go into. No key, and no link that is in it or arrives with them, leads out of it."""

    def __init__(self, root: str) -> None:
        os.makedirs(root, exist_ok=True)
        self._root = root
        self._real_folders = {""}

    def place(self, relative: str) -> str:
        """Make the folders that lead to a path, and the path itself if it ends in a slash."""
        check_relative(relative)
        relative = as_path(relative)
        parent = relative.rpartition("/")[0]
        if parent not in self._real_folders:
            reached = ""
            for part in parent.split("/"):
                reached = os.path.join(reached, part)
                self._make_folder(reached)
        return os.path.join(self._root, relative)

    def _make_folder(self, relative: str) -> None:
        if relative in self._real_folders:
            return
        path = os.path.join(self._root, relative)
        with suppress(FileExistsError):
            os.mkdir(path)
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            raise CrushstoreError(
                f"{path} is {'a link' if os.path.islink(path) else 'a file'}, where a folder is needed"
            )
        self._real_folders.add(relative)


@contextmanager
def replacing(path: str) -> Iterator[str]:
    """Yield a free name beside `path`, which takes its place only if the block succeeds."""
    temporary = os.path.join(os.path.dirname(path), f".crushstore-{os.urandom(8).hex()}")
    try:
        yield temporary
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise
