"""The hosts that lend their cores to jobs. They are the records of one ordinary object."""

from crushstore.wire.call import Call

OBJECT = "worker-hosts.1"


class SetWorkerHost(Call[None]):
    effect = "free"

    host: str
    endpoint: str  # Empty takes the host off the list.


class ListWorkerHosts(Call[dict[str, str]]):
    pass
