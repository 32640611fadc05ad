"""The changes to the map's hosts and monitors. Pure."""

from collections.abc import Collection

from msgspec.structs import replace

from crushstore.admin import calls
from crushstore.placement.cluster_map import Address, ClusterMap
from crushstore.placement.layout import Layout
from monitors.epochs.changes import refuse
from monitors.epochs.transition import Proposal

MAX_MONITORS = 7


def check_caller(cluster_map: ClusterMap, call: object, caller: str) -> None:
    """Every host is trusted with the data. But only monitors' hosts say who else is, and who gets into etcd."""
    if isinstance(call, calls.AdmitHost) and all(monitor.host != caller for monitor in cluster_map.monitors):
        raise refuse(f"{caller} has no monitor, so it cannot admit a host")
    if isinstance(call, calls.AddMonitor) and call.address.host != caller:
        raise refuse(f"{caller} cannot add a monitor for {call.address.host}")


def _uninvited(cluster_map: ClusterMap, host: str) -> ClusterMap:
    return replace(cluster_map, invited=tuple(other for other in cluster_map.invited if other != host))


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
    if host not in cluster_map.invited:
        raise refuse(f"{host} did not join with a token that allows a monitor. See: crushstore token --monitor")
    monitors, etcd = (*cluster_map.monitors, call.address), cluster_map.etcd | {host: call.member}
    return Proposal(replace(_uninvited(cluster_map, host), monitors=monitors, etcd=etcd))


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
    invited = tuple(sorted({*layout.map.invited, call.name})) if call.monitor else layout.map.invited
    return Proposal(replace(layout.map, hosts=layout.map.hosts | {call.name: call.key}, invited=invited))


def expel_host(layout: Layout, call: calls.ExpelHost) -> Proposal:
    osds = [osd.id for osd in layout.map.osds.values() if osd.host == call.name]
    if osds:
        names = ", ".join(f"osd.{osd}" for osd in osds)
        raise refuse(f"{call.name} still has {names}. First run: crushstore osd remove {osds[0]}")
    if any(monitor.host == call.name for monitor in layout.map.monitors):
        raise refuse(f"{call.name} still has a monitor. First run: crushstore monitor remove {call.name}")
    hosts = {name: key for name, key in layout.map.hosts.items() if name != call.name}
    return Proposal(replace(_uninvited(layout.map, call.name), hosts=hosts))
