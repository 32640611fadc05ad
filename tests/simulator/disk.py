"""A disk that forgets what was not synced, and the threads that wait for it."""

import contextlib
import errno
import functools

import apsw

from osd.store.database import create_database
from osd.store.disk import Space

TOTAL_BYTES = 100 << 30


class _Interrupted(BaseException):
    """The process died in the middle of a thread's work."""


def open_image(image):
    # Serializing such a database gives its last commit, without the transaction that is open.
    connection = apsw.Connection(":memory:")
    connection.deserialize("main", image)
    return connection


@functools.cache
def _empty_image():
    connection = apsw.Connection(":memory:")
    connection.execute("PRAGMA page_size=1024; PRAGMA auto_vacuum=INCREMENTAL; PRAGMA user_version=0").fetchall()
    return connection.serialize("main")


@functools.cache
def _formatted_image(disk_id):
    disk = SimulatedDisk(None, disk_id, _empty_image())
    create_database(disk, disk_id)
    return disk.synced_image


class SimulatedDisk:
    def __init__(self, random, disk_id, image=None):
        self.id = disk_id
        self.synced_image = self._image = image or _formatted_image(disk_id)
        self.connection = None
        self.files = {}
        self.free_bytes = TOTAL_BYTES // 2
        self.slowness = 1
        self.failing = False
        self._random = random
        self._unsynced = {}  # For each name that changed since its folder was synced, what it was.
        self._steps_left = None

    def _step(self):
        if self.failing:
            raise OSError(errno.EIO, "the simulated disk failed")
        if self._steps_left is not None:
            self._steps_left -= 1
            if self._steps_left < 0:
                raise _Interrupted

    def open_database(self):
        self.connection = open_image(self._image)
        return self.connection

    def sync_database(self):
        self._step()
        self.synced_image = self.connection.serialize("main")

    def write_file(self, number, parts, cold):
        self._step()
        data = b"".join(parts)
        self._unsynced.setdefault(number, self.files.get(number))
        self.files[number] = data[: len(data) // 2]
        self._step()
        self.files[number] = data

    def remove_file(self, number):
        self._step()
        self._unsynced.setdefault(number, self.files.pop(number, None))

    def sync_names(self, numbers):
        self._step()
        for number in numbers:
            self._unsynced.pop(number, None)

    def read_file(self, number, spans):
        data = self.files.get(number, b"")
        return [data[offset : offset + length] for offset, length in spans]

    def set_aside(self, number):
        pass

    def files_from(self, first):
        return [number for number in self.files if number >= first]

    def space(self):
        return Space(self.free_bytes, TOTAL_BYTES)

    def process_died(self, works):
        """The kernel keeps what was committed, and each thread got some way through its work."""
        for work in works:
            self._steps_left = self._random.randrange(5)
            with contextlib.suppress(_Interrupted, OSError):
                work()
        self._steps_left = None
        if self.connection is not None:
            self._image, self.connection = self.connection.serialize("main"), None

    def lose_power(self):
        """Call while no process has it. Each thing that was not synced may or may not have reached the platter."""
        if self._random.random() < 0.25:
            self.synced_image = self._image
        self._image = self.synced_image
        for number, before in self._unsynced.items():
            if self._random.random() < 0.75:
                self.files.pop(number, None)
                if before is not None:
                    self.files[number] = before
        self._unsynced.clear()

    def back_up(self):
        """Return a function that puts the disk back as a snapshot of its volume would have it now."""
        image, files = self.synced_image, dict(self.files)

        def restore():
            self.synced_image = self._image = image
            self.files, self._unsynced = files, {}

        return restore

    def rot(self, ruinous):
        """Damage one stored value or its checksum or, if `ruinous`, an address. Call while a process has the disk."""
        random, execute = self._random, self.connection.execute
        rows = execute("SELECT address, checksum, body FROM records WHERE body NOT NULL").fetchall()
        if not rows:
            return None
        address, checksum, body = random.choice(rows)
        if isinstance(body, int) and body < 0:
            if data := self.files.pop(-body, None):
                self.files[-body] = random.choice((self._flip(data), data[: len(data) // 2], b""))
        elif isinstance(body, int):
            execute("UPDATE bodies SET value = ? WHERE id = ?", (random.randbytes(8), body))
        elif ruinous:
            execute("UPDATE records SET address = ? WHERE address = ?", (address + b"\1", address))
        elif body and random.random() < 0.8:
            execute("UPDATE records SET body = ? WHERE address = ?", (self._flip(body), address))
        else:
            execute("UPDATE records SET checksum = ? WHERE address = ?", (checksum ^ random.randrange(1, 256), address))
        return address

    def _flip(self, data):
        at = self._random.randrange(len(data))
        return data[:at] + bytes([data[at] ^ 1 << self._random.randrange(8)]) + data[at + 1 :]


class Threads:
    """`Environment.offload`: work happens at one instant, some time after it is given and before it is heard of."""

    def __init__(self, process, seconds, disk=None):
        self._process, self._seconds, self._disk = process, seconds, disk
        self._waiting = {}
        if disk is not None:
            process.on_kill.append(lambda silently: disk.process_died(list(self._waiting.values())))

    def offload(self, work):
        world, future = self._process.world, self._process.create_future()
        self._waiting[future] = work
        seconds = world.random.expovariate(1 / self._seconds) * (self._disk.slowness if self._disk else 1)
        world.after(seconds, self._work, future, process=self._process)
        return future

    def _work(self, future):
        try:
            settle = functools.partial(future.set_result, self._waiting.pop(future)())
        except OSError as error:
            settle = functools.partial(future.set_exception, error)
        seconds = self._seconds * self._process.world.random.random() / 4
        self._process.call_later(seconds, lambda: future.done() or settle())
