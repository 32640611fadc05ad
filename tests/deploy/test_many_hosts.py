"""Four hosts with three monitors, in network namespaces, under S3 load through two gateways."""

import os
import re
import signal
import socket
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
import uvloop

from benchmarks.checked_load import MARKER, CheckedLoad
from crushstore.folder import connect
from tests.cluster import eventually, needs
from tests.hosts import Network, join, open_cluster
from tests.monitors.manager.rig import client, total

GUIDE = Path(__file__).parents[2] / "docs" / "deploy.md"
EVERY_PROTOCOL = 3


@pytest.fixture(scope="module")
def network():
    needs("etcd")
    with closing(Network()) as made:
        yield made


@contextmanager
def under_load(network, *gateways):
    with network.on_switch():
        # The pause leaves the processor to the daemons.
        load = CheckedLoad([host.aws for host in gateways], uuid.uuid4().hex, 4, 0.1, pause_seconds=0.02, may_fail=True)
        with load:
            load.advance(10)
            yield load
        assert load.faults == []
        assert load.read_everything() == []


def spreads(host):
    """Each way in which some PG's copies are divided among hosts."""

    async def look():
        with closing(await connect(host.directory)) as here:
            return [[here.map.osds[osd].host for osd in here.layout.members(pg)] for pg in here.layout.pgs]

    host.wait()
    return {tuple(sorted(map(place.count, set(place)))) for place in uvloop.run(look())}


@pytest.fixture(scope="module")
def growth(network, new_module_cluster):
    """The hosts by number, the spreads after the first, second and third, and the requests that failed meanwhile."""

    def gateway(number):
        return "--gateway", "--listen", network.address(number), "--plain-http"

    def add(number, *role):
        address, prefix = network.add_host(number).values()
        made[number] = join(new_module_cluster, first, f"h{number}", address, "--worker", *role, prefix=prefix)
        return spreads(first)

    first = open_cluster(new_module_cluster, *gateway(1), **network.add_host(1))
    made = {1: first}
    with under_load(network, first) as early:
        first.run("monitor", "use-etcd")
        seen = [spreads(first), add(4, *gateway(4))]
    with under_load(network, first, made[4]) as late:
        seen += [add(2, "--monitor"), add(3, "--monitor")]
    return made, seen, early.failures + late.failures


@pytest.fixture(scope="module")
def hosts(growth):
    return growth[0]


@pytest.fixture
def load(network, hosts):
    try:
        with under_load(network, hosts[1], hosts[4]) as running:
            yield running
            turns_clean(hosts)
    finally:
        print(*(f"host {number}:\n{host.log_tails(30)}" for number, host in hosts.items()), sep="\n")


def turns_clean(hosts):
    hosts[4].wait()
    eventually(lambda: all(monitor["votes"] for monitor in hosts[4].status()["monitors"]))


def test_growing_spreads_every_pg_as_widely_as_it_can_go(growth):
    hosts, seen, failures = growth
    assert seen == [{(3,)}, {(1, 2)}, {(1, 1, 1)}, {(1, 1, 1)}]
    assert failures == []
    assert hosts[1].status()["survives"]["hosts"] == 2


def test_word_count_reads_its_bytes_locally(hosts, tmp_path):
    for number in range(400):
        (folder := tmp_path / str(number % 100)).mkdir(exist_ok=True)
        (folder / str(number)).write_text("to be or not to be\n" * 50)
    bucket = hosts[1].new_bucket()
    hosts[1].run("put", "-r", tmp_path, f"{bucket}/in")
    steps = "--mapper", "tr ' ' '\\n'", "--reducer", "uniq -c", "--workers", 1
    report = hosts[1].json("mapreduce", "--input", f"{bucket}/in", "--output", f"{bucket}/out", *steps)
    counts = hosts[1].run("cat", f"{bucket}/out/part-00000").stdout.split()
    assert counts == ["40000", "be", "20000", "not", "20000", "or", "40000", "to"]
    # By chance it would be three quarters.
    assert len(report["hosts"]) > 1 and report["local_share"] >= 0.9


def test_any_host_can_die_and_the_manager_says_which(hosts, load):
    for number, other in (1, 4), (2, 4), (4, 1):
        name = hosts[number].folder.config().host
        hosts[number].kill()
        load.advance(10, through=hosts[other].aws)
        if number == 1:
            with client(hosts[other], "metrics") as scraper:
                eventually(lambda name=name: total(scraper.get("/metrics").text, "monitor_up", host=name) == 0)
                scrape = eventually(lambda: total(text := scraper.get("/metrics").text, "health") == 1 and text)
            assert total(scrape, "monitor_in_quorum") == 2
            assert [total(scrape, "daemon_up", host=host, daemon="etcd") for host in ("h2", "h3")] == [1, 1]
        hosts[number].up()
        turns_clean(hosts)


@pytest.mark.parametrize("sides", [{}, {"inbound": False}, {"outbound": False}], ids=["both", "outbound", "inbound"])
def test_a_host_can_be_cut_off(network, hosts, load, sides):
    number = 1 if not sides else 2 if "inbound" in sides else 3
    name = hosts[number].folder.config().host
    with network.cut_off(number, **sides):
        eventually(lambda: not any(osd["up"] for osd in hosts[4].status()["osds"] if osd["host"] == name))
        load.advance(10, through=hosts[4].aws)


@contextmanager
def frozen(pids):
    with ExitStack() as thaw:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
            thaw.callback(os.kill, pid, signal.SIGCONT)
        yield


def test_without_a_quorum_the_map_is_frozen_and_data_flows(hosts, load):
    with frozen(hosts[number].pid(name) for number in (2, 3) for name in ("etcd", "monitor")):
        change = hosts[4].popen("config", "set", "heal_after_seconds", 777, stderr=subprocess.DEVNULL)
        load.advance(100)
        assert change.poll() != 0
        change.kill()
        change.wait()
    hosts[4].run("config", "set", "heal_after_seconds", 300)
    assert load.failures == []


def test_a_capture_between_hosts_shows_no_file_content(network, hosts, load):
    def capture(port):
        with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as tap:
            tap.bind((port, EVERY_PROTOCOL))
            tap.settimeout(60)
            seen = bytearray()
            while len(seen) < 1 << 20:
                seen += tap.recv(1 << 16)
            return seen

    with ThreadPoolExecutor(2) as taps:
        between_hosts, with_plain_gateway = taps.map(capture, ["port2", "port4"])
    assert MARKER in with_plain_gateway
    assert MARKER not in between_hosts


def test_the_guide_takes_a_reader_from_one_machine_to_three(new_cluster, tmp_path):
    needs("etcd")
    steps = re.findall(r"^([abc])\$ (.*)$", GUIDE.read_text(), re.M)
    with closing(Network()) as network:
        machines = {
            name: new_cluster(start=False, prefix=network.add_host(number)["prefix"])
            for number, name in enumerate("abc", 1)
        }
        printed = ""
        for name, line in steps:
            machine = machines[name]
            line = line.replace("/mnt/", f"{tmp_path}/{name}/").replace("TOKEN", printed.strip())
            print(time.strftime("%X"), name, line)
            done = subprocess.run(
                [*machine.prefix, "sh", "-c", line], env=machine.base_env, cwd=tmp_path, capture_output=True, text=True
            )
            assert done.returncode == 0, f"{line}: {done.stderr}\n{machine.log_tails()}"
            printed = done.stdout
        assert printed == Path("/etc/os-release").read_text()
        status = machines["c"].status()
        assert (status["health"], status["survives"]["hosts"], len(status["monitors"])) == ("ok", 2, 3)
