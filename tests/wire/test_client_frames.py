import asyncio
from types import SimpleNamespace

from crushstore.client import Client
from crushstore.environment import Environment
from crushstore.namespace.calls.chunks import WriteChunk
from crushstore.placement.cluster_map import Address, ClusterMap, Osd, Settings
from crushstore.wire.sockets import SocketConnection


def test_calls_made_at_once_leave_in_frames_of_bounded_size():
    frames = []

    def connect(address, receiver):
        connection = SocketConnection(receiver)
        connection.connection_made(
            SimpleNamespace(
                is_closing=bool,
                abort=bool,
                get_extra_info=lambda name: SimpleNamespace(family=None),
                writelines=lambda parts: frames.append(len(parts[1])),
            )
        )
        return connection

    async def main():
        client = Client(Environment(SimpleNamespace(connect=connect), "a"), [])
        osd = Osd(0, Address("a", "osd.0"), "disk", "drive", 1000, up=True)
        client.adopt(ClusterMap("cluster", 1, 0, [1], {0: osd}, Settings(1, 1)))
        for _ in range(400):
            client.call("chunk", WriteChunk(memoryview(bytes(100_000)))).cancel()
        await asyncio.sleep(0)
        client.close()

    asyncio.run(main())
    assert sum(frames) > 40_000_000
    assert max(frames) < 5_000_000
