"""S3 load that knows what every read may return. It works against any store."""

import http.client
import itertools
import random
import select
import struct
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from crushstore.wire.signing import presign_url

MARKER = b"a line that is in every file\n"
_VERSION = struct.Struct("Q")
_RETRY_SECONDS = 0.1


@dataclass
class Key:
    """Only one thread writes a key. Every fourth version is a delete, and so is version 0."""

    name: str
    begun: int = 0
    acknowledged: int = 0
    seen: int = 0  # By a read that has ended, so no later one may see less.


class _Gateway:
    """One thread's connection."""

    def __init__(self, env: Mapping[str, str], bucket: str) -> None:
        self._endpoint, self._bucket = env["AWS_ENDPOINT_URL"], bucket
        self._keys = env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"]
        self._connection = http.client.HTTPConnection(urlsplit(self._endpoint).netloc, timeout=120)
        self._urls: dict[tuple[str, str], str] = {}

    def request(self, method: str, key: str, body: bytes | None) -> tuple[int, bytes]:
        if (method, key) not in self._urls:
            url = presign_url(self._endpoint, self._bucket, key, *self._keys, method=method)
            self._urls[method, key] = url.removeprefix(self._endpoint)
        # Like any HTTP library, it does not use a connection that the server has closed.
        if self._connection.sock and select.select([self._connection.sock], [], [], 0)[0]:
            self.close()
        try:
            self._connection.request(method, self._urls[method, key], body)
            response = self._connection.getresponse()
            return response.status, response.read()
        except (OSError, http.client.HTTPException) as error:
            self.close()
            return 0, repr(error).encode()

    def close(self) -> None:
        self._connection.close()


class CheckedLoad:
    """While entered, threads put, delete and get. `faults` names each failed request and each impossible read.

    With `may_fail`, as when gateways die, a failed request goes to `failures` instead, and the load goes on.
    """

    def __init__(
        self,
        gateways: Mapping[str, str] | Sequence[Mapping[str, str]],
        bucket: str,
        threads: int = 6,
        large_share: float = 0.02,
        *,
        pause_seconds: float = 0,
        may_fail: bool = False,
    ) -> None:
        """A gateway is given by its AWS variables. The threads are dealt out among them."""
        self.faults: list[str] = []
        self.failures: list[str] = [] if may_fail else self.faults
        self.done = [0] * threads
        self.longest_seconds = 0.0
        envs = [gateways] if isinstance(gateways, Mapping) else gateways
        self._envs = [envs[thread % len(envs)] for thread in range(threads)]
        self._bucket, self._large_share, self._pause_seconds = bucket, large_share, pause_seconds
        self._keys = [[Key(f"{thread}/{number}") for number in range(40)] for thread in range(threads)]
        self._retired: list[Key] = []
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []
        with closing(_Gateway(envs[0], bucket)) as gateway:
            status, body = gateway.request("PUT", "", None)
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

    def advance(self, requests: int = 30, through: Mapping[str, str] | None = None) -> None:
        """Return at a fault, or once every thread, or each of one gateway, has had this many more answers."""
        goals = {thread: done + requests for thread, done in enumerate(self.done)}
        goals = {thread: goal for thread, goal in goals.items() if through in (None, self._envs[thread])}
        while not self.faults and any(self.done[thread] < goal for thread, goal in goals.items()):
            time.sleep(0.01)

    def read_everything(self) -> list[str]:
        """Return the faults that reading every key once more finds. Now no request may fail."""
        before = len(self.faults)
        with closing(_Gateway(self._envs[-1], self._bucket)) as gateway:
            for key in itertools.chain(self._retired, *self._keys):
                if failure := self._read(gateway, key):
                    self.faults.append(failure)
        return self.faults[before:]

    def _request(self, gateway: _Gateway, method: str, key: Key, body: bytes | None = None) -> tuple[int, bytes]:
        began = time.monotonic()
        answer = gateway.request(method, key.name, body)
        self.longest_seconds = max(self.longest_seconds, time.monotonic() - began)
        return answer

    def _content(self, key: Key, version: int) -> bytes | None:
        if version % 4 == 0:
            return None
        rng = random.Random(f"{key.name} {version}")
        size = rng.randrange(100_000, 1_500_000) if rng.random() < self._large_share else rng.randrange(8000)
        return _VERSION.pack(version) + MARKER + rng.randbytes(size)

    def _work(self, number: int) -> None:
        rng, own = random.Random(number), self._keys[number]
        with closing(_Gateway(self._envs[number], self._bucket)) as gateway:
            while not self._stop.wait(self._pause_seconds) and not self.faults:
                if rng.random() < 0.5:
                    failure = self._write(gateway, own, rng.randrange(len(own)))
                else:
                    failure = self._read(gateway, rng.choice(rng.choice(self._keys)))
                if failure:
                    self.failures.append(failure)
                    self._stop.wait(_RETRY_SECONDS)
                else:
                    self.done[number] += 1

    def _write(self, gateway: _Gateway, keys: list[Key], index: int) -> str | None:
        key = keys[index]
        key.begun += 1
        content = self._content(key, key.begun)
        status, body = self._request(gateway, "DELETE" if content is None else "PUT", key, content)
        if status in (200, 204):
            key.acknowledged = key.begun
            return None
        # It may still land at any time, so its key gets no later write.
        self._retired.append(key)
        keys[index] = Key(f"{key.name}-")
        return f"writing {key.name} failed: {status} {body[:300]!r}"

    def _read(self, gateway: _Gateway, key: Key) -> str | None:
        oldest = max(key.acknowledged, key.seen)
        status, body = self._request(gateway, "GET", key)
        possible = range(oldest, key.begun + 1)
        if status == 404 and b"NoSuchKey" in body:
            version = oldest + -oldest % 4
            if version not in possible:
                self.faults.append(f"{key.name} is lost: it should be at {possible}")
        elif status != 200:
            return f"reading {key.name} failed: {status} {body[:300]!r}"
        elif (version := _VERSION.unpack(body[:8].ljust(8))[0]) not in possible:
            self.faults.append(f"{key.name} is stale: it is at {version}, and should be at {possible}")
        elif body != self._content(key, version):
            self.faults.append(f"{key.name} has the wrong bytes")
        if version in possible:
            key.seen = max(key.seen, version)
        return None
