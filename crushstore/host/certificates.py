"""Whether the certificates that this host shows are valid by its clock."""

import datetime
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cryptography import x509

from crushstore.host.folder import Folder
from crushstore.wire import tls


def invalid_certificates(folder: Folder) -> Iterator[tuple[Path, str]]:
    """Yield each with the reason."""
    config, now = folder.config(), datetime.datetime.now(datetime.UTC)
    paths = {folder.path / config.certificate} if config.certificate and config.gateway else set()
    if config.uses_own_certificate:
        paths |= {folder.tls / tls.CERTIFICATE, folder.tls / tls.AUTHORITY}
    for path in sorted(paths):
        with suppress(OSError, ValueError):  # The daemon that needs it says so.
            certificate = x509.load_pem_x509_certificate(path.read_bytes())
            start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
            if not start <= now <= end:
                yield path, f"It is valid from {start:%F} to {end:%F}, and this host's clock says {now:%F}."
