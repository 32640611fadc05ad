"""Real input through each interface, in bounded memory, and still there after a stop and after a crash."""

import os
import random
import re
import shutil
import socket
import subprocess
import sysconfig
from pathlib import Path
from urllib.parse import urlsplit

from osd.store.disk import FILES_NAME
from tests.cluster import eventually, needs
from tests.trees import describe, digest

MEMORY_LIMIT_BYTES = 300_000_000
# Larger than the limit, so that no process can hold the file.
LARGE_MEBIBYTES = int(os.environ.get("CRUSHSTORE_TEST_LARGE_MIB", 384))


def memory_bytes(pid, file, field):
    return int(re.search(rf"^{field}:\s+(\d+) kB", Path(f"/proc/{pid}/{file}").read_text(), re.M)[1]) * 1024


def run_in_bounded_memory(cluster, *arguments):
    """The child's own high-water mark is polled, since `ru_maxrss` starts from that of the process that forked it."""
    peak = 0
    with cluster.popen(*arguments) as process:

        def ended():
            nonlocal peak
            found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = int(found[1]) * 1024 if found else peak
            return process.poll() is not None

        eventually(ended, seconds=280, interval=0.02)
    assert process.returncode == 0
    assert 0 < peak < MEMORY_LIMIT_BYTES, arguments


def test_the_standard_library_and_a_large_file_come_back_identical(new_cluster, tmp_path):
    needs("curl")
    library, large, back = tmp_path / "library", tmp_path / "large", tmp_path / "back"
    left_out = shutil.ignore_patterns("site-packages", "__pycache__")
    shutil.copytree(sysconfig.get_path("stdlib"), library, ignore=left_out, ignore_dangling_symlinks=True)
    with large.open("wb") as file:
        file.writelines(random.Random(number).randbytes(1 << 20) for number in range(LARGE_MEBIBYTES))
    cluster = new_cluster()
    assert sum(memory_bytes(pid, "smaps_rollup", "Pss") for pid in cluster.pids()) < MEMORY_LIMIT_BYTES
    bucket = cluster.new_bucket()

    def curl(*arguments):
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "-K", cluster.directory / "admin.curl"]
        subprocess.run(["curl", "-sSf", *signed, *arguments], env=cluster.base_env, check=True)

    def daemons_stayed_small():
        return all(memory_bytes(pid, "status", "VmHWM") < MEMORY_LIMIT_BYTES for pid in cluster.pids())

    run_in_bounded_memory(cluster, "put", "-r", library, large, bucket)
    assert daemons_stayed_small()
    cluster.down()
    cluster.up()
    curl("-T", large, f"{cluster.endpoint}/{bucket}/by-curl")
    assert daemons_stayed_small()
    cluster.kill()
    cluster.up()

    back.mkdir()
    run_in_bounded_memory(cluster, "get", "-r", f"{bucket}/library", f"{bucket}/by-curl", back)
    curl("-o", back / "large", f"{cluster.endpoint}/{bucket}/large")
    assert daemons_stayed_small()
    assert describe(back / "library") == describe(library)
    assert digest(back / "by-curl") == digest(back / "large") == digest(large)
    shutil.rmtree(tmp_path)


def test_a_client_that_hangs_up_leaves_the_old_object_and_soon_no_garbage(new_cluster):
    cluster = new_cluster("--osds", 1)
    cluster.run("config", "set", "garbage_delay_seconds", 3)
    path = f"{cluster.new_bucket()}/k"
    cluster.run("put", "-", path, input="old")
    link = urlsplit(cluster.run("presign", "--method", "PUT", path).stdout.strip())

    def chunks():
        return [name for _, _, names in os.walk(cluster.directory / "osd.0" / FILES_NAME) for name in names]

    with socket.create_connection((link.hostname, link.port)) as client:
        head = f"PUT {link.path}?{link.query} HTTP/1.1\r\nHost: {link.netloc}\r\nContent-Length: {1 << 30}\r\n\r\n"
        client.sendall(head.encode() + bytes(20 << 20))
        eventually(chunks)
    eventually(lambda: not chunks(), seconds=120)
    assert cluster.run("cat", path).stdout == "old"
