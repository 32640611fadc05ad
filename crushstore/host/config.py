"""What this host knows without asking anyone, as `crushstore.json` keeps it."""

import os
from typing import TYPE_CHECKING

import msgspec

from crushstore.placement.cluster_map import Address

if TYPE_CHECKING:
    pass

FOLDER_FORMAT = 1
CONFIG_NAME = "crushstore.json"
LOGIN_NAME = "login.json"  # In its place, in a folder that is logged in to a gateway.
DEFAULT_PORT = 9000
EVERY_ADDRESS = ("0.0.0.0", "::")
REGION = "us-east-1"
LOGIN_PATH = "/-/login"  # On the S3 port. No bucket can have this name.
WEBHDFS_TOKEN_PATH = "/oauth2/token"
# A daemon that exits with this is not restarted, and its last line on stderr says why. It is EX_CONFIG.
EXIT_DO_NOT_RESTART = 78
# A daemon that has once printed an empty line prints one this often, or the supervisor takes it for hung.
HEARTBEAT_SECONDS = 1.0


class LocalOsd(msgspec.Struct, frozen=True, omit_defaults=True):
    id: int
    path: str  # Absolute, or relative to the cluster's folder so that the folder can be moved.
    stopped: bool = False  # By `osd stop`: it stays down until `osd start`.
    endpoint: str = ""


class Config(msgspec.Struct, frozen=True):
    """What this host knows without asking anyone."""

    cluster: str
    host: str
    monitors: tuple[Address, ...]
    osds: tuple[LocalOsd, ...] = ()
    rack: str = ""
    gateway: bool = True
    worker: bool = False  # It lends its cores to jobs that other hosts start.
    port: int = DEFAULT_PORT
    listen: str = "127.0.0.1"
    # Paths of the gateway's and the dashboard's PEM files, relative to the folder when they are the host's own.
    # Empty means plain HTTP.
    certificate: str = ""
    private_key: str = ""
    domains: tuple[str, ...] = ()  # S3 also answers at BUCKET.DOMAIN.
    # Where other hosts reach this one. Empty while the cluster is one machine.
    address: str = ""
    format: int = FOLDER_FORMAT

    def osd_address(self, osd: LocalOsd) -> Address:
        return Address(self.host, f"osd.{osd.id}", osd.endpoint)

    @property
    def local_monitor(self) -> Address | None:
        return next((monitor for monitor in self.monitors if monitor.host == self.host), None)

    @property
    def serves_own_certificate(self) -> bool:
        return bool(self.certificate) and not os.path.isabs(self.certificate)

    @property
    def uses_own_certificate(self) -> bool:
        return bool(self.address) or self.serves_own_certificate

    @property
    def s3_url(self) -> str:
        return self._url(self.port)

    @property
    def dashboard_url(self) -> str:
        return self._url(self.port + 1)

    @property
    def webhdfs_url(self) -> str:
        return self._url(self.port + 2)

    def _url(self, port: int) -> str:
        name = (self.address or "127.0.0.1") if self.listen in EVERY_ADDRESS else self.listen
        return f"{'https' if self.certificate else 'http'}://{f'[{name}]' if ':' in name else name}:{port}"
