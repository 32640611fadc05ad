import datetime
import ipaddress
import uuid

import boto3
import pytest
from botocore.config import Config
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.gateway.rig import Raw, another_gateway


@pytest.fixture(scope="session")
def s3(cluster):
    return cluster.s3(signature_version="s3v4")


@pytest.fixture(scope="session")
def raw(cluster):
    return Raw(cluster.endpoint, cluster.access_key, cluster.secret_key)


@pytest.fixture
def bucket(s3):
    name = f"s3-{uuid.uuid4().hex[:12]}"
    s3.create_bucket(Bucket=name)
    return name


@pytest.fixture(scope="session")
def visitor(cluster):
    """A second user."""
    return cluster.json("user", "add", "s3-visitor", "--email", "visitor@example.com")


@pytest.fixture(scope="session")
def other(cluster, visitor):
    return cluster.s3(visitor)


@pytest.fixture(scope="session")
def second_gateway(cluster):
    """The endpoint of another gateway, with caches of its own."""
    with another_gateway(cluster, "--domain", "s3.example.com") as port:
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def secure_s3(cluster, tmp_path_factory):
    """A client of a gateway that has a user's own certificate."""
    folder, key = tmp_path_factory.mktemp("certificate"), ec.generate_private_key(ec.SECP256R1())
    name, now = x509.Name.from_rfc4514_string("CN=gateway"), datetime.datetime.now(datetime.UTC)
    day = datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / "cert.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    with another_gateway(cluster, "--cert", folder / "cert.pem", "--key", folder / "key.pem") as port:
        yield boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=f"https://127.0.0.1:{port}",
            aws_access_key_id=cluster.access_key,
            aws_secret_access_key=cluster.secret_key,
            verify=str(folder / "cert.pem"),
            config=Config(retries={"total_max_attempts": 1}, proxies={}),
        )
