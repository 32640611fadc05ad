"""The cluster's own certificate authority, and this host's key and certificate."""

import datetime
import ipaddress
import socket

import psutil  # type: ignore[import-untyped]
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from crushstore.errors import CrushstoreError
from crushstore.host.config import EVERY_ADDRESS, Config
from crushstore.host.durable import write_durably
from crushstore.host.folder import Folder
from crushstore.wire import tls

AUTHORITY_LIFETIME = datetime.timedelta(days=365 * 50)
LIFETIME = datetime.timedelta(days=90)
RENEW_WITHIN = datetime.timedelta(days=60)
# A certificate is valid from this long ago, for hosts whose clocks are behind.
CLOCK_ALLOWANCE = datetime.timedelta(days=1)
# Clients keep copies of the authority, so it must be valid even if it was made while the clock was ahead.
AUTHORITY_VALID_FROM = datetime.datetime(2000, 1, 1, tzinfo=datetime.UTC)

PEM = serialization.Encoding.PEM


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)


def private_key(folder: Folder, name: str) -> ec.EllipticCurvePrivateKey:
    """The key in that file, which is made on first use."""
    path = folder.tls / name
    if not path.exists():
        folder.tls.mkdir(mode=0o700, exist_ok=True)
        made = ec.generate_private_key(ec.SECP256R1())
        write_durably(path, made.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    key = serialization.load_pem_private_key(path.read_bytes(), None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise CrushstoreError(f"{path} is not a key that crushstore made")
    return key


def load(folder: Folder, name: str) -> x509.Certificate:
    return x509.load_pem_x509_certificate((folder.tls / name).read_bytes())


def can_issue(folder: Folder) -> bool:
    return (folder.tls / tls.AUTHORITY_KEY).exists()


def _builder(subject: x509.Name, key: CertificatePublicKeyTypes, *, authority: bool) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=authority,
        crl_sign=authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder(subject_name=subject, public_key=key, serial_number=x509.random_serial_number())
        .not_valid_before(AUTHORITY_VALID_FROM if authority else _now() - CLOCK_ALLOWANCE)
        .not_valid_after(_now() + (AUTHORITY_LIFETIME if authority else LIFETIME))
        .add_extension(x509.BasicConstraints(authority, 0 if authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _authority_is_early(folder: Folder) -> bool:
    """If so it is signed again with the same key, which keeps every host's certificate good."""
    return can_issue(folder) and load(folder, tls.AUTHORITY).not_valid_before_utc > _now()


def ensure_authority(folder: Folder, cluster: str) -> None:
    if (folder.tls / tls.AUTHORITY).exists() and not _authority_is_early(folder):
        return
    key = private_key(folder, tls.AUTHORITY_KEY)
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"crushstore {cluster}")])
    certificate = _builder(name, key.public_key(), authority=True).issuer_name(name).sign(key, hashes.SHA256())
    write_durably(folder.tls / tls.AUTHORITY, certificate.public_bytes(PEM))


def general_name(address: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(address))
    except ValueError:
        return x509.DNSName(address)


def _machine_addresses() -> set[str]:
    found = (each for interface in psutil.net_if_addrs().values() for each in interface)
    # One with a scope is link-local, and no URL names it.
    return {
        each.address for each in found if each.family in (socket.AF_INET, socket.AF_INET6) and "%" not in each.address
    }


def _host_names(config: Config) -> list[x509.GeneralName]:
    """Every name by which a daemon or an S3 client may reach this host."""
    addresses = {config.address, config.listen, socket.gethostname(), "localhost", "127.0.0.1", "::1"}
    if config.listen in EVERY_ADDRESS:
        addresses |= _machine_addresses()
    addresses |= {name for domain in config.domains for name in (domain, f"*.{domain}")}
    return [general_name(address) for address in sorted(addresses - {"", *EVERY_ADDRESS}) if address.isascii()]


def needs_renewal(folder: Folder, config: Config) -> bool:
    if not (folder.tls / tls.CERTIFICATE).exists():
        return True
    certificate = load(folder, tls.CERTIFICATE)
    if certificate.not_valid_before_utc > _now() or _authority_is_early(folder):
        return True
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return certificate.not_valid_after_utc - _now() < RENEW_WITHIN or not set(_host_names(config)) <= set(names)


def own_key_id(folder: Folder) -> str:
    return tls.key_id(private_key(folder, tls.KEY).public_key())


def signing_request(folder: Folder, config: Config) -> bytes:
    """Proves that this host holds its key, which never leaves it."""
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    builder = builder.add_extension(x509.SubjectAlternativeName(_host_names(config)), critical=False)
    return builder.sign(private_key(folder, tls.KEY), hashes.SHA256()).public_bytes(PEM)


def read_request(pem: bytes) -> x509.CertificateSigningRequest:
    try:
        request = x509.load_pem_x509_csr(pem)
        request.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    except (ValueError, x509.ExtensionNotFound) as error:
        raise CrushstoreError("the certificate request is malformed") from error
    if not request.is_signature_valid:
        raise CrushstoreError("the certificate request is not signed by its own key")
    return request


def issue(folder: Folder, host: str, request: x509.CertificateSigningRequest) -> bytes:
    """A certificate, as PEM, for both ends of a link. It has no common name, which etcd would take for a user."""
    if not can_issue(folder):
        raise CrushstoreError("this host has no monitor any more, so it gives no certificates")
    signer = private_key(folder, tls.AUTHORITY_KEY)
    subject = x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, host)])
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
    return (
        _builder(subject, request.public_key(), authority=False)
        .issuer_name(load(folder, tls.AUTHORITY).subject)
        .add_extension(request.extensions.get_extension_for_class(x509.SubjectAlternativeName).value, critical=False)
        .add_extension(usage, critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
        .sign(signer, hashes.SHA256())
        .public_bytes(PEM)
    )


def renew_here(folder: Folder, config: Config) -> None:
    certificate = issue(folder, config.host, read_request(signing_request(folder, config)))
    write_durably(folder.tls / tls.CERTIFICATE, certificate)
