"""What changes a whole cluster, through the admin API of one that is these tests' own."""

import random

import pytest
import uvloop

from crushstore.block import Images
from crushstore.folder import connect
from tests.monitors.manager.rig import client, ok, put


@pytest.fixture(scope="module")
def own(new_module_cluster):
    return new_module_cluster()


@pytest.fixture(scope="module")
def api(own):
    with client(own) as admin:
        yield admin


def test_packing(api):
    ok(api.post("/api/buckets", json={"name": "packed"}))
    ok(put(api, "packed", "text", b"the same words " * 200_000))
    assert ok(api.put("/api/settings/coding", json={"value": "off"}))["coding"] == "off"
    assert ok(api.post("/api/pack"))["saved_bytes"] > 8 << 20


def test_encryption(own, api):
    assert ok(api.get("/api/encryption")) == {"enabled": False, "generation": 0, "keys": []}
    recovery = api.post("/api/encryption/recovery-file").content
    assert "was not written by" in api.post("/api/encryption/enable", content=b"{}").json()["message"]
    assert ok(api.post("/api/encryption/enable", content=recovery))["enabled"]
    assert "already" in api.post("/api/encryption/enable", content=recovery).json()["message"]
    assert ok(api.post("/api/encryption/keys", json={"name": "payroll"}))["keys"] == ["payroll"]
    ok(api.post("/api/buckets", json={"name": "sealed"}))
    ok(api.put("/api/buckets/sealed/encryption", json={"key": "payroll"}))
    ok(put(api, "sealed", "a", b"secret"))
    assert [ok(api.post("/api/encryption/rotate", content=body))["generation"] for body in (b"", recovery)] == [2, 3]
    got = own.s3().get_object(Bucket="sealed", Key="a")
    assert (got["ServerSideEncryption"], got["Body"].read()) == ("aws:kms", b"secret")


def test_an_images_changes_go_out_and_in(own, api):
    data = random.Random(1).randbytes(12 << 20)

    def with_images(work):
        async def run():
            connected = await connect(own.directory)
            try:
                return await work(Images(connected))
            finally:
                connected.close()

        return uvloop.run(run())

    async def prepare(images):
        for name in ("vm", "copy"):
            await images.create(name, 16 << 20)
        await images.snapshot("vm@a")
        async with images.open("vm", "a test") as disk:
            await disk.write(4096, data)
        await images.snapshot("vm@b")

    async def read(images):
        async with images.open("copy@b", "a test") as disk:
            return await disk.read(4096, len(data))

    with_images(prepare)
    assert api.get("/api/images/changes?name=vm@b&since=vm@typo").status_code == 404
    changes = api.get("/api/images/changes?name=vm@b&since=vm@a").content
    assert "cut short" in api.put("/api/images/changes?name=copy", content=changes[:-9]).json()["message"]
    assert ok(api.put("/api/images/changes?name=copy", content=changes)) == {"snapshot": "copy@b"}
    assert with_images(read) == data
