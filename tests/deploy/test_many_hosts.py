"""Four hosts with three monitors, in network namespaces, under S3 load through two gateways."""

import os
import re
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from tests.cluster import eventually, needs
from tests.deploy.register_load import MARKER, RegisterLoad
from tests.hosts import Network, join, open_cluster

GUIDE = Path(__file__).parents[2] / "docs" / "deploy.md"
EVERY_PROTOCOL = 3


@pytest.fixture(scope="module")
def network():
    needs("etcd")
    with closing(Network()) as made:
        yield made


@pytest.fixture(scope="module")
def hosts(network, new_module_cluster):
    def gateway(number):
        return "--gateway", "--listen", network.address(number), "--plain-http"

    first = open_cluster(new_module_cluster, "--osds", 1, *gateway(1), **network.add_host(1))
    first.run("monitor", "use-etcd")
    roles = {2: ["--monitor"], 3: ["--monitor"], 4: gateway(4)}
    made = {1: first}
    for number, role in roles.items():
        place = network.add_host(number)
        made[number] = join(new_module_cluster, first, f"h{number}", place["address"], *role, prefix=place["prefix"])
    first.run("config", "set", "copies", 3)
    first.wait()
    return made


@pytest.fixture
def load(network, hosts):
    try:
        with RegisterLoad([hosts[1], hosts[4]], hosts[4].new_bucket(), network.enter_switch) as running:
            running.goes_on()
            yield running
            turns_clean(hosts)
    finally:
        print(*(f"host {number}:\n{host.log_tails(30)}" for number, host in hosts.items()), sep="\n")


def turns_clean(hosts):
    hosts[4].wait()
    eventually(lambda: all(monitor["up"] for monitor in hosts[4].status()["monitors"]))


def test_any_host_can_die(hosts, load):
    for number in (1, 2, 4):
        hosts[number].kill()
        load.goes_on()
        hosts[number].up()
        turns_clean(hosts)


@pytest.mark.parametrize("sides", [{}, {"inbound": False}, {"outbound": False}], ids=["both", "outbound", "inbound"])
def test_a_host_can_be_cut_off(network, hosts, load, sides):
    number = 1 if not sides else 2 if "inbound" in sides else 3
    name = hosts[number].folder.config().host
    with network.cut_off(number, **sides):
        eventually(lambda: not any(osd["up"] for osd in hosts[4].status()["osds"] if osd["host"] == name))
        hosts[4].run("put", "-", f"{hosts[4].new_bucket()}/k", input="meanwhile")


@contextmanager
def frozen(pids):
    with ExitStack() as thaw:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
            thaw.callback(os.kill, pid, signal.SIGCONT)
        yield


def test_without_a_quorum_the_map_is_frozen_and_data_flows(hosts, load):
    failures = len(load.failures)
    with frozen(hosts[number].pid(name) for number in (2, 3) for name in ("etcd", "monitor")):
        change = hosts[4].popen("config", "set", "heal_after_seconds", 777, stderr=subprocess.DEVNULL)
        load.goes_on(writes=200)
        assert change.poll() != 0
        change.kill()
        change.wait()
    hosts[4].run("config", "set", "heal_after_seconds", 300)
    assert load.failures[failures:] == []


def test_a_capture_between_hosts_shows_no_file_content(network, hosts, load):
    def capture(port):
        network.enter_switch()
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
