"""What HDFS promises of a folder and keys do not: it outlasts its last file, and has a time."""

import time
from contextlib import suppress

from crushstore.access.needs import to_write
from crushstore.errors import CrushstoreError, MethodError
from crushstore.namespace import tree
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.records import Change, Head
from gateway.webhdfs.call import Call

_CHANGED = "webhdfs:changed"  # On a folder's key: when a name in it last came or went, in nanoseconds.
_SAMPLED_KEYS = 16


async def _stamp(call: Call, folder: str) -> None:
    await call.bucket.update(f"{folder}/", Change(attributes={_CHANGED: b"%d" % time.time_ns()}))


async def note_change(call: Call, key: str) -> None:
    """The name `key` has come. That is done, so a parent that has no key to stamp, or a failure, changes nothing."""
    if parent := key.rpartition("/")[0]:
        with suppress(CrushstoreError):
            await _stamp(call, parent)


async def keep_parent(call: Call, key: str) -> None:
    """The name `key` is about to go. A bucket that is too full to keep its folder must still be able to shrink."""
    if parent := key.rpartition("/")[0]:
        try:
            await _stamp(call, parent)
        except MethodError as error:
            if error.code == Code.NO_SUCH_KEY and call.allows(to_write(f"{parent}/", replace=False)):
                with suppress(MethodError):
                    await tree.keep_folder(call.bucket, parent, call.new_details())


def _time_of(key: str, head: Head) -> int:
    posix = head.details.posix if key.endswith("/") else None
    return max(head.modified_ns, posix.mtime_ns if posix else 0, int(head.details.attributes.get(_CHANGED, 0)))


async def modified_ns(call: Call, folder: str) -> int:
    """The latest time of its first keys. Its own comes first, and the others stand in for what S3 has written."""
    page = await call.bucket.list(tree.prefix_of(folder), limit=_SAMPLED_KEYS)
    return max((_time_of(*file) for file in page.files), default=call.bucket.info.created_ns)
