"""Everything that travels between processes. Fields go by position: a new one goes last and has a default."""

import msgspec

from crushstore.placement.cluster_map import ClusterMap


class _Message(msgspec.Struct, tag=True, array_like=True, gc=False):
    pass


# Between a client and an OSD or a monitor.


class Request(_Message, tag=1):
    client: int
    number: int
    floor: int  # The client will never again send a number below this.
    epoch: int  # The OSD must reach this epoch before it serves the request.
    name: str
    method: str
    arguments: msgspec.Raw


class Reply(_Message, tag=2):
    number: int
    result: msgspec.Raw


class Failure(_Message, tag=3):
    number: int
    code: str
    message: str
    detail: bytes = b""


class Elsewhere(_Message, tag=4):
    """This OSD does not serve the request. If it has a newer map, that came first."""

    number: int


class WatchMap(_Message, tag=5):
    """Ask for the map if it is newer than `epoch`. A monitor goes on to send every later one."""

    epoch: int


class NewMap(_Message, tag=6):
    map: ClusterMap


class Ping(_Message, tag=7):
    pass


class Pong(_Message, tag=8):
    pass


Message = Request | Reply | Failure | Elsewhere | WatchMap | NewMap | Ping | Pong
