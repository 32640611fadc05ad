"""The steps from a key to the OSDs that hold it."""

import itertools
from typing import Literal

from msgspec.structs import replace

from crushstore.errors import MethodError
from crushstore.namespace.calls.files import GetFile
from crushstore.namespace.data.chunks import coded_among
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.names import shared_key
from crushstore.namespace.model.objects import REGISTRY
from crushstore.namespace.model.records import Step
from crushstore.namespace.routing.links import resolve_file
from crushstore.namespace.routing.route import Route
from crushstore.placement.hashing import object_hash, pg_of

MAX_CHUNKS = 1000


async def locate(route: Route, key: bytes) -> list[Step]:
    client = route.client

    def step(role: Literal["registry", "shard", "chunk"], why: str, name: str) -> Step:
        hashed = object_hash(name)
        return Step(role, why, name, hashed, pg_of(hashed, client.map.pg_bits), client.members(name))

    call = GetFile(0, key)
    try:
        reader = Reader(route, key, await resolve_file(route, call, await route.call(call)))
    except MethodError as error:
        if error.code != Code.NO_SUCH_KEY:
            raise
        reader = None
    shard, shards = route.shard_of(key), route.table.names
    holds = "would hold its head" if reader is None else "holds its head"
    if reader and reader.data is not None and not reader.head.links:
        holds += " and its bytes"
    hashed = "the key's folder and name hash" if route.table.places.is_by_folder(key) else "the key hashes"
    place = f"{hashed} to {route.table.places.of_path(key):08x},"
    place += f" so shard {shards.index(shard) + 1} of {len(shards)} {holds}"
    steps = [step("registry", "lists the bucket's shards; clients cache it", REGISTRY), step("shard", place, shard)]
    if reader:
        if reader.head.links:
            shared = route.shard_of(shared_key(reader.head.file_id))
            steps.append(step("shard", "holds the head that the file's hard links share", shared))
        chunks = (block for block in reader.blocks() if block[2] not in shards)
        for offset, length, name in itertools.islice(chunks, MAX_CHUNKS):
            steps.append(step("chunk", f"holds bytes {offset} to {offset + length - 1}", name))
        coded = await coded_among(client, [each.object for each in steps if each.role == "chunk"])
        for number, each in enumerate(steps):
            if stub := coded.get(each.object):
                steps[number] = replace(each, scheme=f"{stub.data}+{len(stub.osds) - stub.data}", fragments=stub.osds)
    return steps
