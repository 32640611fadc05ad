"""Moving one file's bytes in, out, or across."""

import asyncio
import os
import stat
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from typing import BinaryIO

from crushstore.cli.console.batches import Advance
from crushstore.cli.console.remote import Remote
from crushstore.cli.files import local
from crushstore.errors import CrushstoreError, MethodError
from crushstore.namespace import tree
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.records import IF_ABSENT, Details, Head, Posix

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
        await upload_stream(file, target, details, force, advance)


def link_target(head: Head) -> bytes | None:
    posix = head.details.posix
    return posix.target if posix and stat.S_ISLNK(posix.mode) else None


async def write_out(reader: Reader, file: BinaryIO, advance: Advance) -> None:
    async with aclosing(reader.stream()) as pieces:
        async for piece in pieces:
            if len(piece) < SMALL_BYTES:
                file.write(piece)
            else:
                await asyncio.to_thread(file.write, piece)
            advance(len(piece))


async def download(source: Remote, path: str, force: bool, advance: Advance, *, keep_details: bool = False) -> None:
    if not force and os.path.lexists(path):
        raise _exists(path)
    reader = await source.bucket.open(source.key)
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
                await write_out(reader, file, advance)
        if keep_details:
            apply_details(temporary, reader.head)


def modified_ns(head: Head) -> int:
    return head.details.posix.mtime_ns if head.details.posix else head.modified_ns


def apply_details(path: str, head: Head) -> None:
    if posix := head.details.posix:
        if os.geteuid() == 0:
            os.chown(path, posix.uid, posix.gid, follow_symlinks=False)
        if not os.path.islink(path):
            os.chmod(path, stat.S_IMODE(posix.mode))
    os.utime(path, ns=(posix.atime_ns if posix else head.modified_ns, modified_ns(head)), follow_symlinks=False)


def posix_of(path: str, found: os.stat_result) -> Posix:
    target = os.readlink(os.fsencode(path)) if stat.S_ISLNK(found.st_mode) else b""
    times = found.st_atime_ns, found.st_mtime_ns, found.st_ctime_ns
    return Posix(found.st_mode, found.st_uid, found.st_gid, *times, target=target)


async def copy(source: Remote, target: Remote, force: bool, advance: Advance) -> None:
    with refusing_overwrite(target):
        advance((await tree.copy(source.bucket, source.key, target.bucket, target.key, replace=force)).size)
