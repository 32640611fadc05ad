"""Operations that describe files and folders."""

from typing import Any

import msgspec

from crushstore import tree
from crushstore.namespace.records import Head
from gateway.access import AccessDeniedError, owner_of
from gateway.http import Response
from gateway.webhdfs.call import Call, to_list, to_read
from gateway.webhdfs.replies import NOT_FOUND, RemoteError, as_json

# Hadoop takes this for the size of a split. A chunk would make its tasks too small.
BLOCK_BYTES = 128 << 20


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


def _status(call: Call, name: str, head: Head | None) -> FileStatus:
    info = call.bucket.info
    if head is None:
        return FileStatus(name, info.owner, modification_time=info.created_ns // 1_000_000)
    owner, copies = owner_of(info, head.details), call.namespace.client.map.settings.copies
    return FileStatus(name, owner, "FILE", "666", head.size, head.modified_ns // 1_000_000, BLOCK_BYTES, copies)


async def _look_up(call: Call) -> Head | None:
    """None means a folder. As in S3, only whoever may list learns that a name is missing."""
    head = await tree.head_or_none(call.bucket, call.key)
    if head is None:
        await call.require(to_list(call.key))
        if not await tree.is_folder(call.bucket, call.key):
            raise call.not_found()
    elif not call.allows(to_list(call.key.rpartition("/")[0])):
        await call.require(to_read(call.key, head))
    return head


async def get_file_status(call: Call) -> Response:
    if not call.bucket_name:
        return as_json({"FileStatus": FileStatus("", "")})
    return as_json({"FileStatus": _status(call, "", await _look_up(call))})


async def _statuses(call: Call) -> dict[str, list[FileStatus]]:
    if not call.bucket_name:
        if call.caller.user is None:
            raise AccessDeniedError("Access denied: an unsigned request may not list buckets.")
        buckets = await call.namespace.list_buckets(call.caller.user)
        return {"FileStatus": [FileStatus(info.name, info.owner) for info in buckets]}
    if head := await _look_up(call):
        return {"FileStatus": [_status(call, "", head)]}
    found: dict[str, FileStatus] = {}
    async for name, head in tree.children(call.bucket, call.key):
        # No Hadoop path can name these, nor a folder that has the name of a file.
        if name not in ("", ".", "..") and name not in found:
            found[name] = _status(call, name, head)
    return {"FileStatus": list(found.values())}


async def list_status(call: Call) -> Response:
    return as_json({"FileStatuses": await _statuses(call)})


async def list_status_batch(call: Call) -> Response:
    """The first batch is the whole folder."""
    after = call.parameters.get("startafter")
    statuses = [each for each in (await _statuses(call))["FileStatus"] if after is None or each.path_suffix > after]
    listing = {"partialListing": {"FileStatuses": {"FileStatus": statuses}}, "remainingEntries": 0}
    return as_json({"DirectoryListing": listing})


async def get_content_summary(call: Call) -> Response:
    folders, files, size = set(), 0, 0
    if head := await _look_up(call):
        files, size = 1, head.size
    else:
        await call.require(to_list(call.key, deep=True))
        folders.add(call.key)
        async for key, head in call.bucket.walk(tree.prefix_of(call.key)):
            files, size = files + (not key.endswith("/")), size + head.size
            while (key := key.rpartition("/")[0]) not in folders:
                folders.add(key)
    used = size * call.namespace.client.map.settings.copies
    counts = {"directoryCount": len(folders), "fileCount": files, "length": size, "spaceConsumed": used}
    return as_json({"ContentSummary": counts | {"quota": -1, "spaceQuota": -1}})


async def get_file_block_locations(call: Call) -> Response:
    start, length = call.number("offset") or 0, call.number("length")
    if await _look_up(call) is None:
        raise RemoteError(NOT_FOUND, f"Path is not a file: {call.path}")
    reader = await call.bucket.open(call.key, allow_encrypted=True)
    osds = call.namespace.client.map.osds
    locations: list[dict[str, Any]] = []
    last_hosts: set[str] = set()
    for block in reader.block_locations():
        # Neighbours on the same hosts make one block, so that a scheduler sees the whole stretch as local.
        if set(block.hosts) == last_hosts and locations[-1]["length"] + block.length <= BLOCK_BYTES:
            locations[-1]["length"] += block.length
            continue
        last_hosts = set(block.hosts)
        racks = {osds[osd].host: osds[osd].rack or "default-rack" for osd in block.osds}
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


async def get_home_directory(call: Call) -> Response:
    return as_json({"Path": "/"})
