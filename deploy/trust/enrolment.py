"""How a host gets its certificate from a monitor's host: with a token at first, and later with its own key.

One line of JSON goes each way, over TLS in which only the server shows a certificate.
"""

import asyncio
import itertools
import logging
import re
import ssl
from contextlib import closing

import msgspec

from crushstore.admin.calls import AdmitHost
from crushstore.client import Client
from crushstore.errors import CrushstoreError
from crushstore.host.config import Config
from crushstore.host.folder import Folder
from crushstore.placement.cluster_map import Address
from crushstore.wire import tls
from crushstore.wire.greeting import Greeting, objection
from crushstore.wire.hosts import split_endpoint
from deploy.setup import ports
from deploy.trust import certificates, tokens

EXCHANGE_SECONDS = 40
REQUEST_SECONDS = 10
MAX_ANSWER_BYTES = 4 << 20
HOST_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,55}")

log = logging.getLogger(__name__)


class Application(msgspec.Struct):
    host: str
    request: bytes
    secret: bytes = b""  # Empty for a renewal.
    any_name: bool = False  # `host` is only a suggestion.
    monitor: bool = False
    disks_of: tuple[str, ...] = ()  # The clusters of those of its disks that are already OSDs.
    greeting: Greeting = msgspec.field(default_factory=Greeting)


class Admission(msgspec.Struct, tag=True):
    cluster: str
    host: str
    monitors: tuple[Address, ...]
    hosts: dict[str, str]
    certificate: bytes
    authority: bytes
    authority_key: bytes = b""  # For a monitor's host, so that joining and renewal outlive the first host.


class Refusal(msgspec.Struct, tag=True):
    reason: str


class Registrar:
    def __init__(self, folder: Folder, client: Client) -> None:
        self._folder = folder
        self._client = client
        self._context = tls.new_context(server=True)
        # One at a time, so that two hosts cannot spend one token.
        self._turn = asyncio.Lock()

    def load_certificate(self) -> None:
        self._context.load_cert_chain(self._folder.tls / tls.CERTIFICATE, self._folder.tls / tls.KEY)

    async def listen(self, config: Config) -> asyncio.Server:
        self.load_certificate()
        port = config.port + ports.JOIN_OFFSET
        return await asyncio.start_server(
            self._serve, config.address, port, ssl=self._context, ssl_handshake_timeout=REQUEST_SECONDS
        )

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            try:
                line = await asyncio.wait_for(reader.readline(), REQUEST_SECONDS)
                answer: Admission | Refusal = await self._decide(msgspec.json.decode(line, type=Application))
            except CrushstoreError as error:
                log.warning("refused %s: %s", writer.get_extra_info("peername"), error)
                answer = Refusal(str(error))
            except OSError, ValueError:
                return
            writer.write(msgspec.json.encode(answer) + b"\n")

    async def _decide(self, application: Application) -> Admission:
        if not HOST_NAME.fullmatch(application.host):
            raise CrushstoreError("a host's name is up to 56 letters, digits, dots, dashes and underscores")
        if reason := objection(application.host, application.greeting):
            raise CrushstoreError(f"host {self._client.environment.host} says: {reason}")
        request = certificates.read_request(application.request)
        key, host = tls.key_id(request.public_key()), application.host
        if application.secret:
            async with self._turn:
                host = await self._admit(application, key)
        elif self._client.map.hosts.get(host) != key:
            raise CrushstoreError(f"host {host} is not in this cluster, or was removed")
        cluster_map, files = self._client.map, self._folder.tls
        return Admission(
            cluster_map.cluster,
            host,
            cluster_map.monitors,
            cluster_map.hosts | {host: key},
            certificates.issue(self._folder, host, request),
            (files / tls.AUTHORITY).read_bytes(),
            (files / tls.AUTHORITY_KEY).read_bytes() if application.secret and application.monitor else b"",
        )

    async def _admit(self, application: Application, key: str) -> str:
        tokens.check(self._folder, application.secret, monitor=application.monitor)
        if application.monitor and not self._client.map.etcd:
            raise CrushstoreError("more monitors need the map in etcd.\nOn the first host: crushstore monitor use-etcd")
        for cluster in application.disks_of:
            if cluster != self._client.map.cluster:
                raise CrushstoreError(f"a --data folder holds an OSD of another cluster, {cluster}")
        host, hosts = application.host, self._client.map.hosts
        if application.any_name:
            names = itertools.chain([host], (f"{host}-{number}" for number in itertools.count(2)))
            host = next(name for name in names if hosts.get(name, key) == key)
        await self._client.ask_monitor(AdmitHost(host, key, application.monitor), seconds=REQUEST_SECONDS)
        tokens.spend(self._folder, application.secret)
        return host


async def apply(endpoint: str, key_id: str, application: Application) -> Admission:
    """Nothing is sent unless the host at `endpoint` proves that it holds the key."""
    context = tls.new_context(server=False)
    context.verify_mode = ssl.CERT_NONE
    try:
        async with asyncio.timeout(REQUEST_SECONDS):
            address, port = split_endpoint(endpoint)
            reader, writer = await asyncio.open_connection(address, port, ssl=context, limit=MAX_ANSWER_BYTES)
        with closing(writer):
            if tls.peer_of(writer.get_extra_info("ssl_object")).key != key_id:
                raise CrushstoreError(f"the host at {endpoint} is not the one expected: it holds another key")
            writer.write(msgspec.json.encode(application) + b"\n")
            line = await asyncio.wait_for(reader.readline(), EXCHANGE_SECONDS)
        answer: Admission | Refusal = msgspec.json.decode(line, type=Admission | Refusal)
    except (OSError, ValueError) as error:
        reason = "no answer" if isinstance(error, TimeoutError | ValueError) else str(error)
        raise CrushstoreError(
            f"cannot reach the cluster at {endpoint}: {reason}.\nIs it up, and is that port open to this host?"
        ) from error
    if isinstance(answer, Refusal):
        raise CrushstoreError(answer.reason)
    return answer
