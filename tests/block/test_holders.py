"""One writer at a time."""

import signal
import threading

import pytest
import uvloop

from crushstore.block import Images, TakenOverError, holds
from crushstore.folder import connect
from tests.block import serving as nbd
from tests.block.serving import MIB, RawClient, new_image, serving


def test_a_second_server_is_refused_with_the_holders_name(cluster, tmp_path):
    name = new_image(cluster)
    cluster.run("image", "snapshot", f"{name}@1")
    with serving(cluster, name) as first:
        for arguments in [
            ("serve", name, "--socket", first.socket),
            ("rollback", f"{name}@1", "--yes"),
            ("resize", name, "1M", "--yes"),
            ("remove", name, "--snapshots"),
        ]:
            assert f"pid {first.pid} on" in cluster.fails("image", *arguments)
        assert "listens on" in cluster.fails("image", "serve", f"{name}@1", "--socket", first.socket)
        (precious := tmp_path / "file").write_text("kept")
        assert "not a socket" in cluster.fails("image", "serve", name, "--socket", precious, "--force")
        with RawClient(first.socket).go() as client:
            client.write(0, b"still mine")
        first.terminate()
        assert first.wait() == 0 and not first.socket.exists()
    assert cluster.json("image", "list", name)[0]["held_by"] == []


def test_a_crashed_server_is_replaced_on_its_own_socket(cluster):
    name = new_image(cluster)
    with serving(cluster, name) as first:
        with RawClient(first.socket).go() as client:
            client.write(0, b"kept")
        first.kill()
        first.wait()
        with serving(cluster, name, "--socket", first.socket), RawClient(first.socket).go() as client:
            assert client.read(0, 4) == b"kept"


def test_a_frozen_server_cannot_write_after_a_takeover(cluster):
    name = new_image(cluster)
    with serving(cluster, name) as first, RawClient(first.socket).go() as old:
        old.write(0, b"first")
        first.send_signal(signal.SIGSTOP)
        for offset in (0, MIB):
            old.send(nbd.WRITE, offset, data=b"late!")
        with serving(cluster, name, "--force", "--socket", first.socket), RawClient(first.socket).go() as new:
            new.write(0, b"other")
            first.send_signal(signal.SIGCONT)
            assert first.wait() == 1 and "taken" in first.stderr.read()
            assert (new.read(0, 5), new.read(MIB, 5)) == (b"other", bytes(5))
            assert first.socket.exists()


def test_the_osds_refuse_a_silent_writer_that_never_learns_of_the_takeover(cluster, monkeypatch):
    monkeypatch.setattr(holds, "DEAD_AFTER_SECONDS", 0.3)
    name = new_image(cluster)

    async def check():
        old, new = await connect(cluster.directory), await connect(cluster.directory)
        async with Images(old).open(name, "the old one") as disk:
            disk._keeper.cancel()
            old.adopt = lambda cluster_map: None
            await Images(new).snapshot(f"{name}@1")
            with pytest.raises(TakenOverError):
                await disk.write(0, b"late")
        async with Images(new).open(f"{name}@1", "the new one") as disk:
            assert await disk.read(0, 4) == bytes(4)
        old.close()
        new.close()

    uvloop.run(check())


def test_snapshots_of_a_busy_image_are_moments_in_time(cluster):
    name, places, stop = new_image(cluster), 16, threading.Event()
    with serving(cluster, name) as server, RawClient(server.socket).go() as client:
        acknowledged = [0]

        def count():
            while not stop.is_set():
                number = acknowledged[0] + 1
                client.write(number % places * MIB, number.to_bytes(8))
                acknowledged[0] = number

        writer = threading.Thread(target=count)
        writer.start()
        bounds = []
        try:
            for number in range(3):
                before = acknowledged[0]
                cluster.run("image", "snapshot", f"{name}@{number}")
                bounds.append((before, acknowledged[0] + 1))
        finally:
            stop.set()
            writer.join()
        cluster.run("image", "resize", name, "1G")
    for number, (before, after) in enumerate(bounds):
        data = cluster.run("image", "export", f"{name}@{number}", "-", text=False).stdout
        found = sorted(int.from_bytes(data[place * MIB : place * MIB + 8]) for place in range(places))
        assert before <= found[-1] <= after
        assert found == [max(found[-1] - back, 0) for back in reversed(range(places))]
