import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from tests.cluster import CRUSHSTORE, needs

WATCHDOG_SECONDS = 280
RUNNING = set()
IMPATIENT = """
from crushstore.cli.main import main
from crushstore.client import Client
from crushstore.namespace import api
from crushstore.namespace.routing import tuning
Client.call.__kwdefaults__["seconds"] = 6
api.Tuning = lambda: tuning.Tuning(lock_seconds=2)
main()
"""


class Mount:
    """A `crushstore mount` in the foreground."""

    def __init__(self, cluster, bucket, *options, impatient=False):
        self.cluster, self.bucket, self.options = cluster, bucket, options
        self.program = [sys.executable, "-P", "-c", IMPATIENT] if impatient else CRUSHSTORE
        # Outside pytest's private folder, so that other users can reach it.
        self.path = Path(tempfile.mkdtemp(prefix="crushstore-mount-"))
        self.start()

    def __truediv__(self, name):
        return self.path / name

    def start(self):
        command = [*self.cluster.prefix, *self.program, "mount", self.bucket, self.path, *self.options]
        self.process = subprocess.Popen(command, env=self.cluster.base_env, stdout=subprocess.PIPE)
        RUNNING.add(self.process)
        assert b"mounted" in self.process.stdout.readline()

    def wait(self):
        code = self.process.wait(90)
        RUNNING.discard(self.process)
        self.process.stdout.close()
        return code

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.wait()

    def remount(self):
        assert self.stop() == 0
        self.start()

    def destroy(self):
        self.stop(signal.SIGKILL)
        subprocess.run(["fusermount3", "-uzq", self.path])
        os.rmdir(self.path)

    def sh(self, script, **variables):
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", f"cd {self.path}\n{script}"],
            env=os.environ | {name: str(value) for name, value in variables.items()},
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture(autouse=True)
def _watchdog():
    """A test that waits on a hung mount cannot even be killed, until the mount's process is."""
    timer = threading.Timer(WATCHDOG_SECONDS, lambda: [process.kill() for process in list(RUNNING)])
    timer.start()
    yield
    timer.cancel()


def _mounts():
    needs("fusermount3", devices=["/dev/fuse"])
    made = []

    def make(cluster, bucket, *options, impatient=False):
        made.append(Mount(cluster, bucket, *options, impatient=impatient))
        return made[-1]

    yield make
    for mount in made:
        mount.destroy()


new_mount = pytest.fixture(_mounts, name="new_mount")
new_session_mount = pytest.fixture(_mounts, name="new_session_mount", scope="package")


@pytest.fixture
def mount(cluster, bucket, new_mount):
    """A mount of a new bucket, which the test may end or start again."""
    return new_mount(cluster, bucket)


@pytest.fixture(scope="package")
def pair(cluster, new_session_mount):
    bucket = cluster.new_bucket()
    options = ["--allow-other"] if os.geteuid() == 0 else []
    return new_session_mount(cluster, bucket, *options), new_session_mount(cluster, bucket, *options)


@pytest.fixture
def here(pair):
    """An empty folder in a shared mount."""
    folder = Path(tempfile.mkdtemp(dir=pair[0].path))
    folder.chmod(0o755)
    return folder


@pytest.fixture
def there(pair, here):
    """The same folder through a second mount."""
    return pair[1] / here.name
