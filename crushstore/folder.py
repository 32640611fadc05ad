"""The cluster's folder on this host: where it is, what it holds, and how a client connects through it."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from crushstore import locks
from crushstore.environment import Environment
from crushstore.errors import CrushstoreError
from crushstore.placement.cluster_map import Address

if TYPE_CHECKING:
    from crushstore.client import Client

FOLDER_FORMAT = 1
CONFIG_NAME = "crushstore.json"
DEFAULT_PORT = 9000
EVERY_ADDRESS = ("0.0.0.0", "::")
REGION = "us-east-1"
WEBHDFS_TOKEN_PATH = "/oauth2/token"
# A daemon that exits with this is not restarted, and its last line on stderr says why. It is EX_CONFIG.
EXIT_DO_NOT_RESTART = 78


class NotRunningError(CrushstoreError):
    """No cluster runs in the folder."""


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


class _Versioned(msgspec.Struct):
    format: int


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def run(self) -> Path:
        """Unix sockets and locks. Only the cluster's owner can enter it."""
        return self.path / "run"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def monitor(self) -> Path:
        """The monitor's own files."""
        return self.path / "monitor"

    @property
    def tls(self) -> Path:
        return self.path / "tls"

    @property
    def up_command(self) -> str:
        """What a message tells the user to type to start this cluster."""
        import shlex

        return "crushstore up" if self == find() else f"crushstore up --dir {shlex.quote(str(self.path))}"

    @property
    def supervisor_lock(self) -> Path:
        return self.run / "supervisor.pid"

    def supervisor_pid(self) -> int | None:
        held = locks.holder(self.supervisor_lock)
        return held.pid if held else None

    def not_running(self) -> NotRunningError:
        return NotRunningError(f"the cluster in {self.path} is not running.\nTo start it, run: {self.up_command}")

    def client_authority(self) -> Path | None:
        """The file that HTTPS clients must trust, when the certificate is the cluster's own."""
        return self.tls / "ca.pem" if self.config().serves_own_certificate else None

    def data_path(self, osd: LocalOsd) -> Path:
        return self.path / osd.path

    def has_cluster(self) -> bool:
        return (self.path / CONFIG_NAME).exists()

    def config(self) -> Config:
        if not self.has_cluster():
            raise NotRunningError(f"there is no cluster in {self.path}.\nTo create one, run: {self.up_command}")
        return self.load(CONFIG_NAME, Config)

    def save_config(self, config: Config) -> None:
        self.save(CONFIG_NAME, config)

    def make_private_folders(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for private in (self.run, self.logs):
            private.mkdir(mode=0o700, exist_ok=True)
            private.chmod(0o700)

    def load[Stored](self, name: str, kind: type[Stored]) -> Stored:
        """Read one of the folder's JSON files. Each has a `format` field."""
        file = self.path / name
        try:
            text = file.read_text(encoding="utf-8-sig")
            found = msgspec.json.decode(text, type=_Versioned).format
            if found != FOLDER_FORMAT:
                raise CrushstoreError(f"{file} has format {found}, and this release reads {FOLDER_FORMAT}")
            return msgspec.json.decode(text, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise CrushstoreError(f"{file} is damaged: {error}") from error

    def save(self, name: str, value: msgspec.Struct) -> None:
        write_durably(self.path / name, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def write_durably(path: Path, data: bytes) -> None:
    """Replace a file in one step that survives a power cut. Only its owner can read it."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def find(directory: Path | str | None = None) -> Folder:
    """The folder that is named, else `CRUSHSTORE_DIR`, else one in the user's data directory. It may not exist."""
    chosen = directory or os.environ.get("CRUSHSTORE_DIR")
    if not chosen:
        chosen = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share") / "crushstore"
    return Folder(Path(chosen).expanduser().absolute())


def environment(folder: Folder) -> Environment:
    from crushstore.wire.sockets import SocketNetwork

    config = folder.config()
    if not config.address:
        return Environment(SocketNetwork(config.host, folder.run), config.host)

    from crushstore.wire.hosts import HostsNetwork

    return Environment(HostsNetwork(config.host, folder.run, folder.tls), config.host)


def new_client(folder: Folder) -> Client:
    """A client that is not started yet. Daemons use this, since they wait for a cluster that is still starting."""
    from crushstore.client import Client

    config = folder.config()
    return Client(environment(folder), config.monitors, [config.osd_address(osd) for osd in config.osds])


async def connect(directory: Path | str | None = None) -> Client:
    """A started client of the cluster in that folder."""
    folder = find(directory)
    config = folder.config()
    if not config.address and folder.supervisor_pid() is None:
        raise folder.not_running()
    client = new_client(folder)
    await client.start()
    return client
