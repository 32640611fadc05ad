"""The list of hosts that lend their cores to jobs."""

from crushstore.admin.worker_hosts import ListWorkerHosts, SetWorkerHost
from osd.methods.dispatch import StoredObject, method

MOST_HOSTS = 10_000
_FIRST, _PAST = b"h", b"i"


@method
def set_worker_host(hosts: StoredObject, call: SetWorkerHost) -> None:
    if call.endpoint:
        hosts.put(_FIRST + call.host.encode(), call.endpoint.encode())
    else:
        hosts.delete(_FIRST + call.host.encode())


@method
def list_worker_hosts(hosts: StoredObject, call: ListWorkerHosts) -> dict[str, str]:
    return {key[1:].decode(): value.decode() for key, value in hosts.scan(_FIRST, _PAST, MOST_HOSTS)}
