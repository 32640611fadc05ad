"""The command, on the Dask cluster that it starts for itself."""

import json
import os
import random
import signal
import socket
import ssl
import subprocess
from collections import Counter
from contextlib import suppress

import distributed
import fsspec
import psutil
import pytest

from tests import hosts
from tests.cluster import eventually, is_alive


def arguments(bucket, mapper, *more):
    return "mapreduce", "--input", f"{bucket}/in", "--output", f"{bucket}/out", "--mapper", mapper, *more


def held_at(gate):
    """Commands that note their worker's pid and their own, then wait for the gate to open."""
    return f"echo $PPID $$ >> {gate}.pids; until [ -e {gate} ]; do sleep 0.05; done;"


def waiting_at(gate, count):
    pids = gate.with_suffix(".pids")
    eventually(lambda: pids.exists() and len(pids.read_text().splitlines()) >= count)
    return [tuple(map(int, line.split())) for line in pids.read_text().splitlines()]


@pytest.fixture(scope="module")
def own_cluster(new_module_cluster):
    return new_module_cluster("--no-gateway")


def test_counts_are_exact_with_workers_and_an_osd_killed(own_cluster, tmp_path, request):
    fs = fsspec.filesystem("crush", directory=own_cluster.directory)
    fs.mkdir("books")
    chance = random.Random(1)
    files = {f"books/in/{n}": b" ".join(b"w%d" % chance.randrange(500) for _ in range(100)) for n in range(300)}
    fs.pipe(files)
    mapping, reducing = tmp_path / "map", tmp_path / "reduce"
    mapper = f"tr ' ' '\\n'; echo reporter:counter:a,maps,1 >&2; {held_at(mapping)}"
    options = "--reducer", f"uniq -c; {held_at(reducing)}", "--reducers", 2, "--workers", 2, "--split-bytes", 300_000
    job = own_cluster.popen(*arguments("books", mapper, *options, "--json"), stdout=subprocess.PIPE)
    request.addfinalizer(job.kill)
    for gate, osd in (mapping, "osd.1"), (reducing, "osd.2"):
        (worker, command), *_ = waiting_at(gate, 2)
        os.kill(worker, signal.SIGKILL)
        os.kill(own_cluster.pid(osd), signal.SIGKILL)
        eventually(lambda command=command: not is_alive(command))
        gate.touch()
    report = json.loads(job.communicate(timeout=120)[0])
    assert report["counters"] == {"a": {"maps": report["maps"]}}
    assert len(waiting_at(mapping, 1)) > report["maps"]
    assert fs.find("books/out") == ["books/out/_SUCCESS", "books/out/part-00000", "books/out/part-00001"]
    found = [line.split() for part in report["parts"] for line in fs.cat(part).splitlines()]
    expected = Counter(b" ".join(files.values()).split())
    assert sorted((word, int(count)) for count, word in found) == sorted(expected.items())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_port_is_open_to_strangers_and_no_process_outlives_the_job(cluster, fs, bucket, tmp_path, number, request):
    fs.pipe(f"{bucket}/in", b"x\n")
    job = cluster.popen(*arguments(bucket, held_at(tmp_path / "gate"), "--workers", 1))
    request.addfinalizer(job.kill)
    waiting_at(tmp_path / "gate", 1)
    family = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
    ports = [link.laddr for each in family[:3] for link in each.net_connections() if link.status == "LISTEN"]
    assert [address for address, _ in ports] == ["127.0.0.1"] * 2
    stranger = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    stranger.check_hostname, stranger.verify_mode = False, ssl.CERT_NONE
    for port in ports:
        # Dask greets whoever it lets in.
        with (
            stranger.wrap_socket(socket.create_connection(port, timeout=30)) as link,
            suppress(ssl.SSLError, ConnectionError),
        ):
            assert link.recv(1) == b""
    job.send_signal(number)
    assert job.wait(60) != 0
    eventually(lambda: not any(is_alive(each.pid) for each in family))
    assert fs.find(f"{bucket}/out") == []
    assert fs.exists(f"{bucket}/out") == (number == signal.SIGKILL)


def test_the_command_reports_and_takes_a_scheduler(cluster, fs, bucket):
    fs.pipe(f"{bucket}/in", b"b\na\n")
    options = {"processes": False, "n_workers": 1, "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(host="127.0.0.1", **options) as dask:
        address = "--scheduler", dask.scheduler_address
        assert "exit code 5" in cluster.fails(*arguments(bucket, "exit 5", *address))
        said = cluster.run(*arguments(bucket, "cat; echo reporter:counter:g,$N,2 >&2", "--cmdenv", "N=name", *address))
    assert "100% of it locally" in said.stdout and said.stdout.split()[-3:] == ["g", "name", "2"]
    assert fs.cat(f"{bucket}/out/part-00000") == b"a\nb\n"


def test_tasks_go_to_the_hosts_that_hold_their_data(new_cluster):
    first = hosts.open_cluster(new_cluster, "--osds", 1, "--no-gateway")
    for number, name in (2, "b"), (3, "c"):
        hosts.join(new_cluster, first, name, f"127.0.0.{number}", "--worker")
    first.wait()
    fs = fsspec.filesystem("crush", directory=first.directory)
    fs.mkdir("books")
    fs.pipe({f"books/in/{number % 60}/{number}": b"word\n" * 20 for number in range(600)})
    report = first.json(*arguments("books", "cat", "--reducer", "uniq -c", "--workers", 1))
    assert fs.cat("books/out/part-00000").split() == [b"12000", b"word"]
    assert {"b", "c"} & set(report["hosts"])
    # By chance it would be a third.
    assert report["local_share"] > 0.6
