"""The changes to the map's hosts and monitors. Pure."""

from collections.abc import Collection

from msgspec.structs import replace

from crushstore.admin import calls
from crushstore.placement.cluster_map import Address
from crushstore.placement.layout import Layout
from monitors.changes import refuse
from monitors.transition import Proposal

MAX_MONITORS = 7


def add_monitor(layout: Layout, call: calls.AddMonitor) -> Proposal:
    cluster_map, host = layout.map, call.address.host
    if not cluster_map.etcd:
        raise refuse("the map is in one monitor's own file. On that host, first run: crushstore monitor use-etcd")
    if cluster_map.etcd.get(host) == call.member:
        return Proposal(cluster_map)
    for other, member in cluster_map.etcd.items():
        if other == host or member.url == call.member.url:
            raise refuse(f"{other} already has that monitor. To replace it, run: crushstore monitor remove {other}")
    if len(cluster_map.monitors) >= MAX_MONITORS:
        raise refuse(f"a cluster has at most {MAX_MONITORS} monitors")
    monitors = (*cluster_map.monitors, call.address)
    return Proposal(replace(cluster_map, monitors=monitors, etcd=cluster_map.etcd | {host: call.member}))


def move_monitor(layout: Layout, address: Address) -> Proposal:
    monitors = tuple(address if monitor.host == address.host else monitor for monitor in layout.map.monitors)
    return Proposal(replace(layout.map, monitors=monitors))


def remove_monitor(layout: Layout, call: calls.RemoveMonitor, voting: Collection[str]) -> Proposal:
    monitors = tuple(monitor for monitor in layout.map.monitors if monitor.host != call.host)
    if not monitors:
        raise refuse(f"{call.host} has the only monitor")
    working = sum(monitor.host in voting for monitor in monitors)
    if call.host in voting and working * 2 <= len(monitors):
        raise refuse(
            f"without {call.host}, {working} of {len(monitors)} monitors would work, which is no quorum. "
            "Remove the dead ones first."
        )
    etcd = {host: member for host, member in layout.map.etcd.items() if host != call.host}
    return Proposal(replace(layout.map, monitors=monitors, etcd=etcd))


def set_rack(layout: Layout, call: calls.SetRack) -> Proposal:
    moved = {osd.id: replace(osd, rack=call.rack) for osd in layout.map.osds.values() if osd.host == call.host}
    return Proposal(replace(layout.map, osds=layout.map.osds | moved))


def admit_host(layout: Layout, call: calls.AdmitHost) -> Proposal:
    if layout.map.hosts.get(call.name, call.key) != call.key:
        raise refuse(f"the cluster already has a host named {call.name}. Choose another name with --name.")
    return Proposal(replace(layout.map, hosts=layout.map.hosts | {call.name: call.key}))


def expel_host(layout: Layout, call: calls.ExpelHost) -> Proposal:
    osds = [osd.id for osd in layout.map.osds.values() if osd.host == call.name]
    if osds:
        names = ", ".join(f"osd.{osd}" for osd in osds)
        raise refuse(f"{call.name} still has {names}. First run: crushstore osd remove {osds[0]}")
    if any(monitor.host == call.name for monitor in layout.map.monitors):
        raise refuse(f"{call.name} still has a monitor. First run: crushstore monitor remove {call.name}")
    hosts = {name: key for name, key in layout.map.hosts.items() if name != call.name}
    return Proposal(replace(layout.map, hosts=hosts))
