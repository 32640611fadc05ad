"""Renames that need no move of keys between shards."""

from crushstore.namespace.calls.folders import MeasureFolder, RenameFile
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.paths import BENEATH, PAST
from crushstore.namespace.model.records import Head
from crushstore.namespace.model.renaming import is_file_renamed
from osd.methods.shard.kinds import HEAD
from osd.methods.shard.slot import Slot, enter
from osd.methods.shard.state import Shard, covers, narrow_read, shard_method


@shard_method
def rename_file(shard: Shard, call: RenameFile) -> tuple[bool, Head | None]:
    source = enter(shard, call)
    shard.admit(call.generation, lambda fence: covers(fence, call.target))
    target, head = Slot(shard, call.target, call), source.current()
    if head is None:
        raise refusal(Code.NO_SUCH_KEY, f"{source} does not exist")
    if source.versioning != "off" or call.checked not in (None, head):
        return False, None
    old = target.current()
    if not is_file_renamed(str(target), head, old, target.twin() is not None, call.may_replace):
        return True, None
    target.require_hinted()
    moved = target.adopt(source.whole(source.require(None)[0]))
    if moved.details.posix:
        moved.details.posix.ctime_ns = shard.stored.time_ns
    source.delete_current(head, moved=True)
    target.install(old, moved)
    return True, old


@narrow_read
@shard_method
def measure_folder(shard: Shard, call: MeasureFolder) -> tuple[int, bool]:
    shard.admit(call.generation)
    rows = shard.scan(HEAD + call.folder + BENEATH, HEAD + call.folder + PAST, call.limit)
    return len(rows), shard.state.long_keys
