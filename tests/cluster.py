"""A real cluster for tests, driven through the same command that users type."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

import pytest
import uvloop

from crushstore.host import supervisor
from crushstore.host.folder import Folder

CRUSHSTORE = [sys.executable, "-P", "-m", "crushstore"]
PORTS_FOR_EACH_CLUSTER = 20


def needs(*programs, root=False, devices=()):
    """Skip, with the reason, a test that this machine cannot run. Under --no-skips that is a failure."""
    if root and os.geteuid() != 0:
        pytest.skip("needs root", allow_module_level=True)
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"needs the program {program}", allow_module_level=True)
    for device in devices:
        if not os.access(device, os.R_OK | os.W_OK):
            pytest.skip(f"needs {device}", allow_module_level=True)


def eventually(check, seconds=60, interval=0.05):
    """Poll until `check` returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {check}"
        time.sleep(interval)
    return result


def free_ports(count=PORTS_FOR_EACH_CLUSTER):
    """The first of `count` free ports in a row, below the range that the kernel gives to outgoing connections."""
    while True:
        first = random.SystemRandom().randrange(22000, 32000, PORTS_FOR_EACH_CLUSTER)
        with suppress(OSError), ExitStack() as sockets:
            for port in range(first, first + count):
                sockets.enter_context(socket.create_server(("127.0.0.1", port)))
            return first


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except FileNotFoundError, ProcessLookupError:
        return False


class Cluster:
    def __init__(self, directory, prefix=()):
        """`prefix` goes before every command, as `ip netns exec NAME` does."""
        self.directory = Path(directory)
        self.folder = Folder(self.directory)
        self.port = free_ports()
        self.prefix = list(prefix)

    @property
    def base_env(self):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        local = {"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "*", "no_proxy": "*", "PATH": path}
        return inherited | local | {"CRUSHSTORE_DIR": str(self.directory)}

    def command(self, *arguments):
        return [*self.prefix, *CRUSHSTORE, *map(str, arguments)]

    def run(self, *arguments, check=True, text=True, timeout=180, **options):
        """Run `crushstore ARGUMENTS` against this cluster."""
        options.setdefault("env", self.base_env)
        done = subprocess.run(self.command(*arguments), capture_output=True, text=text, timeout=timeout, **options)
        assert not check or done.returncode == 0, f"crushstore {arguments}: {done.stderr}\n{self.log_tails()}"
        return done

    def fails(self, *arguments, **options):
        """Run a command that must fail with one clear message, and return that."""
        done = self.run(*arguments, check=False, **options)
        assert done.returncode != 0, done.stdout
        assert "error: " in done.stderr and "Traceback" not in done.stderr and "is a bug" not in done.stderr, (
            done.stderr
        )
        return done.stderr

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    def popen(self, *arguments, **options):
        return subprocess.Popen(self.command(*arguments), env=self.base_env, **options)

    def up(self, *arguments):
        return self.run("up", "--detach", "--port", self.port, *arguments)

    def down(self):
        return self.run("down")

    def status(self):
        return self.json("status")

    def wait(self, seconds=120):
        self.run("wait", "--timeout", seconds)

    def daemons(self):
        return {daemon.name: daemon for daemon in uvloop.run(supervisor.daemons(self.folder))}

    def pid(self, name):
        """Of "osd.0", "monitor" or "gateway.0". The supervisor restarts what is killed: `osd stop` keeps it down."""
        return self.daemons()[name].pid

    def pids(self):
        return [self.folder.supervisor_pid(), *(daemon.pid for daemon in self.daemons().values() if daemon.pid)]

    def kill(self):
        """`kill -9` of the supervisor and every daemon."""
        pids = self.pids()
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        eventually(lambda: not any(map(is_alive, pids)))

    def destroy(self):
        if self.folder.supervisor_pid():
            # Without the prefix, whose network namespace may be gone by now.
            subprocess.run([*CRUSHSTORE, "down", "--force"], env=self.base_env, capture_output=True, check=True)
        shutil.rmtree(self.directory, ignore_errors=True)

    def log_tails(self, lines=15):
        logs = sorted(self.folder.logs.glob("*.log"))
        return "\n".join(f"{log.name}: {line}" for log in logs for line in log.read_text().splitlines()[-lines:])

    @cached_property
    def aws(self):
        """The variables that `crushstore env` prints."""
        return self.json("env")

    @property
    def env(self):
        """A whole environment for a child process, which finds this cluster natively and through S3."""
        return self.base_env | self.aws

    @property
    def endpoint(self):
        return self.aws["AWS_ENDPOINT_URL"]

    @property
    def access_key(self):
        return self.aws["AWS_ACCESS_KEY_ID"]

    @property
    def secret_key(self):
        return self.aws["AWS_SECRET_ACCESS_KEY"]

    def s3(self, user=None, **config):
        """A boto3 client. `user` is what `user add --json` printed, and `config` goes to botocore's Config."""
        import boto3
        from botocore.config import Config

        return boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            aws_access_key_id=user["access_key"] if user else self.access_key,
            aws_secret_access_key=user["secret_key"] if user else self.secret_key,
            region_name=self.aws["AWS_REGION"],
            verify=self.aws.get("AWS_CA_BUNDLE"),
            config=Config(**{"retries": {"total_max_attempts": 1}, "proxies": {}} | config),
        )

    def new_bucket(self):
        name = f"test-{uuid.uuid4().hex[:12]}"
        self.run("mkdir", name)
        return name
