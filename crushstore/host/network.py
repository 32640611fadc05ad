"""The network as this host reaches it: Unix sockets alone, or TLS to other hosts too."""

from crushstore.environment import Environment
from crushstore.host.folder import Folder


def environment(folder: Folder) -> Environment:
    from crushstore.wire.sockets import SocketNetwork

    config = folder.config()
    if not config.address:
        return Environment(SocketNetwork(config.host, folder.run), config.host)

    from crushstore.wire.hosts import HostsNetwork

    return Environment(HostsNetwork(config.host, folder.run, folder.tls), config.host)
