"""Operations that describe files and folders."""

from collections.abc import AsyncGenerator
from os.path import commonprefix
from typing import Any

import msgspec

from crushstore.access import AccessDeniedError, owner_of
from crushstore.access.needs import to_list, to_read
from crushstore.access.sharing import buckets_of
from crushstore.namespace import tree
from crushstore.namespace.model.records import Head
from crushstore.tasks import gather_all
from gateway.http import Response
from gateway.http.messages import UNTIL_CLOSE, Piece
from gateway.webhdfs import folders
from gateway.webhdfs.call import Call
from gateway.webhdfs.replies import NOT_FOUND, RemoteError, as_json

# Hadoop takes this for the size of a split. A chunk would make its tasks too small.
BLOCK_BYTES = 128 << 20
CHECKSUM_BYTES = 512
BATCH_NAMES = 1000

_LIST_END = b"]}}"


class FileStatus(msgspec.Struct, rename="camel", gc=False):
    path_suffix: str
    owner: str
    type: str = "DIRECTORY"
    permission: str = "777"  # The bucket's rules decide, so the bits must not make a client refuse by itself.
    length: int = 0
    modification_time: int = 0
    block_size: int = 0
    replication: int = 0
    access_time: int = 0
    group: str = "crushstore"


Batch = tuple[list[FileStatus], bool]  # In the order of their names, and whether more follow.


