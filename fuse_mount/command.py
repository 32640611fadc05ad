"""`crushstore mount`."""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import uvloop
from cyclopts import Parameter

from crushstore.allocator import reuse_large_buffers
from crushstore.cli.console.options import Directory
from crushstore.connecting import open_namespace
from crushstore.errors import CrushstoreError
from crushstore.host.attachments import attached
from crushstore.host.detach import fork
from crushstore.host.folder import Folder, find
from crushstore.namespace.model.names import split_path
from crushstore.namespace.tree import stat
from fuse_mount.kernel import device
from fuse_mount.kernel.channel import Channel
from fuse_mount.server import Server


def mount(
    bucket: str,
    place: Annotated[Path, Parameter(name="FOLDER")],
    /,
    *,
    detach: Annotated[bool, Parameter(name=["--detach", "-d"])] = False,
    allow_other: bool = False,
    read_only: bool = False,
    directory: Directory = None,
) -> None:
    """Mount a bucket, or a folder in one. Ctrl-C or `fusermount3 -u FOLDER` flushes and ends it.

    Example: `crushstore mount photos ~/photos --detach`

    Parameters
    ----------
    bucket
        BUCKET or BUCKET/FOLDER.
    place
        Where to show it. It is made if it is missing.
    detach
        Return once the folder is usable, and go on in the background.
    allow_other
        Let other users in, as far as each file's mode allows.
    read_only
        Refuse every change.
    """
    device.require_fuse()
    name, key = split_path(bucket)
    prefix = key and key.removesuffix("/") + "/"
    path = f"{name}/{prefix}".removesuffix("/")
    cluster = find(directory)
    if not cluster.has_login():
        cluster.config()
    place = Path(os.path.realpath(place))
    cluster.check_mount_point(place)
    release = fork(cluster.logs / f"mount.{name.replace('/', '')}.log") if detach else None
    logging.basicConfig(format="%(asctime)s %(message)s")
    reuse_large_buffers()

    def ready() -> None:
        print(f"{path} is mounted on {place}. To end that, run: {device.FUSERMOUNT} -u {place}", flush=True)
        if release:
            release(0)
        gc.freeze()

    uvloop.run(_serve(cluster, name, prefix, place, allow_other, read_only, ready))


async def _serve(
    cluster: Folder, name: str, prefix: str, place: Path, allow_other: bool, read_only: bool, ready: Callable[[], None]
) -> None:
    stop = asyncio.Event()
    async with await open_namespace(cluster.path, via="mount") as namespace:
        bucket = await namespace.bucket(name)
        if prefix and not ((entry := await stat(bucket, prefix[:-1])) and entry.is_folder):
            raise CrushstoreError(
                f"there is no folder {name}/{prefix}\nTo make it, run: crushstore mkdir {name}/{prefix}"
            )
        if namespace.logged_in_as:
            await bucket.list(prefix, delimiter="/", limit=1)
        # User ids differ between machines, and it is the key that decides what a logged-in user may do.
        owns_all = bool(namespace.logged_in_as and os.getuid()) and not allow_other
        read_only = read_only or bucket.info.viewed is not None
        device.prepare(place)
        for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if ending != signal.SIGHUP or signal.getsignal(ending) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(ending, stop.set)
        with attached(cluster, f"the mount of {name} on {place}"):
            channel = Channel(device.mount(place, name, allow_other=allow_other, read_only=read_only), stop.set)
            number = device.device_on(place)
            try:
                server = Server(bucket, partial(namespace.bucket, fresh=True), channel, prefix, owns_all=owns_all)
                channel.start()
                if number:
                    device.widen_read_ahead(number)
                ready()
                await stop.wait()
                stored = await server.close()
            finally:
                # The folder may have been unmounted, and even mounted again by someone else.
                if not channel.unmounted and device.device_on(place) == number:
                    await asyncio.to_thread(device.unmount, place)
                channel.close()
    if not stored:
        raise CrushstoreError("some writes could not be stored. The lines above name the files")
