"""Raw requests, signed by botocore so that the gateway is not checked against itself."""

import http.client
import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

import pytest
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

MIB = 1 << 20


@contextmanager
def refused(code):
    with pytest.raises(ClientError) as caught:
        yield
    assert caught.value.response["Error"]["Code"] == code


def read(s3, bucket, key, **options):
    return s3.get_object(Bucket=bucket, Key=key, **options)["Body"].read()


def keys(s3, bucket, **options):
    return [row["Key"] for row in s3.list_objects_v2(Bucket=bucket, **options).get("Contents", [])]


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def code(self):
        found = re.search(rb"<Code>(\w+)</Code>", self.body)
        return found and found[1].decode()


class Signer(S3SigV4Auth):
    """Signs whatever x-amz-content-sha256 a test asks for."""

    claimed = None

    def payload(self, request):
        return self.claimed or super().payload(request)


class Raw:
    def __init__(self, endpoint, access_key, secret_key):
        self.endpoint = endpoint
        self.address = urlsplit(endpoint).hostname, urlsplit(endpoint).port
        self.credentials = Credentials(access_key, secret_key)

    def sign(self, method, target, body=b"", headers=None, payload_hash=None, name_hash=True):
        """Return the headers, and a function that signs a chunk or a trailer."""
        headers = {"Host": urlsplit(self.endpoint).netloc} | (headers or {})
        request = AWSRequest(method, self.endpoint + target, headers, body)
        signer = (Signer if name_hash else SigV4Auth)(self.credentials, "s3", "us-east-1")
        signer.claimed = payload_hash
        signer.add_auth(request)
        chain = [request.headers["Authorization"][-64:]]

        def link(kind, *digests):
            start = f"AWS4-HMAC-SHA256-{kind}", request.context["timestamp"], signer.credential_scope(request)
            chain.append(signer.signature("\n".join([*start, chain[-1], *digests]), request))
            return chain[-1]

        return dict(request.headers), link

    def send(self, method, target, body=b"", headers=None):
        connection = http.client.HTTPConnection(*self.address, timeout=60)
        try:
            connection.request(method, target, body, headers or {})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()

    def __call__(self, method, target, body=b"", headers=None, payload_hash=None):
        return self.send(method, target, body, self.sign(method, target, body, headers, payload_hash)[0])

    def begin(self, method, target, headers):
        """Send only the head of a signed request, and return the socket."""
        signed, _ = self.sign(method, target, b"", headers, "UNSIGNED-PAYLOAD")
        lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in signed.items()), "", ""]
        connection = socket.create_connection(self.address, timeout=60)
        connection.sendall("\r\n".join(lines).encode())
        return connection


def until_closed(connection):
    with connection:
        return b"".join(iter(lambda: connection.recv(65536), b""))


@contextmanager
def another_gateway(cluster, *arguments, prelude=""):
    """Yield the port of one more gateway process for the cluster. It first runs the code `prelude`."""
    program = f"{prelude}\nfrom gateway.__main__ import main\nmain()"
    with socket.create_server(("127.0.0.1", 0)) as listening:
        command = [sys.executable, "-P", "-c", program, "--dir", cluster.directory, "--s3-fd", listening.fileno()]
        ready, signal = os.pipe()
        command += ["--worker", listening.getsockname()[1], "--ready-fd", signal, *arguments]
        process = subprocess.Popen(list(map(str, command)), pass_fds=[listening.fileno(), signal])
        os.close(signal)
        try:
            assert os.read(ready, 100) == b"ready\n"
            yield listening.getsockname()[1]
        finally:
            process.terminate()
            assert process.wait(60) == 0
            os.close(ready)
