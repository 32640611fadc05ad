"""S3 load that knows what every read may return. It works against any store."""

import http.client
import random
import struct
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from crushstore.signing import presign_url

_VERSION = struct.Struct("Q")


@dataclass
class Key:
    """Only one thread writes a key. Every fourth version is a delete, and so is version 0."""

    name: str
    begun: int = 0
    acknowledged: int = 0


class CheckedLoad:
    """While entered, threads put, delete and get. `faults` names each failed request and each impossible read."""

    def __init__(self, env: Mapping[str, str], bucket: str, threads: int = 6, large_share: float = 0.02) -> None:
        self.faults: list[str] = []
        self.done = [0] * threads
        self.longest_seconds = 0.0
        self._env, self._bucket, self._large_share = env, bucket, large_share
        self._keys = [[Key(f"{thread}/{number}") for number in range(40)] for thread in range(threads)]
        self._urls: dict[tuple[str, str], str] = {}
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []
        status, body = self._request(self._connect(), "PUT", "")
        if status != 200 and b"BucketAlreadyOwnedByYou" not in body:
            raise RuntimeError(f"cannot create the bucket: {body!r}")

    def __enter__(self) -> Self:
        self._stop.clear()
        self._threads = [threading.Thread(target=self._work, args=(number,)) for number in range(len(self.done))]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def advance(self, requests: int = 30) -> None:
        """Return once every thread has made this many more requests, or one has failed."""
        goals = [done + requests for done in self.done]
        while not self.faults and any(done < goal for done, goal in zip(self.done, goals, strict=True)):
            time.sleep(0.01)

    def read_everything(self) -> list[str]:
        """Return the faults that reading every key once more finds."""
        before, connection = len(self.faults), self._connect()
        for keys in self._keys:
            for key in keys:
                self._read(connection, key)
        connection.close()
        return self.faults[before:]

    def _connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(urlsplit(self._env["AWS_ENDPOINT_URL"]).netloc, timeout=120)

    def _request(
        self, connection: http.client.HTTPConnection, method: str, key: str, body: bytes | None = None
    ) -> tuple[int, bytes]:
        if (method, key) not in self._urls:
            endpoint, secrets = self._env["AWS_ENDPOINT_URL"], ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
            url = presign_url(endpoint, self._bucket, key, *map(self._env.__getitem__, secrets), method=method)
            self._urls[method, key] = url.removeprefix(endpoint)
        began = time.monotonic()
        try:
            connection.request(method, self._urls[method, key], body)
            response = connection.getresponse()
            return response.status, response.read()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            return 0, repr(error).encode()
        finally:
            self.longest_seconds = max(self.longest_seconds, time.monotonic() - began)

    def _content(self, key: Key, version: int) -> bytes | None:
        if version % 4 == 0:
            return None
        rng = random.Random(f"{key.name} {version}")
        size = rng.randrange(100_000, 1_500_000) if rng.random() < self._large_share else rng.randrange(8000)
        return _VERSION.pack(version) + rng.randbytes(size)

    def _work(self, number: int) -> None:
        rng, connection = random.Random(number), self._connect()
        while not self._stop.is_set() and not self.faults:
            if rng.random() < 0.5:
                self._write(connection, rng.choice(self._keys[number]))
            else:
                self._read(connection, rng.choice(rng.choice(self._keys)))
            self.done[number] += 1
        connection.close()

    def _write(self, connection: http.client.HTTPConnection, key: Key) -> None:
        key.begun += 1
        content = self._content(key, key.begun)
        status, body = self._request(connection, "DELETE" if content is None else "PUT", key.name, content)
        if status in (200, 204):
            key.acknowledged = key.begun
        else:
            self.faults.append(f"writing {key.name} failed: {status} {body[:300]!r}")

    def _read(self, connection: http.client.HTTPConnection, key: Key) -> None:
        oldest = key.acknowledged
        status, body = self._request(connection, "GET", key.name)
        possible = range(oldest, key.begun + 1)
        if status == 404 and b"NoSuchKey" in body:
            if all(version % 4 for version in possible):
                self.faults.append(f"{key.name} is lost: it should be at {possible}")
        elif status != 200:
            self.faults.append(f"reading {key.name} failed: {status} {body[:300]!r}")
        elif (version := _VERSION.unpack(body[:8].ljust(8))[0]) not in possible:
            self.faults.append(f"{key.name} is stale: it is at {version}, and should be at {possible}")
        elif body != self._content(key, version):
            self.faults.append(f"{key.name} has the wrong bytes")
