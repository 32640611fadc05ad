"""The image commands."""

import os
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, BinaryIO

from cyclopts import App, Parameter

from crushstore.allocator import reuse_large_buffers
from crushstore.block import Images, Usage, Volume
from crushstore.block.change_file import MAGIC
from crushstore.block.incremental import apply_changes, export_changes
from crushstore.block.records import SECTOR_BYTES
from crushstore.block.transfer import export_file, import_file, is_plain_file
from crushstore.cli.console.options import Directory, Force, Json, Yes
from crushstore.cli.console.output import format_bytes, print_json, print_table, progress
from crushstore.cli.console.questions import confirm
from crushstore.cli.console.sizes import parse_bytes
from crushstore.errors import CrushstoreError
from crushstore.folder import connect
from crushstore.host.durable import sync_folder

image = App(
    name="image", help="Create, snapshot, clone and serve block images.\n\nExample: `crushstore image create vm1 10G`"
)
image.command(
    "gateway.nbd.command:serve",
    name="serve",
    help="Serve an image or a snapshot over NBD until stopped, under its name and as the default export.\n\n"
    "Example: `crushstore image serve vm1 --socket /tmp/vm1.sock`",
)

FileOrDash = Annotated[Path, Parameter(allow_leading_hyphen=True)]

_CONTAINERS = {b"QFI\xfb": "qcow2", b"KDMV": "VMDK", b"vhdxfile": "VHDX"}


def parse_size(text: str) -> int:
    """Rounded up to whole sectors."""
    size = parse_bytes(text)
    if not size:
        raise CrushstoreError("an image's size must be more than 0")
    return size + -size % SECTOR_BYTES


@asynccontextmanager
async def _images(directory: Path | None) -> AsyncIterator[Images]:
    client = await connect(directory)
    try:
        yield Images(client)
    finally:
        client.close()


@image.command
async def create(name: str, size: str, /, *, directory: Directory = None) -> None:
    """Create an image. It takes no space until it is written.

    Example: `crushstore image create vm1 10G`
    """
    size_bytes = parse_size(size)
    async with _images(directory) as images:
        await images.create(name, size_bytes)


