"""HDFS's side: the script `hdfs` starts it, and HdfsSmallFiles.java drives it."""

import os
import re
import shlex
import shutil
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from crushstore.bench.side import Head, Load, Operation, Timing, output_of
from crushstore.errors import CrushstoreError

_SCRIPT = ("bash", Path(__file__).with_name("hdfs"))
_DRIVER = Path(__file__).with_name("HdfsSmallFiles.java")
# The script has the NameNode refresh its counters each second.
_COUNTER_AGE_SECONDS = 2.1


def what_is_missing(scratch: Path) -> str:
    """Why HDFS cannot be measured here, or nothing."""
    absent = [program for program in ("java", "jcmd", "bash") if not shutil.which(program)]
    if absent:
        return f"it needs {' and '.join(absent)}. Install a JDK, such as Debian's openjdk-17-jdk-headless."
    try:
        _jars(scratch)
    except CrushstoreError as error:
        return str(error)
    return ""


def _jars(scratch: Path) -> str:
    return output_of(*_SCRIPT, "jars", scratch, failure="Hadoop's jars could not be fetched").strip()


class _NameNode:
    def __init__(self, pid: int, jmx_url: str) -> None:
        self.pid = pid
        self._jmx_url = jmx_url

    def memory_bytes(self) -> int:
        """What is live in its heap after a full collection. The process itself is much larger."""
        histogram = output_of("jcmd", self.pid, "GC.class_histogram", failure="the NameNode's heap cannot be read")
        return int(re.findall(r"^Total +\d+ +(\d+)", histogram, re.M)[0])

    def requests(self) -> int:
        time.sleep(_COUNTER_AGE_SECONDS)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self._jmx_url}?qry=Hadoop:service=NameNode,name=RpcActivityForPort*", timeout=30) as reply:
            return int(msgspec.json.decode(reply.read())["beans"][0]["RpcProcessingTimeNumOps"])


class Hdfs:
    name = "HDFS"

    def __init__(self, driver: subprocess.Popen[Any], log: Path, head: Head | None) -> None:
        self.head = head
        self._driver = driver
        self._log = log
        self.version = f"{'Hadoop' if head else 'client of Hadoop'} {self._ask('', str)}, 3 replicas"

    def _ask[T](self, order: str, kind: type[T]) -> T:
        if self._driver.stdin and self._driver.stdout:
            with suppress(BrokenPipeError):
                self._driver.stdin.write(order.encode())
            if line := self._driver.stdout.readline():
                return msgspec.json.decode(line, type=kind)
        said = [line for line in self._log.read_text(errors="replace").splitlines() if not line.startswith("\t")]
        raise CrushstoreError("\n".join(["the HDFS client failed:", *said[-3:]]))

    def run(self, operation: Operation, load: Load) -> Timing:
        return self._ask(f"{operation} {load.files} {load.file_bytes} {load.concurrency}\n", Timing)


@contextmanager
def hdfs(users_own: str | None, scratch: Path, port: int) -> Iterator[Hdfs]:
    with ExitStack() as stack:
        head = None
        if users_own:
            url = users_own
            if shutil.which("hadoop"):
                classpath = output_of("hadoop", "classpath", failure="`hadoop classpath` failed").strip()
            else:
                classpath = os.pathsep.join(filter(None, [os.environ.get("HADOOP_CONF_DIR"), f"{_jars(scratch)}/*"]))
        else:
            directory = scratch / "hdfs"
            stack.callback(lambda: subprocess.run([*_SCRIPT, "down", directory], capture_output=True))
            output_of(*_SCRIPT, "up", directory, port, failure="HDFS did not start")
            exports = shlex.split(output_of(*_SCRIPT, "env", directory, failure="HDFS did not start"))
            variables = dict(word.split("=", 1) for word in exports if "=" in word)
            url, classpath = variables["HDFS_URL"], variables["HADOOP_CLASSPATH"]
            head = _NameNode(int((directory / "nn.pid").read_text()), variables["HDFS_JMX_URL"])
        inside = "/" + url.partition("://")[2].partition("/")[2].strip("/")
        root = f"{inside.rstrip('/')}/crushstore-bench-{os.urandom(6).hex()}"
        command = ["java", "-XX:+UseParallelGC", "-cp", classpath, str(_DRIVER), url, root]
        log = stack.enter_context((scratch / "client.log").open("wb"))
        pipe = subprocess.PIPE
        # In a session of its own it misses a Ctrl-C, and so lives to remove its files when its stdin closes.
        driver = subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, stderr=log, start_new_session=True)
        stack.callback(driver.communicate)
        if head:
            stack.callback(driver.kill)
        yield Hdfs(driver, scratch / "client.log", head)
