"""This host's TLS identity, and which other hosts it accepts. The files may be replaced while daemons run."""

import hashlib
import ssl
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

AUTHORITY = "ca.pem"
AUTHORITY_KEY = "ca.key"
CERTIFICATE = "host.pem"
KEY = "host.key"
ADMITTED = "hosts.json"


class Admitted(msgspec.Struct):
    """The map's list of hosts, kept on disk so that a daemon can check a peer before it has a map."""

    keys: dict[str, str]
    epoch: int = 0
    format: int = 1


class Peer(NamedTuple):
    host: str
    key: str


def key_id(public_key: Any) -> str:
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    return hashlib.sha256(public_key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).hexdigest()[:32]


def peer_of(session: ssl.SSLObject) -> Peer:
    from cryptography import x509

    certificate = x509.load_der_x509_certificate(session.getpeercert(binary_form=True) or b"")
    names = certificate.subject.get_attributes_for_oid(x509.NameOID.ORGANIZATION_NAME)
    return Peer(str(names[0].value) if names else "", key_id(certificate.public_key()))


def new_context(*, server: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    # A peer is known by its host's name and key, whatever address it has.
    context.check_hostname = False
    if server:
        context.num_tickets = 0
    return context


class Identity:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._contexts: dict[bool, ssl.SSLContext] = {}
        self._loaded: dict[bool, bytes] = {}

    def context(self, *, server: bool) -> ssl.SSLContext:
        """One context for each side, which demands the cluster's authority. Each call picks up a renewal."""
        if server not in self._contexts:
            context = new_context(server=server)
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(self._folder / AUTHORITY)
            self._contexts[server] = context
        certificate = (self._folder / CERTIFICATE).read_bytes()
        if certificate != self._loaded.get(server):
            self._contexts[server].load_cert_chain(self._folder / CERTIFICATE, self._folder / KEY)
            self._loaded[server] = certificate
        return self._contexts[server]

    def admitted(self) -> dict[str, str]:
        return msgspec.json.decode((self._folder / ADMITTED).read_bytes(), type=Admitted).keys
