"""Clusters of several hosts: on loopback addresses, which needs nothing, or in network namespaces, which needs root."""

import ctypes
import os
import subprocess
import uuid
from contextlib import contextmanager

from tests.cluster import needs

CLONE_NEWNET = 0x40000000


def open_cluster(new_cluster, *arguments, address="127.0.0.1", prefix=()):
    """The first host. It is named after this machine."""
    return new_cluster("--host", address, *arguments, prefix=prefix)


def join(new_cluster, first, name, address, *arguments, osds=1, prefix=()):
    host = new_cluster(start=False, prefix=prefix)
    data = [word for number in range(osds) for word in ("--data", host.directory / f"disk{number}")]
    token = first.run("token", *{"--monitor"} & set(arguments)).stdout.strip()
    host.run("join", token, "--name", name, "--host", address, "--port", host.port, "--detach", *data, *arguments)
    return host


def _ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Network:
    """Namespaces joined by a bridge that has a namespace too, so nothing touches the machine's own network."""

    def __init__(self):
        needs("ip", "nft", root=True)
        self._name = f"crush-{uuid.uuid4().hex[:8]}"
        self._made = []
        self.switch = self._add_namespace("switch")
        _ip("-n", self.switch, "link", "add", "bridge0", "up", "type", "bridge")
        _ip("-n", self.switch, "address", "add", "10.0.0.254/24", "dev", "bridge0")

    def _add_namespace(self, suffix):
        name = f"{self._name}-{suffix}"
        _ip("netns", "add", name)
        self._made.append(name)
        _ip("-n", name, "link", "set", "lo", "up")
        return name

    def add_host(self, number):
        """Returns the `address` and `prefix` arguments for a host."""
        name, port = self._add_namespace(number), f"port{number}"
        _ip("-n", self.switch, "link", "add", port, "type", "veth", "peer", "name", "eth0", "netns", name)
        _ip("-n", self.switch, "link", "set", port, "master", "bridge0", "up")
        _ip("-n", name, "address", "add", f"{self.address(number)}/24", "dev", "eth0")
        _ip("-n", name, "link", "set", "eth0", "up")
        return {"address": self.address(number), "prefix": self.prefix(number)}

    def address(self, number):
        return f"10.0.0.{number}"

    def prefix(self, number):
        return ["ip", "netns", "exec", f"{self._name}-{number}"]

    @contextmanager
    def cut_off(self, number, *, inbound=True, outbound=True):
        """Drop what passes between this host and the other hosts. Clients on the switch still reach it."""
        others = "10.0.0.1-10.0.0.253"
        sides = [("input", "iif eth0 ip saddr")] * inbound + [("output", "oif eth0 ip daddr")] * outbound
        chains = "".join(
            f"chain {hook} {{ type filter hook {hook} priority 0; {match} {others} drop; }}\n" for hook, match in sides
        )
        subprocess.run(
            [*self.prefix(number), "nft", "-f", "-"], input=f"table ip cut {{\n{chains}}}", text=True, check=True
        )
        try:
            yield
        finally:
            subprocess.run([*self.prefix(number), "nft", "delete", "table", "ip", "cut"], check=True)

    @contextmanager
    def on_switch(self):
        """The calling thread, and those that it starts meanwhile, reach every host."""
        with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{self.switch}") as switch:
            _enter(switch)
            try:
                yield
            finally:
                _enter(home)

    def close(self):
        for name in self._made:
            _ip("netns", "delete", name)