def _file_status(call: Call, name: str, head: Head) -> FileStatus:
    owner, copies = owner_of(call.bucket.info, head.details), call.namespace.client.map.settings.copies
    return FileStatus(name, owner, "FILE", "666", head.size, head.modified_ns // 1_000_000, BLOCK_BYTES, copies)


async def _folder_status(call: Call, name: str) -> FileStatus:
    key = tree.prefix_of(call.key) + name if name else call.key
    time_ns = await folders.modified_ns(call, key)
    return FileStatus(name, call.bucket.info.owner, modification_time=time_ns // 1_000_000)


async def _look_up(call: Call) -> Head | None:
    """None means a folder. As in S3, only whoever may list learns that a name is missing."""
    entry = await tree.stat(call.bucket, call.key)
    if entry is None or entry.file is None:
        await call.require(to_list(call.key))
    elif not call.allows(to_list(call.key.rpartition("/")[0])):
        await call.require(to_read(call.key, entry.file))
    if entry is None:
        raise call.not_found()
    return entry.file


async def get_file_status(call: Call) -> Response:
    if not call.bucket_name:
        return as_json({"FileStatus": FileStatus("", "")})
    head = await _look_up(call)
    return as_json({"FileStatus": _file_status(call, "", head) if head else await _folder_status(call, "")})


async def _children(call: Call, after: str) -> dict[str, Head | None]:
    """The folder's next names, with none left out: more than a batch of them, unless they are the last."""
    prefix = tree.prefix_of(call.key)
    found: dict[str, Head | None] = {}

    def is_new(name: str) -> bool:
        # No Hadoop path can name the dots, nor a folder that has the name of a file.
        return name > after and name not in (".", "..") and name not in found

    position: str | None = prefix + after
    while position is not None and len(found) <= BATCH_NAMES:
        page = await call.bucket.list(prefix, delimiter="/", after=position, limit=BATCH_NAMES + 2)
        rows: list[tuple[str, Head | None]] = [*page.files, *((key, None) for key in page.prefixes)]
        for key, head in rows:
            if is_new(name := key[len(prefix) :].removesuffix("/")):
                found[name] = head
        position = page.next_after
    # The name "a" comes before "a.txt", but the key "a/" comes after it, and may be past the last page.
    last = (position or "")[len(prefix) :]
    for name in (last[:at] for at, letter in enumerate(last) if letter < "/"):
        if is_new(name) and await tree.is_folder(call.bucket, prefix + name):
            found[name] = None
    return found


async def _folder_batch(call: Call, after: str) -> Batch:
    found = await _children(call, after)
    names = sorted(found)[:BATCH_NAMES]
    inner = iter(await gather_all(_folder_status(call, name) for name in names if found[name] is None))
    return [_file_status(call, name, head) if (head := found[name]) else next(inner) for name in names], len(
        found
    ) > len(names)


async def _batch(call: Call, after: str) -> Batch:
    if not call.bucket_name:
        if call.caller.identity is None:
            raise AccessDeniedError("Access denied: an unsigned request may not list buckets.")
        buckets = await buckets_of(call.namespace, call.caller.identity)
        return [
            FileStatus(info.name, info.owner, modification_time=info.created_ns // 1_000_000)
            for info in buckets
            if info.name > after
        ], False
    if head := await _look_up(call):
        return [] if after else [_file_status(call, "", head)], False
    return await _folder_batch(call, after)


async def list_status(call: Call) -> Response:
    """A folder of more than one batch is sent as it is read."""
    statuses, more = await _batch(call, "")
    response = as_json({"FileStatuses": {"FileStatus": statuses}})
    if not more:
        return response
    opening = response.body[: -len(_LIST_END)]
    return Response(200, response.headers, opening, _rest_of_list(call, statuses[-1].path_suffix), UNTIL_CLOSE)


async def _rest_of_list(call: Call, after: str) -> AsyncGenerator[Piece]:
    more = True
    while more:
        statuses, more = await _folder_batch(call, after)
        if statuses:
            after = statuses[-1].path_suffix
            yield b"," + msgspec.json.encode(statuses)[1:-1]
    yield _LIST_END


async def list_status_batch(call: Call) -> Response:
    """`remainingEntries` says only whether there are more, which is all that Hadoop asks of it."""
    statuses, more = await _batch(call, call.parameters.get("startafter", ""))
    listing = {"partialListing": {"FileStatuses": {"FileStatus": statuses}}, "remainingEntries": int(more)}
    return as_json({"DirectoryListing": listing})


async def get_content_summary(call: Call) -> Response:
    folders, files, size = 0, 0, 0
    if head := await _look_up(call):
        files, size = 1, head.size
    else:
        await call.require(to_list(call.key, deep=True))
        folders, previous = 1, tree.prefix_of(call.key)
        async for key, head in call.bucket.walk(previous):
            files, size = files + (not key.endswith("/")), size + head.size
            # A folder's keys are neighbours, so a folder is new unless the key before was in it.
            folders += key.count("/", len(commonprefix([previous, key])))  # noqa: RUF071
            previous = key
    used = size * call.namespace.client.map.settings.copies
    counts = {"directoryCount": folders, "fileCount": files, "length": size, "spaceConsumed": used}
    return as_json({"ContentSummary": counts | {"quota": -1, "spaceQuota": -1}})


async def get_file_block_locations(call: Call) -> Response:
    start, length = call.number("offset") or 0, call.number("length")
    if await _look_up(call) is None:
        raise RemoteError(NOT_FOUND, f"Path is not a file: {call.path}")
    reader = await call.bucket.open(call.key, allow_encrypted=True)
    osds = call.namespace.client.map.osds
    locations: list[dict[str, Any]] = []
    last_hosts: set[str] = set()
    for block in await reader.locations(start, None if length is None else start + length):
        # Neighbours on the same hosts make one block, so that a scheduler sees the whole stretch as local.
        if set(block.hosts) == last_hosts and locations[-1]["length"] + block.length <= BLOCK_BYTES:
            locations[-1]["length"] += block.length
            continue
        last_hosts = set(block.hosts)
        racks = {osds[osd].host: osds[osd].rack or "default-rack" for osd in block.osds if osd in osds}
        location = {"offset": block.offset, "length": block.length, "corrupt": False, "cachedHosts": []}
        places = {
            "hosts": block.hosts,
            "names": [f"{host}:0" for host in block.hosts],
            "topologyPaths": [f"/{racks[host]}/{host}:0" for host in block.hosts],
            "storageTypes": ["DISK"] * len(block.hosts),
        }
        locations.append(location | places)
    end = reader.head.size if length is None else start + length
    wanted = [each for each in locations if each["offset"] < end and start < each["offset"] + each["length"]]
    return as_json({"BlockLocations": {"BlockLocation": wanted}})


async def get_server_defaults(call: Call) -> Response:
    """HDFS's own, but for the copies. `checksumType` 2 is CRC32C."""
    defaults = {
        "blockSize": BLOCK_BYTES,
        "bytesPerChecksum": CHECKSUM_BYTES,
        "checksumType": 2,
        "replication": call.namespace.client.map.settings.copies,
        "writePacketSize": 64 << 10,
        "fileBufferSize": 4096,
        "encryptDataTransfer": False,
        "trashInterval": 0,
        "keyProviderUri": "",
    }
    return as_json({"FsServerDefaults": defaults})


async def get_home_directory(call: Call) -> Response:
    return as_json({"Path": "/"})
