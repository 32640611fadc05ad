"""Serving over TCP."""

import subprocess
from urllib.parse import urlsplit

import pytest

from tests.block import serving as nbd
from tests.block.serving import RawClient, new_image, serving, tool
from tests.cluster import needs


def certify(folder, name, authority=None):
    """Under the file names that libnbd and QEMU look for."""
    folder.mkdir(exist_ok=True)
    signing = ["-CA", authority / "ca-cert.pem", "-CAkey", authority / "ca-key.pem"] if authority else []
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"] if authority else []
    files = ["-keyout", folder / f"{name}-key.pem", "-out", folder / f"{name}-cert.pem"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    tool("openssl", "req", "-x509", *key, "-subj", f"/CN={name}", *files, *signing, *leaf)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "--socket PATH or --listen"),
        (("--listen", "127.0.0.1:0"), "add --open"),
        (("--listen", "127.0.0.1:0", "--cert", "c", "--key", "k"), "all three"),
        (("--listen", "127.0.0.1:0", "--cert", "c", "--key", "k", "--client-ca", "a"), "not a PEM"),
        (("--listen", ":10809", "--open"), "HOST:PORT"),
    ],
)
def test_tcp_is_never_open_by_accident(cluster, options, message):
    assert message in cluster.fails("image", "serve", "any", *options)


def test_open_tcp(cluster):
    with serving(cluster, new_image(cluster), "--listen", "127.0.0.1:0", "--open") as server:  # noqa: SIM117
        with RawClient(("127.0.0.1", urlsplit(server.uri).port)).go() as client:
            client.write(0, b"open")
            assert client.read(0, 4) == b"open"


def test_tls_admits_only_the_authoritys_clients(cluster, tmp_path):
    needs("openssl", "nbdinfo", "qemu-io")
    good, stranger, anonymous = (tmp_path / name for name in ("good", "stranger", "anonymous"))
    for folder in (good, stranger):
        certify(folder, "ca")
        certify(folder, "client", folder)
    certify(good, "server", good)
    anonymous.mkdir()
    for folder in (stranger, anonymous):
        (folder / "ca-cert.pem").write_bytes((good / "ca-cert.pem").read_bytes())
    tls = ("--cert", good / "server-cert.pem", "--key", good / "server-key.pem", "--client-ca", good / "ca-cert.pem")
    with serving(cluster, new_image(cluster), "--listen", "127.0.0.1:0", *tls) as server:
        address = "127.0.0.1", urlsplit(server.uri).port
        with RawClient(address) as client:
            for option in (nbd.LIST, nbd.GO, 99):
                assert client.option(option) == (nbd.TLS_REQUIRED, [])
            client.send_option(nbd.EXPORT_NAME)
            assert client.is_closed()
        with RawClient(address) as client:
            client.socket.sendall(b"IHAVEOPT\0\0\0\5\0\0\0\0" + b"IHAVEOPT\0\0\0\1\0\0\0\0")
            client.receive(20)
            assert client.is_closed()

        def qemu(folder):
            credentials = f"tls-creds-x509,id=tls,endpoint=client,dir={folder}"
            drive = f"driver=nbd,host=127.0.0.1,port={address[1]},tls-creds=tls"
            commands = ["-c", "write -P 7 1k 3M", "-c", "read -P 7 1k 3M"]
            return subprocess.run(["qemu-io", "--object", credentials, "--image-opts", drive, *commands]).returncode

        assert qemu(stranger) and qemu(anonymous)
        assert qemu(good) == 0
