"""The server's socket: a Unix one that only its owner can open, or TCP."""

import os
import socket
import ssl
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from crushstore.errors import CrushstoreError
from crushstore.wire.sockets import socket_path

DEFAULT_PORT = 10809


def check_socket_path(path: Path) -> None:
    if not path.parent.is_dir():
        raise CrushstoreError(f"cannot make the socket {path}: there is no folder {path.parent}")
    if os.path.lexists(path) and not stat.S_ISSOCK(path.lstat().st_mode):
        raise CrushstoreError(f"{path} exists and is not a socket. Choose another path.")


def _is_listening(address: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(address)
        except FileNotFoundError, ConnectionRefusedError:
            return False
        except BlockingIOError:
            pass
    return True


@contextmanager
def unix_socket(path: Path, *, replace: bool) -> Iterator[socket.socket]:
    """A socket that a crash left is replaced. One that a process still listens on needs `replace`."""
    check_socket_path(path)
    with socket.socket(socket.AF_UNIX) as listener:
        with socket_path(path.parent, path.name) as address:
            if not replace and _is_listening(address):
                raise CrushstoreError(f"another program listens on {path}. Stop it, or choose another path.")
            path.unlink(missing_ok=True)
            os.fchmod(listener.fileno(), 0o600)  # On Linux the file is born with this mode.
            try:
                listener.bind(address)
            except OSError as error:
                raise CrushstoreError(f"cannot make the socket {path}: {error.strerror or error}") from error
        listener.listen()
        ours = path.lstat()
        try:
            yield listener
        finally:
            with suppress(FileNotFoundError):
                if os.path.samestat(ours, path.lstat()):  # Whoever took over may have put its own there.
                    path.unlink()


def tcp_socket(address: str) -> socket.socket:
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, DEFAULT_PORT if parts.port is None else parts.port
    except ValueError:
        host = None
    if not host:
        raise CrushstoreError(f"--listen needs HOST or HOST:PORT, as 10.0.0.5:10809 or [::1]:10809, not {address!r}")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise CrushstoreError(f"cannot listen on {address}: {error.strerror}") from error


def tls_context(certificate: Path, key: Path, client_authority: Path) -> ssl.SSLContext:
    """Only that authority is trusted, and never the system's."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_mode = ssl.CERT_REQUIRED
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise CrushstoreError(f"{certificate} and {key} are not a PEM certificate and its key: {error}") from error
    try:
        context.load_verify_locations(client_authority)
    except OSError as error:
        raise CrushstoreError(f"{client_authority} is not a PEM certificate: {error}") from error
    return context
