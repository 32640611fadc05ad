"""S3 load whose history can be checked exactly: each key has one writer, which stores 1, 2, 3 and so on."""

import itertools
import random
import threading
import time
from collections import defaultdict

from botocore.exceptions import BotoCoreError, ClientError

from tests.cluster import eventually

MARKER = b"a line of file content that must never cross the wire in the clear\n"
WRITERS = READERS = 2
# Leaves the processor to the daemons.
PAUSE_SECONDS = 0.02


def body(value):
    """Every eighth is large enough to be a chunk."""
    return b"%d\n" % value + MARKER * (5000 if value % 8 == 0 else 10)


class RegisterLoad:
    def __init__(self, hosts, bucket, enter_network=lambda: None):
        self.acknowledged = 0
        self.failures = []
        self.violations = []
        self._gateways = [host.s3(connect_timeout=2, read_timeout=45) for host in hosts]
        self._bucket = bucket
        self._enter_network = enter_network
        self._stopping = threading.Event()
        # The highest value of each key that any finished request has stored or seen, and that any has begun to store.
        self._finished = defaultdict(int)
        self._begun = defaultdict(int)
        self._current = {}
        self._lock = threading.Lock()

    def __enter__(self):
        self._threads = [self._thread(self._write, number) for number in range(WRITERS)]
        self._threads += [self._thread(self._read_on, number) for number in range(READERS)]
        return self

    def __exit__(self, raised, *_):
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        if raised is None:
            failures = len(self.failures)
            self._thread(lambda _: [self._read(self._gateways[-1], key) for key in list(self._finished)], 0).join()
            assert self.failures[failures:] == []
            assert self.violations == []

    def goes_on(self, writes=40):
        wanted = self.acknowledged + writes
        eventually(lambda: self.acknowledged >= wanted, seconds=120)

    def _thread(self, work, number):
        def run():
            self._enter_network()
            work(number)

        thread = threading.Thread(target=run)
        thread.start()
        return thread

    def _saw(self, key, value):
        with self._lock:
            self._finished[key] = max(self._finished[key], value)

    def _write(self, number):
        choices = random.Random(number)
        for series in itertools.count():
            # A write that failed may still land at any time, so its key gets no later one.
            key = self._current[number] = f"{number}/{series}"
            for value in range(1, 10):
                if self._stopping.wait(PAUSE_SECONDS):
                    return
                self._begun[key] = value
                try:
                    choices.choice(self._gateways).put_object(Bucket=self._bucket, Key=key, Body=body(value))
                except (BotoCoreError, ClientError) as error:
                    self.failures.append((time.time(), error))
                    break
                self._saw(key, value)
                self.acknowledged += 1

    def _read_on(self, number):
        choices = random.Random(-number - 1)
        while not self._stopping.wait(PAUSE_SECONDS):
            if keys := list(self._current.values()):
                self._read(choices.choice(self._gateways), choices.choice(keys))

    def _read(self, gateway, key):
        least = self._finished[key]
        try:
            content = gateway.get_object(Bucket=self._bucket, Key=key)["Body"].read()
        except gateway.exceptions.NoSuchKey:
            content = body(0)
        except (BotoCoreError, ClientError) as error:
            self.failures.append((time.time(), error))
            return
        value = next((value for value in range(least, self._begun[key] + 1) if content == body(value)), None)
        if value is None:
            self.violations.append(f"{key} gave {content[:20]!r} after {least} was known")
        else:
            self._saw(key, value)
