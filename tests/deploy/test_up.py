import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

from crushstore.host.config import CONFIG_NAME
from deploy.supervisor import logs
from tests.cluster import eventually, is_alive, needs
from tests.trees import describe, make_tree


def paste_curl_lines(cluster, banner, cwd):
    needs("curl")
    lines = [line for line in banner.splitlines() if line.strip().startswith("curl ")]
    assert len(lines) == 3
    return [subprocess.check_output(line, shell=True, env=cluster.base_env, cwd=cwd, stderr=None) for line in lines]


def test_in_the_foreground_it_says_ready_and_its_curl_lines_work(new_cluster, tmp_path):
    # A user's own `osd` or `gateway` folder must not be imported in place of ours.
    make_tree(tmp_path, {f"{name}/__init__.py": b"raise SystemExit(9)" for name in ("osd", "gateway", "deploy")})
    cluster = new_cluster(start=False, directory=tmp_path / ("it's a very long name é " * 8) / "cluster")
    with cluster.popen("up", "--port", cluster.port, stdout=subprocess.PIPE, text=True, cwd=tmp_path) as up:
        try:
            banner = ""
            for line in up.stdout:
                if line == "ready\n":
                    break
                banner += line
            assert "one drive" in banner and f"http://127.0.0.1:{cluster.port}" in banner
            assert paste_curl_lines(cluster, banner, "/") == [b"", b"", Path("/etc/os-release").read_bytes()]
            assert cluster.secret_key not in banner + cluster.log_tails(lines=10_000)
            pids = cluster.pids()
        finally:
            up.send_signal(signal.SIGINT)
    assert up.returncode == 0
    assert not any(map(is_alive, pids))
    assert "is not running" in cluster.fails("ls")


def test_only_the_owner_can_reach_sockets_and_secrets(cluster):
    for path in (cluster.folder.run, cluster.directory / CONFIG_NAME, cluster.directory / "admin.curl"):
        assert path.stat().st_mode & 0o077 == 0


def test_a_second_up_is_refused(cluster):
    assert f"already running, as pid {cluster.folder.supervisor_pid()}" in cluster.fails("up", "--detach")
    assert cluster.run("ls").returncode == 0


@pytest.mark.parametrize("offset", [0, 2])
def test_a_port_in_use_is_named(new_cluster, offset):
    cluster = new_cluster(start=False)
    with socket.create_server(("127.0.0.1", cluster.port + offset)):
        message = cluster.fails("up", "--detach", "--port", cluster.port)
    assert re.search(rf"port {cluster.port + offset}, .* already in use", message)
    assert not cluster.folder.has_cluster()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--dir", "mine"], "not a crushstore folder"),
        (["--dir", "mine/notes"], "not a folder"),
        (["--data", "mine"], "is not empty"),
        (["--data", "a", "--data", "a/../a"], "another OSD"),
        (["--data", "a", "--data", "a/b"], "overlaps"),
        (["--data", "a", "--osds", "2"], "--osds is 2"),
        (["--osds", "0"], "from 1 to"),
        (["--cert", "mine/notes"], "go together"),
        (["--cert", "mine/notes", "--key", "mine/notes"], "PEM"),
    ],
)
def test_bad_options_are_refused_and_change_nothing(new_cluster, tmp_path, arguments, expected):
    cluster = new_cluster(start=False, directory=tmp_path / "cluster")
    before = describe(make_tree(tmp_path, {"mine/notes": b"mine", "mine/logs/": None}), details=True)
    assert expected in cluster.fails("up", "--detach", "--port", cluster.port, *arguments, cwd=tmp_path)
    assert describe(tmp_path, details=True) == before


def test_crashed_daemons_come_back_and_none_outlives_the_supervisor(new_cluster):
    cluster = new_cluster()
    s3, bucket = cluster.s3(), cluster.new_bucket()
    for name in ("gateway.0", "osd.1", "monitor"):
        old = cluster.pid(name)
        os.kill(old, signal.SIGKILL)
        eventually(lambda: cluster.pid(name) not in (old, None))  # noqa: B023
        s3.put_object(Bucket=bucket, Key=name, Body=b"x")

    supervisor, *daemons = cluster.pids()
    os.kill(daemons[1], signal.SIGSTOP)
    os.kill(supervisor, signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, daemons)))

    # The pid file is stale now, and its number may be anyone's.
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        cluster.folder.supervisor_lock.write_text(f"{bystander.pid}\n")
        assert "not running" in cluster.down().stdout
        cluster.run("up", "--detach")
        assert bystander.poll() is None
        bystander.communicate(b"\n")
    assert len(s3.list_objects_v2(Bucket=bucket)["Contents"]) == 3


