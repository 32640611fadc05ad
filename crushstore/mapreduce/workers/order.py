"""What a job tells a host so that its workers can join the job's scheduler."""

import datetime
import os
import sys
from pathlib import Path

import msgspec


class Order(msgspec.Struct, frozen=True):
    scheduler: str
    # Every party to one job shows this certificate, and trusts no other.
    certificate: str
    key: str
    python: tuple[int, int] = sys.version_info[:2]  # Functions travel as bytecode.
    module_path: list[str] = []


class Answer(msgspec.Struct, frozen=True):
    workers: int
    refusal: str = ""


def as_line(message: Order | Answer) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def core_count() -> int:
    return len(os.sched_getaffinity(0))


def pool_command(directory: Path, workers: int) -> list[str]:
    """A process that reads an `Order` on stdin, and keeps that many workers running until stdin closes."""
    return [sys.executable, "-P", "-m", "crushstore.mapreduce.workers.pool", str(directory), str(workers)]


def new_credentials() -> tuple[str, str]:
    """A certificate and its key. Dask's own temporary one starts now, and fails on a host whose clock is behind."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "crushstore job")])
    valid = now - datetime.timedelta(days=1), now + datetime.timedelta(days=365)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *valid)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return builder.sign(key, hashes.SHA256()).public_bytes(pem).decode(), private.decode()
