"""Moving one file's bytes in, out, or across."""

import asyncio
import errno
import os
import stat
from collections.abc import Iterator
from contextlib import aclosing, closing, contextmanager
from typing import BinaryIO

from msgspec.structs import replace

from crushstore.cli.console.batches import Advance
from crushstore.cli.console.output import note, printable
from crushstore.cli.console.remote import Remote
from crushstore.cli.files import local
from crushstore.errors import CrushstoreError, MethodError
from crushstore.namespace import tree
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.file.content_types import content_type_of
from crushstore.namespace.model.records import IF_ABSENT, Change, Details, Head, Posix

PIECE_BYTES = 4 << 20
# Less than this is read or written without a thread, which would cost more than it saves.
SMALL_BYTES = 256 << 10


def _exists(target: object) -> CrushstoreError:
    return CrushstoreError(f"{target} already exists. To overwrite it, add -f.")


@contextmanager
def refusing_overwrite(target: Remote) -> Iterator[None]:
    try:
        yield
    except MethodError as error:
        if error.code in (Code.PRECONDITION_FAILED, Code.EXISTS):
            raise _exists(target) from error
        raise


async def _refuse_before_the_work(target: Remote, force: bool) -> None:
    if not force and await tree.head_or_none(target.bucket, target.key):
        raise _exists(target)


async def upload_stream(file: BinaryIO, target: Remote, details: Details, force: bool, advance: Advance) -> None:
    found = os.fstat(file.fileno())
    condition = None if force else IF_ABSENT
    piece = b""
    with refusing_overwrite(target):
        if stat.S_ISREG(found.st_mode) and found.st_size < SMALL_BYTES:
            # The size is only a hint: files in /proc claim none, and a log may have grown.
            piece = file.read(SMALL_BYTES)
            if len(piece) < SMALL_BYTES:
                await target.bucket.put(target.key, piece, details, condition=condition)
                advance(len(piece))
                return
        await _refuse_before_the_work(target, force)
        async with target.bucket.writer(target.key, details, size_hint=found.st_size) as writer:
            while piece := piece or await asyncio.to_thread(file.read, PIECE_BYTES):
                await writer.write(piece)
                advance(len(piece))
                piece = b""
            await writer.commit(condition=condition)


async def upload(path: str, target: Remote, details: Details, force: bool, advance: Advance) -> None:
    with open(path, "rb") as file:
        found = os.fstat(fd := file.fileno())
        # A filesystem that compresses has few blocks too, and no holes.
        if found.st_blocks * 512 + SMALL_BYTES < found.st_size:
            ranges = list(local.data_ranges(fd, found.st_size))
            if ranges != [(0, found.st_size)]:
                return await _upload_sparse(fd, ranges, found.st_size, target, details, force, advance)
            file.seek(0)
        await upload_stream(file, target, details, force, advance)


async def _upload_sparse(
    fd: int, ranges: list[tuple[int, int]], size: int, target: Remote, details: Details, force: bool, advance: Advance
) -> None:
    """Only a file that is edited in place has holes, so it is built under another name and then renamed."""
    await _refuse_before_the_work(target, force)
    folder, slash, _ = target.key.rpartition("/")
    temporary = f"{folder}{slash}.crushstore-{os.urandom(8).hex()}"
    details = replace(details, content_type=content_type_of(target.key, Head(0, size, "", details)))
    try:
        with closing(target.bucket.new_file(temporary, details)) as file:
            for start, end in ranges:
                for at in range(start, end, PIECE_BYTES):
                    await file.write([(at, await asyncio.to_thread(os.pread, fd, min(PIECE_BYTES, end - at), at))])
            await file.truncate(size)
            await file.flush(Change(mtime_ns=details.posix.mtime_ns) if details.posix else None)
        with refusing_overwrite(target):
            await target.bucket.rename(temporary, target.key, replace=force)
    except BaseException:
        await target.bucket.delete(temporary)
        raise
    advance(size)


def link_target(head: Head) -> bytes | None:
    posix = head.details.posix
    return posix.target if posix and stat.S_ISLNK(posix.mode) else None


async def write_out(reader: Reader, file: BinaryIO, advance: Advance, start: int = 0, end: int | None = None) -> None:
    async with aclosing(reader.stream(start, end)) as pieces:
        async for piece in pieces:
            if len(piece) < SMALL_BYTES:
                file.write(piece)
            else:
                await asyncio.to_thread(file.write, piece)
            advance(len(piece))


async def _write_with_holes(reader: Reader, file: BinaryIO, advance: Advance) -> None:
    if reader.data is not None:
        return await write_out(reader, file, advance)
    for start, end in reader.data_ranges():
        advance(start - file.tell())
        file.seek(start)
        await write_out(reader, file, advance, start, end)
    advance(reader.head.size - file.tell())
    file.truncate(reader.head.size)


async def download(source: Remote, path: str, force: bool, advance: Advance, *, keep_details: bool = False) -> None:
    if not force and os.path.lexists(path):
        raise _exists(path)
    reader = await source.bucket.open(source.key, source.version)
    posix = reader.head.details.posix
    mode = posix.mode & 0o777 if posix else 0o666
    with local.replacing(path) as temporary:
        if (target := link_target(reader.head)) is not None:
            os.symlink(target, temporary)
        else:
            with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                if force and os.path.isfile(path):
                    # A private file stays private when it is overwritten.
                    os.fchmod(file.fileno(), os.stat(path).st_mode & 0o777)
                await _write_with_holes(reader, file, advance)
        if keep_details:
            apply_details(temporary, reader.head)


def modified_ns(head: Head) -> int:
    return head.details.posix.mtime_ns if head.details.posix else head.modified_ns


def _apply_xattrs(path: str, wanted: dict[bytes, bytes]) -> None:
    if (present := local.xattrs_of(path)) == wanted:
        return
    if not os.path.islink(path):
        os.chmod(path, os.stat(path).st_mode | stat.S_IWUSR)
    for name in {*present, *wanted}:
        try:
            if name not in wanted:
                os.removexattr(path, name, follow_symlinks=False)
            elif wanted[name] != present.get(name):
                os.setxattr(path, name, wanted[name], follow_symlinks=False)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EPERM):
                raise
            folder = os.path.dirname(path)
            note(printable(f"cannot set the attribute {os.fsdecode(name)} in {folder}: {error.strerror}"))


def apply_details(path: str, head: Head) -> None:
    if posix := head.details.posix:
        if os.geteuid() == 0:
            os.chown(path, posix.uid, posix.gid, follow_symlinks=False)
        _apply_xattrs(path, posix.xattrs)
        if not os.path.islink(path):
            os.chmod(path, stat.S_IMODE(posix.mode))
    os.utime(path, ns=(posix.atime_ns if posix else head.modified_ns, modified_ns(head)), follow_symlinks=False)


def posix_of(path: str, found: os.stat_result) -> Posix:
    target = os.readlink(os.fsencode(path)) if stat.S_ISLNK(found.st_mode) else b""
    times = found.st_atime_ns, found.st_mtime_ns, found.st_ctime_ns
    return Posix(found.st_mode, found.st_uid, found.st_gid, *times, target=target, xattrs=local.xattrs_of(path))


async def copy(source: Remote, target: Remote, force: bool, advance: Advance) -> None:
    with refusing_overwrite(target):
        advance((await tree.copy(source.bucket, source.key, target.bucket, target.key, replace=force)).size)