def _describe(usage: Usage, volume: Volume) -> dict[str, Any]:
    return {
        "name": volume.name,
        "size_bytes": volume.size,
        "created": datetime.fromtimestamp(volume.created_ns // 10**9, UTC),
        "used_bytes": usage.snapshot_bytes.get(volume.name, usage.used_bytes),
        "lost_ranges": usage.lost[volume.name],
        "held_by": [str(holder) for holder in volume.holders],
    }


def _report(usage: Usage) -> dict[str, Any]:
    return _describe(usage, usage.image) | {
        "inherited_bytes": usage.inherited_bytes,
        "parent": usage.image.parent or None,
        "complete": usage.image.complete,
        "snapshots": [_describe(usage, snapshot) for snapshot in usage.snapshots],
    }


def _rows(usage: Usage) -> Iterator[list[str]]:
    for volume in (usage.image, *usage.snapshots):
        about = _describe(usage, volume)
        notes = [f"held by {holder}" for holder in about["held_by"]]
        if not volume.complete:
            notes.insert(0, "import not finished")
        if volume.inherited and not volume.is_snapshot:
            parent = volume.parent or "a removed snapshot"
            notes.insert(0, f"inherits {format_bytes(usage.inherited_bytes)} from {parent}")
        if lost_bytes := sum(end - start for start, end in about["lost_ranges"]):
            notes.insert(0, f"has lost {format_bytes(lost_bytes)}")
        size = format_bytes(volume.size) if volume.complete else "-"
        used = format_bytes(about["used_bytes"])
        yield [volume.name, size, used, f"{about['created'].astimezone():%Y-%m-%d %H:%M}", "; ".join(notes)]


@image.command(name=["list", "ls"])
async def list_images(name: str | None = None, /, *, json: Json = False, directory: Directory = None) -> None:
    """List images and their snapshots, with the space that each image and its snapshots use.

    Example: `crushstore image list`
    """
    async with _images(directory) as images:
        found = await images.usage(name)
    if json:
        print_json([_report(usage) for usage in found])
    else:
        print_table(("NAME", "SIZE", "USED", "CREATED", "NOTES"), [row for usage in found for row in _rows(usage)])


@image.command
async def resize(name: str, size: str, /, *, yes: Yes = False, directory: Directory = None) -> None:
    """Grow an image, or shrink one that is not in use. `+10G` adds to its size.

    Example: `crushstore image resize vm1 20G`
    """
    size_bytes = parse_size(size.removeprefix("+"))
    async with _images(directory) as images:
        volume = await images.get(name)
        size_bytes += volume.size if size.startswith("+") else 0
        if size_bytes >= volume.size or volume.is_snapshot or not volume.complete:
            await images.grow(name, size_bytes)
        else:
            confirm(f"shrinking {name} destroys its last {format_bytes(volume.size - size_bytes)}.", yes)
            await images.shrink(name, size_bytes)


@image.command
async def snapshot(name: str, /, *, directory: Directory = None) -> None:
    """Take a snapshot, named IMAGE@SNAPSHOT. Of an image in use, it holds what a power cut would leave.

    Example: `crushstore image snapshot vm1@monday`
    """
    async with _images(directory) as images:
        await images.snapshot(name)


@image.command
async def clone(snapshot: str, name: str, /, *, directory: Directory = None) -> None:
    """Make a new image from a snapshot. They share their data until it is overwritten.

    Example: `crushstore image clone vm1@monday vm2`
    """
    async with _images(directory) as images:
        await images.clone(snapshot, name)


@image.command
async def rollback(snapshot: str, /, *, yes: Yes = False, directory: Directory = None) -> None:
    """Give an image that is not in use the content and size of one of its snapshots. Every snapshot stays.

    Example: `crushstore image rollback vm1@monday`
    """
    async with _images(directory) as images:
        if (volume := await images.get(snapshot)).is_snapshot:
            confirm(f"rolling back to {snapshot} destroys what {volume.image} holds now.", yes)
        await images.roll_back(snapshot)


@image.command
async def rename(name: str, new_name: str, /, *, directory: Directory = None) -> None:
    """Rename an image that is not in use.

    Example: `crushstore image rename vm1 mail`
    """
    async with _images(directory) as images:
        await images.rename(name, new_name)


@image.command(name=["remove", "rm"])
async def remove(
    name: str,
    /,
    *,
    snapshots: Annotated[bool, Parameter(help="Remove the image's snapshots too.")] = False,
    directory: Directory = None,
) -> None:
    """Remove an image or a snapshot. Its clones are not harmed.

    Example: `crushstore image remove vm1@monday`
    """
    async with _images(directory) as images:
        await images.remove(name, with_snapshots=snapshots)


def _refuse_container(file: BinaryIO, path: Path) -> None:
    start = os.pread(file.fileno(), len(MAGIC), 0)
    if start == MAGIC:
        raise CrushstoreError(f"{path} holds the changes to an image. Use it with: crushstore image apply")
    for magic, kind in _CONTAINERS.items():
        if start.startswith(magic):
            raise CrushstoreError(
                f"{path} is a {kind} file, and a guest needs raw bytes. Convert it with: qemu-img convert -O raw\n"
                "To store it as it is, add --raw."
            )


@image.command(name="import")
async def import_image(
    file: FileOrDash,
    name: str,
    /,
    *,
    raw: Annotated[
        bool, Parameter(help="Take the bytes as they are, though they look like qcow2, VMDK or VHDX.")
    ] = False,
    directory: Directory = None,
) -> None:
    """Make an image from a raw file or a device, or from standard input with `-`. Zeros take no space.

    Example: `crushstore image import disk.raw vm1`
    """
    reuse_large_buffers()
    with nullcontext(sys.stdin.buffer) if str(file) == "-" else file.open("rb") as source:
        if is_plain_file(source) and not raw:
            _refuse_container(source, file)
        async with _images(directory) as images, images.importing(name) as disk:
            with progress(name, os.fstat(source.fileno()).st_size, in_bytes=True) as bar:
                await import_file(source, disk, bar.advance)


@contextmanager
def _target(path: Path, force: bool) -> Iterator[tuple[BinaryIO, bool]]:
    """Yield the file and whether it may have holes. A plain file appears only once it is whole."""
    if str(path) == "-":
        if sys.stdout.isatty():
            raise CrushstoreError("an image is not for a terminal. Name a file, or use a pipe.")
        yield sys.stdout.buffer, False
        return
    if not force and (path.is_file() or path.is_block_device()):
        raise CrushstoreError(f"{path} already exists. To overwrite it, add --force.")
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            yield file, False
            if path.is_block_device():
                os.fsync(file.fileno())
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise CrushstoreError(f"there is no folder {path.parent}")
    partial = path.with_name(f".crushstore-{os.urandom(6).hex()}.part")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            yield file, True
            os.fsync(file.fileno())
        partial.replace(path)
        sync_folder(path.parent)
    finally:
        partial.unlink(missing_ok=True)


@image.command
async def export(
    name: str,
    file: FileOrDash,
    /,
    *,
    since: Annotated[str | None, Parameter(help="Write only what changed since this snapshot, for `apply`.")] = None,
    force: Force = False,
    directory: Directory = None,
) -> None:
    """Write an image or a snapshot to a sparse raw file or a device, or to standard output with `-`.

    Example: `crushstore image export vm1@monday monday.raw`
    """
    reuse_large_buffers()
    with _target(file, force) as (target, sparse):
        async with _images(directory) as images:
            if since is not None:
                with progress(name, in_bytes=True) as bar:
                    await export_changes(images, name, since, target, bar.advance)
                return
            async with images.open(name, "image export", read_only=True) as disk:
                with progress(name, disk.size, in_bytes=True) as bar:
                    digest = await export_file(disk, target, bar.advance, sparse=sparse)
                await images.note_digest(disk.volume, digest)


@image.command
async def apply(file: FileOrDash, name: str, /, *, directory: Directory = None) -> None:
    """Apply the changes from `export --since` to an image that equals their base, and snapshot the result.

    Example: `crushstore image apply tuesday.changes vm1`
    """
    reuse_large_buffers()
    with nullcontext(sys.stdin.buffer) if str(file) == "-" else file.open("rb") as source:
        async with _images(directory) as images:
            with progress(name, os.fstat(source.fileno()).st_size, in_bytes=True) as bar:
                await apply_changes(images, source, name, bar.advance)
