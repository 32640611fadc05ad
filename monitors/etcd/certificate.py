"""An etcd member's own certificate.

etcd admits whatever its trusted certificates have signed, and has no list of hosts. Under the cluster's authority, a
removed host could go on writing the map. So each member signs its own, and the map says which ones count.
"""

import datetime
import ipaddress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from crushstore.host.config import Config
from crushstore.host.durable import write_durably

_LIFETIME = datetime.timedelta(days=365 * 50)
# It is never renewed, so it must be valid even if it was made while the clock was ahead.
_VALID_FROM = datetime.datetime(2000, 1, 1, tzinfo=datetime.UTC)


def create_certificate(config: Config, key_path: Path, certificate_path: Path) -> str:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, f"etcd {config.host}")])
    try:
        address: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(config.address))
    except ValueError:
        address = x509.DNSName(config.address)
    # etcd's JSON gateway calls its own server with this certificate, so it must serve both ends.
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
    names = x509.SubjectAlternativeName([address, x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(_VALID_FROM)
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.BasicConstraints(False, None), critical=True)
        .add_extension(usage, critical=False)
        .add_extension(names, critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    plain = serialization.NoEncryption()
    write_durably(key_path, key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, plain))
    write_durably(certificate_path, certificate)
    return certificate.decode()
