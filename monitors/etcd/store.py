"""The map store on etcd, through its JSON gateway."""

import asyncio
import ssl
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any

import httpx

from crushstore.errors import UnavailableError
from crushstore.placement.cluster_map import ClusterMap
from monitors.store import seal, unseal

# A little over an election, so that a new leader is waited for and a lost quorum is not.
TIMEOUT_SECONDS = 2.5
POLL_SECONDS = 0.5


def _text(data: bytes) -> str:
    return b64encode(data).decode()


# The epoch has a key of its own, so that comparing and polling do not carry the map.
_EPOCH = _text(b"crushstore/epoch")
_MAP = _text(b"crushstore/map")


class Etcd:
    def __init__(self, url: str, certificate: Path, key: Path) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(certificate)
        context.load_cert_chain(certificate, key)
        self._http = httpx.AsyncClient(base_url=f"{url}/v3/", verify=context, timeout=TIMEOUT_SECONDS, trust_env=False)

    async def call(self, path: str, **request: object) -> Any:
        try:
            response = await self._http.post(path, json=request)
        except httpx.TimeoutException as error:
            raise UnavailableError("its etcd member reaches no quorum") from error
        except (httpx.HTTPError, OSError) as error:
            raise UnavailableError(f"its etcd member does not answer ({error})") from error
        if response.status_code != httpx.codes.OK:
            raise UnavailableError(f"its etcd member says {response.text.strip()}")
        return response.json()

    async def close(self) -> None:
        await self._http.aclose()


class EtcdStore:
    """Reads are linearizable, which is etcd's default."""

    def __init__(self, etcd: Etcd) -> None:
        self._etcd = etcd
        self._last: ClusterMap | None = None

    async def _get(self, key: str) -> bytes:
        found = (await self._etcd.call("kv/range", key=key)).get("kvs")
        if not found:
            raise UnavailableError("etcd holds no map")
        return b64decode(found[0]["value"])

    async def read(self) -> ClusterMap:
        last = self._last
        if last is None or int(await self._get(_EPOCH)) != last.epoch:
            last = self._last = unseal(await self._get(_MAP), "etcd")
        return last

    async def _put_if(self, condition: dict[str, object], new: ClusterMap) -> bool:
        values = {_EPOCH: b"%d" % new.epoch, _MAP: seal(new)}
        puts = [{"request_put": {"key": key, "value": _text(value)}} for key, value in values.items()]
        compare = [{"key": _EPOCH, "result": "EQUAL", **condition}]
        # The gateway leaves out a field that is false.
        stored = bool((await self._etcd.call("kv/txn", compare=compare, success=puts)).get("succeeded"))
        if stored:
            self._last = new
        return stored

    async def swap(self, epoch: int, new: ClusterMap) -> bool:
        return await self._put_if({"target": "VALUE", "value": _text(b"%d" % epoch)}, new)

    async def create(self, first: ClusterMap) -> bool:
        """Store a map unless there is one."""
        return await self._put_if({"target": "CREATE", "create_revision": 0}, first)

    async def changed(self, epoch: int) -> None:
        # Monitors pass new maps to each other at once. Polling, unlike a watch, also shows when the quorum is gone.
        await asyncio.sleep(POLL_SECONDS)
