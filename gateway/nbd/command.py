"""image serve."""

import asyncio
import logging
import os
import signal
import ssl
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import uvloop
from cyclopts import Parameter

from crushstore.allocator import reuse_large_buffers
from crushstore.block import Disk, Images
from crushstore.block.records import check_name
from crushstore.cli.console.options import Directory
from crushstore.cli.console.output import format_bytes
from crushstore.errors import CrushstoreError
from crushstore.folder import connect
from crushstore.host.attachments import attached
from crushstore.host.detach import fork
from crushstore.host.folder import Folder, find
from gateway.nbd import listening
from gateway.nbd.server import Server

_DRAIN_SECONDS = 10.0


def _security(
    listen: str | None, cert: Path | None, key: Path | None, client_ca: Path | None, is_open: bool
) -> ssl.SSLContext | None:
    if is_open and (listen is None or cert or key or client_ca):
        raise CrushstoreError("--open goes with --listen, and not with --cert, --key or --client-ca")
    if cert and key and client_ca:
        return listening.tls_context(cert, key, client_ca)
    if cert or key or client_ca:
        raise CrushstoreError("TLS needs all three of --cert, --key and --client-ca")
    if listen is not None and not is_open:
        raise CrushstoreError(
            "over TCP, clients must prove who they are: add --cert, --key and --client-ca.\n"
            "To let anyone who can reach the port read and write the image, add --open."
        )
    return None


async def _until_stopped(disk: Disk, ready: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    failed = asyncio.create_task(disk.failed.wait())
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, failed.cancel)
    ready()
    await asyncio.wait([failed])


def serve(
    name: str,
    /,
    *,
    socket: Annotated[Path | None, Parameter(help="The Unix socket to make. Only you can open it.")] = None,
    listen: Annotated[str | None, Parameter(help="Serve on TCP, at `HOST` or `HOST:PORT` (10809).")] = None,
    cert: Annotated[Path | None, Parameter(help="The server's TLS certificate, as PEM.")] = None,
    key: Annotated[Path | None, Parameter(help="Its private key.")] = None,
    client_ca: Annotated[Path | None, Parameter(help="Admit clients whose certificate this authority signed.")] = None,
    is_open: Annotated[bool, Parameter(name="--open", help="Serve TCP to anyone, with no TLS.")] = False,
    read_only: Annotated[bool, Parameter(help="Refuse writes. A snapshot is always read-only.")] = False,
    force: Annotated[bool, Parameter(help="Take the image from a server that is still alive.")] = False,
    detach: Annotated[bool, Parameter(name=["--detach", "-d"], help="Once ready, go on in the background.")] = False,
    directory: Directory = None,
) -> None:
    """Its help is in `crushstore.cli.block.image`, which lists it without loading it."""
    if (socket is None) == (listen is None):
        raise CrushstoreError("say where to serve: either --socket PATH or --listen HOST:PORT")
    tls = _security(listen, cert, key, client_ca, is_open)
    check_name(name)
    folder = find(directory)
    folder.config()
    release = fork(folder.logs / f"image.{name}.log") if detach else None
    logging.basicConfig(format="%(asctime)s %(message)s")
    reuse_large_buffers()

    def ready(line: str) -> None:
        print(f"{line}\nTo stop it, run: kill {os.getpid()}" if release else line, flush=True)
        if release:
            release(0)

    uvloop.run(_serve(folder, name, socket, listen, tls, read_only, force, ready))


async def _serve(
    folder: Folder,
    name: str,
    socket: Path | None,
    listen: str | None,
    tls: ssl.SSLContext | None,
    read_only: bool,
    force: bool,
    ready: Callable[[str], None],
) -> None:
    scheme = "nbds" if tls else "nbd"
    async with AsyncExitStack() as stack:
        # What can be checked is checked before another server is barred.
        if socket is not None:
            listening.check_socket_path(socket := socket.absolute())
            uri = f"{scheme}+unix:///?socket={quote(bytes(socket))}"
        else:
            listener = stack.enter_context(listening.tcp_socket(listen or ""))
            host, port = listener.getsockname()[:2]
            uri = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
        client = await connect(folder.path)
        stack.callback(client.close)
        stack.enter_context(attached(folder, f"the server of the image {name}"))
        opening = Images(client).open(name, f"the server at {uri}", read_only=read_only, force=force, patient=True)
        disk = await stack.enter_async_context(opening)
        if socket is not None:
            listener = stack.enter_context(listening.unix_socket(socket, replace=force))
        server = Server(disk, tls)
        # Given a descriptor of its own, because it closes that, and with no path, because it would unlink that.
        accepting = await asyncio.get_running_loop().create_server(server.accept, sock=listener.dup())
        mode = ", read-only" if disk.read_only else ""
        await _until_stopped(disk, lambda: ready(f"ready: {name} ({format_bytes(disk.size)}{mode}) is at {uri}"))
        accepting.close()
        await server.stop(_DRAIN_SECONDS)
        if disk.failure:
            raise disk.failure
