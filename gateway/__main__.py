"""One gateway process. The supervisor owns the listening sockets, and starts as many of these as it has cores for."""

import argparse
import asyncio
import functools
import gc
import importlib
import logging
import os
import resource
import signal
import socket
import ssl
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import msgspec
import uvloop

from crushstore.allocator import reuse_large_buffers
from crushstore.folder import new_client
from crushstore.host.config import EXIT_DO_NOT_RESTART, HEARTBEAT_SECONDS
from crushstore.host.folder import Folder, find
from crushstore.host.gateway_counters import GatewayCounters, counters_path
from crushstore.namespace.api import Namespace
from crushstore.namespace.model.bucket_records import User
from gateway.http import Application, Request, Response
from gateway.http.limits import Limits
from gateway.http.server import Server
from gateway.http.transfers import Transfers
from gateway.s3.app import S3
from gateway.s3.request import Service

GRACE_SECONDS = 8
SPARE_DESCRIPTORS = 256


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m gateway", description=__doc__)
    parser.add_argument("--dir", required=True)
    parser.add_argument("--s3-fd", type=int, required=True)
    parser.add_argument("--webhdfs-fd", type=int)
    parser.add_argument("--ready-fd", type=int, help="gets a line once requests are accepted")
    parser.add_argument("--worker", type=int, default=0)
    parser.add_argument("--cert")
    parser.add_argument("--key")
    parser.add_argument("--domain", action="append", default=[], help="serve BUCKET.DOMAIN too")
    return parser.parse_args()


def _tls(certificate: str | None, key: str | None) -> ssl.SSLContext | None:
    if certificate is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        print(f"the certificate {certificate} and its key {key} cannot be used: {error}", file=sys.stderr)
        sys.exit(EXIT_DO_NOT_RESTART)
    return context


def _limits() -> Limits:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return Limits(connections=max(16, min(Limits.connections, most - SPARE_DESCRIPTORS)))


def _lazy_webhdfs(namespace: Namespace, folder: Folder, transfers: Transfers) -> Application:
    loaded: list[Application] = []

    async def answer(request: Request) -> Response:
        if not loaded:
            loaded.append(importlib.import_module("gateway.webhdfs.app").WebHdfs(namespace, folder, transfers))
        return await loaded[0](request)

    return answer


def _lazy_logins(namespace: Namespace) -> Callable[[Request, User], Awaitable[Response]]:
    load = functools.cache(lambda: importlib.import_module("gateway.logins").Logins(namespace))
    return lambda request, user: load().upgrade(request, user)


def _replace(path: Path, data: bytes) -> None:
    with suppress(OSError):  # A full disk must not stop the gateway.
        path.with_suffix(".new").write_bytes(data)
        path.with_suffix(".new").replace(path)


async def _publish_counters(server: Server, folder: Folder, worker: int) -> None:
    published = b""
    while True:
        data = msgspec.json.encode(GatewayCounters(worker, os.getpid(), len(server.connections), server.operations))
        if data != published:
            await asyncio.to_thread(_replace, counters_path(folder, worker), data)
            published = data
        await asyncio.sleep(1)


async def _beat() -> None:
    while True:
        print(flush=True)
        await asyncio.sleep(HEARTBEAT_SECONDS)


async def _run(arguments: argparse.Namespace) -> None:
    folder, tls = find(arguments.dir), _tls(arguments.cert, arguments.key)
    client = new_client(folder)
    await client.start(patient=True)
    stopping = asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with Namespace(client) as namespace:
        server, transfers = Server(_limits()), Transfers()
        domains = tuple(sorted({"localhost", *map(str.lower, arguments.domain)}, key=len, reverse=True))
        await server.listen(
            socket.socket(fileno=arguments.s3_fd),
            S3(Service(namespace, transfers, domains), _lazy_logins(namespace)).answer,
            tls,
        )
        if arguments.webhdfs_fd is not None:
            webhdfs = _lazy_webhdfs(namespace, folder, transfers)
            await server.listen(socket.socket(fileno=arguments.webhdfs_fd), webhdfs, tls)
        beating = asyncio.create_task(_beat())
        await asyncio.sleep(0)
        gc.freeze()
        gc.set_threshold(20_000)
        if arguments.ready_fd is not None:
            with open(arguments.ready_fd, "wb") as ready:
                ready.write(b"ready\n")
        publishing = asyncio.create_task(_publish_counters(server, folder, arguments.worker))
        await stopping.wait()
        await server.close(GRACE_SECONDS)
        publishing.cancel()
        beating.cancel()
        counters_path(folder, arguments.worker).unlink(missing_ok=True)


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    reuse_large_buffers()
    uvloop.run(_run(_parse_arguments()))


if __name__ == "__main__":
    main()