def test_a_missing_disk_is_named_and_followed_to_its_new_path(new_cluster, tmp_path):
    disks = [tmp_path / name for name in "abc"]
    cluster = new_cluster(*(word for disk in disks for word in ("--data", disk)))
    bucket = cluster.new_bucket()
    cluster.down()
    assert "osd add" in cluster.fails("up", "--detach", "--data", tmp_path / "new")
    disks[2].rename(tmp_path / "elsewhere")
    disks[2].mkdir()
    assert "osd.2" in cluster.up().stderr
    assert cluster.daemons()["osd.2"].state == "failed"
    assert not list(disks[2].iterdir())
    cluster.run("put", "-", f"{bucket}/k", input="while away")
    cluster.down()
    cluster.up("--data", tmp_path / "elsewhere")
    cluster.wait()
    assert cluster.run("cat", f"{bucket}/k").stdout == "while away"


def test_off_loopback_it_speaks_https_unless_told_otherwise(new_cluster):
    needs("unshare", "nsenter", "ip", "curl", root=True)
    # In a network of its own, "every address" opens nothing to the outside.
    script = "ip link set lo up; echo; read line"
    with subprocess.Popen(["unshare", "-n", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as net:
        net.stdout.readline()
        inside = ["nsenter", f"--net=/proc/{net.pid}/ns/net"]
        cluster = new_cluster(start=False, prefix=inside)
        for options, scheme in (((), "https"), (("--plain-http",), "http")):
            banner = cluster.up("--osds", 1, "--listen", "0.0.0.0", *options).stdout
            lines = [line for line in banner.splitlines() if "curl " in line]
            assert all(f"{scheme}://" in line for line in lines)
            read = subprocess.check_output([*inside, "sh", "-ec", "\n".join(lines)], env=cluster.base_env)
            assert read.endswith(Path("/etc/os-release").read_bytes())
            assert ("AWS_CA_BUNDLE" in cluster.json("env")) == (scheme == "https")
            cluster.down()


ATTACHED = """
import signal, sys
import crushstore
from crushstore.host import attachments, folder

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
with attachments.attached(folder.find(), "a mount"):
    print(flush=True)
    signal.sigwait([signal.SIGTERM])
    with crushstore.connect() as store:
        store.bucket(sys.argv[1]).put("flushed", b"last words")
"""


def test_down_lets_mounts_flush_first(new_cluster):
    cluster = new_cluster("--osds", 1)
    bucket = cluster.new_bucket()
    with subprocess.Popen([sys.executable, "-c", ATTACHED, bucket], env=cluster.base_env, stdout=subprocess.PIPE) as it:
        it.stdout.readline()
        cluster.down()
    assert it.returncode == 0
    cluster.up()
    assert cluster.run("cat", f"{bucket}/flushed").stdout == "last words"


def test_logs_rotate(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "LOG_BYTES", 1000)
    log = logs.daemon_log(tmp_path, "osd.0")
    for number in range(1000):
        log.info(f"line {number} is 100% text")
    log.handlers[0].close()
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "osd.0.log",
        "osd.0.log.1",
        "osd.0.log.2",
        "osd.0.log.3",
    ]
    assert (tmp_path / "osd.0.log").read_text().endswith("line 999 is 100% text\n")


def test_later_options_change_the_rack_and_the_domains_and_then_stay(new_cluster):
    cluster = new_cluster("--osds", 1)
    bucket = cluster.new_bucket()
    cluster.down()
    cluster.up("--rack", "cellar", "--domain", "s3.example")
    eventually(lambda: cluster.status()["osds"][0]["rack"] == "cellar")
    cluster.down()
    cluster.run("up", "--detach")
    for name, status in ((bucket, 403), ("absent", 404)):
        with closing(HTTPConnection("127.0.0.1", cluster.port)) as gateway:
            gateway.request("GET", "/", headers={"Host": f"{name}.s3.example"})
            assert gateway.getresponse().status == status
