"""The options that say who can reach this host. What is not given stays as it was last time."""

import ipaddress
import re
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from msgspec.structs import replace

from crushstore.errors import CrushstoreError
from crushstore.host.config import EVERY_ADDRESS, Config
from crushstore.wire import tls
from deploy.setup import ports

HIGHEST_PORT = 65535 - ports.LAST_OFFSET


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Exposure:
    port: Annotated[int | None, Parameter(help="S3's port, 9000 at first. The next two are used too.")] = None
    listen: Annotated[str | None, Parameter(help="Serve S3, the dashboard and WebHDFS on this address.")] = None
    cert: Annotated[Path | None, Parameter(help="A PEM certificate for HTTPS, in place of the cluster's own.")] = None
    key: Annotated[Path | None, Parameter(help="The private key of `--cert`.")] = None
    domain: Annotated[list[str] | None, Parameter(help="Also serve S3 at `BUCKET.DOMAIN`. Repeat it.")] = None
    plain_http: Annotated[bool, Parameter(help="Serve without TLS, though not on loopback.")] = False
    gateway: Annotated[bool | None, Parameter(negative="--no-gateway", help="Serve S3 and WebHDFS here.")] = None
    worker: Annotated[bool | None, Parameter(negative="--no-worker", help="Run other hosts' jobs here too.")] = None
    host: Annotated[str | None, Parameter(help="The address at which other hosts reach this one.")] = None
    rack: Annotated[str | None, Parameter(help="The rack that this host is in.")] = None


def apply(config: Config, wanted: Exposure) -> Config:
    if wanted.port is not None and not 1 <= wanted.port <= HIGHEST_PORT:
        raise CrushstoreError(f"--port must be from 1 to {HIGHEST_PORT}, not {wanted.port}")
    if wanted.host in ("", *EVERY_ADDRESS):
        raise CrushstoreError(f"--host must be one address that other hosts can reach, not {wanted.host!r}")
    changed = replace(
        config,
        port=wanted.port or config.port,
        listen=wanted.listen or config.listen,
        address=wanted.host or config.address,
        gateway=config.gateway if wanted.gateway is None else wanted.gateway,
        worker=config.worker if wanted.worker is None else wanted.worker,
        domains=config.domains if wanted.domain is None else tuple(filter(None, wanted.domain)),
        rack=config.rack if wanted.rack is None else wanted.rack,
    )
    for domain in changed.domains:
        if not re.fullmatch(r"\w[\w.-]*", domain, re.ASCII):
            raise CrushstoreError(f"--domain takes a DNS name, not {domain!r}")
    if changed.worker and not changed.address:
        raise CrushstoreError("--worker is for jobs from other hosts, so it needs --host. Jobs here need neither.")
    if wanted.listen or wanted.cert or wanted.key or wanted.plain_http:
        certificate, private_key = _https_files(changed.listen, wanted)
        changed = replace(changed, certificate=certificate, private_key=private_key)
    if (changed.address, changed.port) != (config.address, config.port):
        changed = _with_endpoints(changed)
    return changed


def _with_endpoints(config: Config) -> Config:
    own = ports.endpoint(config, ports.MONITOR_OFFSET)
    monitors = [replace(each, endpoint=own) if each.host == config.host else each for each in config.monitors]
    osds = [
        replace(osd, endpoint=ports.endpoint(config, ports.FIRST_OSD_OFFSET + place))
        for place, osd in enumerate(config.osds)
    ]
    return replace(config, monitors=tuple(monitors), osds=tuple(osds))


def _https_files(listen: str, wanted: Exposure) -> tuple[str, str]:
    if wanted.cert or wanted.key:
        if wanted.plain_http:
            raise CrushstoreError("--plain-http cannot go with --cert and --key")
        if not (wanted.cert and wanted.key):
            raise CrushstoreError("--cert and --key go together")
        try:
            tls.new_context(server=True).load_cert_chain(wanted.cert, wanted.key, password="")
        except OSError as error:
            reason = (
                "they are not a matching pair of unencrypted PEM files" if isinstance(error, ssl.SSLError) else None
            )
            raise CrushstoreError(f"cannot use {wanted.cert} and {wanted.key}: {reason or error.strerror}") from error
        return str(wanted.cert.absolute()), str(wanted.key.absolute())
    if wanted.plain_http or _is_loopback(listen):
        return "", ""
    return f"tls/{tls.CERTIFICATE}", f"tls/{tls.KEY}"


def _is_loopback(address: str) -> bool:
    try:
        return all(ipaddress.ip_address(found[4][0]).is_loopback for found in socket.getaddrinfo(address, None))
    except (socket.gaierror, UnicodeError) as error:
        raise CrushstoreError(f"cannot listen on {address!r}: it is neither an address nor a known name") from error
