"""Methods for files that a mount has open: flushes, locks and the names of hard-linked files."""

import hashlib

import msgspec

from crushstore.errors import BAD_CALL, MethodError
from crushstore.namespace.calls.editing import CheckRoom, DropLink, FlushFile, LockFile, ShrinkFile
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.file.blob_ids import first_revision
from crushstore.namespace.model.file.content import END, MAX_RUNS, Content, Runs
from crushstore.namespace.model.file.locks import blocking_lock, with_lock
from crushstore.namespace.model.file.metadata import still_true
from crushstore.namespace.model.records import CONTENT_ATTRIBUTES, NULL_VERSION, Details, Head
from osd.methods.shard import garbage, rules, sealing
from osd.methods.shard.slot import Caused, Slot, enter
from osd.methods.shard.state import Shard, encode, shard_method

_MAX_LOCKS = 4096


def _opened(slot: Slot, file_id: int) -> Head:
    head = slot.current()
    if head is None or head.file_id != file_id:
        raise rules.stale(slot)
    if head.link:
        raise rules.linked(head)
    return head


def _require_locks(slot: Slot, head: Head, session: int) -> None:
    if not any(lock.session == session for lock in head.locks):
        raise refusal(Code.STALE, f"the lock on {slot} has expired")


def _renew_details(slot: Slot, new: Head, call: FlushFile, content: Content) -> None:
    """The file's bytes have changed, so whatever described the old ones goes."""
    new.modified_ns = slot.shard.stored.time_ns
    details = new.details = msgspec.structs.replace(new.details, retention=None, legal_hold=None)
    details.attributes = {
        name: value for name, value in details.attributes.items() if not name.startswith(CONTENT_ATTRIBUTES)
    }
    if details.metadata and not call.creates:
        details.metadata = still_true(details.metadata)
    if details.posix and call.edits:
        details.posix = msgspec.structs.replace(details.posix, mtime_ns=new.modified_ns, ctime_ns=new.modified_ns)
    if call.change:
        new.details = rules.changed_details(slot, details, call.change)
    if len(content.body) == content.size and not len(content.runs) and not (details.seal and content.body):
        new.etag = hashlib.md5(content.body, usedforsecurity=False).hexdigest()
    else:
        # The suffix tells S3 tools that this is not the MD5 of the file.
        seed = encode((new.file_id, new.etag, new.modified_ns, new.revision))
        new.etag = hashlib.md5(seed, usedforsecurity=False).hexdigest() + "-1"


def _unborn(slot: Slot, file_id: int, details: Details) -> Head:
    if slot.current() or slot.twin():
        raise refusal(Code.EXISTS, f"{slot} already exists")
    slot.require_hinted()
    rules.check_lockable(slot, details)
    rules.check_size(slot, details)
    return Head(file_id, 0, "", details)


def _added_bytes(slot: Slot, old: Head, content: Content, same_body: bool, compacts: bool) -> int:
    """What a flush adds towards the quota."""
    freed = old.size - old.shared_bytes if compacts else slot.replaced_bytes(old)
    stays = slot.versioning == "enabled" or old.version != NULL_VERSION
    older = old if stays and not compacts else slot.older() if old.shared_bytes else None
    new = msgspec.structs.replace(old, size=content.size, body_bytes=len(content.body))
    new.body = old.body if same_body else -1
    return content.size - slot.shared_bytes(new, older, content.runs) - freed


@shard_method
def flush_file(shard: Shard, call: FlushFile) -> tuple[Head, str]:
    slot = enter(shard, call)
    old = _unborn(slot, call.file_id, call.creates) if call.creates else _opened(slot, call.file_id)
    if call.session:
        _require_locks(slot, old, call.session)
    if call.compacts is not None and call.compacts != old.etag:
        raise rules.stale(slot)
    if old.details.encrypted:
        raise refusal(Code.ENCRYPTED, f"{slot} is encrypted with a key that only an S3 client has")
    if old.links and shard.settings.versioning != "off":
        raise refusal(Code.NOT_SUPPORTED, "a hard-linked file cannot be changed once its bucket keeps versions")
    body = slot.body(old.body) if old.body else b""
    content = Content(old.size, body, Runs(old, slot.body))
    for edit in call.edits:
        edit.run = edit.run and slot.newborn(edit.run)
    if not call.creates and any(edit.offset == 0 and edit.end == END for edit in call.edits):
        slot.cause, slot.path = Caused("truncate", call.actor), call.name or slot.path
    sealing.require_sealed(slot, old.details, call.key_name is not None)
    if call.key_name is None:
        details = old.details
        content.apply(call.edits)
    else:
        details, content.body = sealing.flush_sealed(old, content, call, call.key_name)
    if len(content.runs) > MAX_RUNS:
        raise refusal(Code.TOO_FRAGMENTED, f"{slot} would be in more than {MAX_RUNS} pieces. Copy it to a new file")
    if shard.settings.quota_bytes is not None:
        shard.require_room(_added_bytes(slot, old, content, content.body == body, call.compacts is not None))
    staged = [edit.run for edit in call.edits if edit.run]
    if any(first_revision(run.blob, old.file_id) > old.revision + 1 for run in staged):
        # The file has gone back to a version from before it was opened.
        raise rules.stale(slot)
    garbage.consume(shard, slot.suffix, staged)
    new = msgspec.structs.replace(old, size=content.size, body_bytes=len(content.body), revision=old.revision + 1)
    new.details = details
    if content.body != body:
        new.body = slot.store(content.body) if content.body else 0
    content.runs.save(new, call.page_runs, slot.store)
    if call.compacts is None:
        _renew_details(slot, new, call, content)
        new.sequence = 0
        slot.install(None if call.creates else old, new)
    else:
        slot.supersede(old, new)
    slot.release_runs(staged, [new], old)
    return new, old.etag


@shard_method
def shrink_file(shard: Shard, call: ShrinkFile) -> tuple[Head, str]:
    if call.creates or any(edit.data or edit.run or edit.piece for edit in call.edits):
        raise MethodError(BAD_CALL, "only truncations and holes shrink a file")
    return flush_file(shard, call)


@shard_method
def check_room(shard: Shard, call: CheckRoom) -> int | None:
    # A fence on the key is no reason to keep a writer waiting.
    shard.admit(call.generation)
    shard.require_room(call.size)
    return None if shard.settings.quota_bytes is None else max(0, shard.ceiling - shard.usage.bytes - call.size)


@shard_method
def lock_file(shard: Shard, call: LockFile) -> Head:
    slot = enter(shard, call)
    head = _opened(slot, call.file_id)
    if call.holding:
        _require_locks(slot, head, call.lock.session)
    locks = [lock for lock in head.locks if lock.session not in call.expired]
    if not call.release and (blocker := blocking_lock(locks, call.lock)):
        raise refusal(Code.LOCKED, f"{slot} is locked", encode(blocker))
    head.locks = with_lock(locks, call.lock, release=call.release)
    if len(head.locks) > _MAX_LOCKS and not call.release:
        raise refusal(Code.NOT_SUPPORTED, f"{slot} would have more than {_MAX_LOCKS} locks")
    slot.rewrite(head)
    return head


@shard_method
def drop_link(shard: Shard, call: DropLink) -> None:
    slot = enter(shard, call)
    head = slot.current()
    if head is None or call.link not in head.links:
        return
    if head.links == (call.link,):
        slot.remove(head, True)  # Unchanged, since a snapshot may keep it.
        return
    head.links = tuple(link for link in head.links if link != call.link)
    if head.details.posix:
        head.details.posix.ctime_ns = shard.stored.time_ns
    slot.rewrite(head)
