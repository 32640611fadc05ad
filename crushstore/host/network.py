"""The network as this host reaches it: Unix sockets alone, or TLS to other hosts too."""

from crushstore.environment import Environment
from crushstore.host.folder import Folder
from crushstore.host.key_file import KeyFile


def environment(folder: Folder) -> Environment:
    from crushstore.wire.sockets import SocketNetwork

    config = folder.config()
    if not config.address:
        return Environment(SocketNetwork(config.host, folder.run), config.host, master_keys=KeyFile(folder))

    from crushstore.wire.hosts import HostsNetwork

    return Environment(HostsNetwork(config.host, folder.run, folder.tls), config.host, master_keys=KeyFile(folder))
