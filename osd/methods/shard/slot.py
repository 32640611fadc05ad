"""One key's versions in a shard, the one function that changes them, and what is freed when one goes."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from crushstore.errors import BAD_CALL, MethodError
from crushstore.namespace.calls.files import KeyCall
from crushstore.namespace.calls.folders import Ticket
from crushstore.namespace.model.actors import Action, Actor, Cause
from crushstore.namespace.model.codes import Code, Signal, refusal
from crushstore.namespace.model.file.content import Runs, decode_runs
from crushstore.namespace.model.garbage import Entry, unreferenced
from crushstore.namespace.model.names import ROOT_ID, twin_of, version_id, version_position, version_sequence
from crushstore.namespace.model.paths import BENEATH, PAST, folder_of
from crushstore.namespace.model.records import NULL_VERSION, Details, Found, Head, Retention, Run
from crushstore.namespace.model.renaming import LONG_KEY_BYTES
from crushstore.placement.features import Feature
from osd.methods.shard import garbage
from osd.methods.shard.feed.entries import note_change
from osd.methods.shard.kinds import HEAD, HINT, NULL, VERSION, decode_head
from osd.methods.shard.state import Shard, bodies_of, body_record, covers, encode
from osd.methods.shard.undo import snapshots, trash

_DAY_NS = 86400 * 10**9
_SLASH = ord("/")


class Caused(NamedTuple):
    """A cause that is no call or move."""

    action: Action
    actor: Actor | None = None


class Slot:
    __slots__ = ("cause", "key", "path", "shard", "suffix", "uses_trash", "versioning")

    def __init__(self, shard: Shard, path: bytes, cause: Cause | None = None) -> None:
        self.shard = shard
        self.cause = cause  # Only a slot that has one may be changed.
        self.uses_trash = True
        self.path = path  # As users see it.
        key = self.key = shard.paths.stored(path) if shard.places.renamed else path
        self.suffix = shard.place_of(key).to_bytes(4)
        # A hard-linked file's shared head has no versions of its own.
        self.versioning = shard.settings.versioning if key[0] else "off"

    def __str__(self) -> str:
        return f"{self.shard.state.info.name}/{self.path.decode()}"

    def current(self) -> Head | None:
        value = self.shard.stored.get(HEAD + self.key)
        return decode_head(value) if value else None

    def twin(self) -> Head | None:
        """The head `a/` for `a`, or `a` for `a/`."""
        path = twin_of(self.path)
        if path is None:
            return None
        self.shard.admit(self.shard.stamp, lambda fence: covers(fence, path))
        value = self.shard.stored.get(self.shard.as_stored(HEAD + path))
        return decode_head(value) if value else None

    def require_hinted(self) -> None:
        """Refuse the key unless every folder above it can be found. Ask before changing anything, which costs less."""
        shard, folder = self.shard, folder_of(self.path)
        if not folder or folder in shard.hints.open or not shard.places.is_by_folder(self.key):
            return
        if any(covers(fence, self.path) for fence in shard.fences):
            return  # Only its move gets here, which has seen to the hints.
        # A key under the folder shows that it is hinted, unless that key is still to be converted.
        rows = shard.scan(HEAD + folder + BENEATH, HEAD + folder + PAST, 1) if shard.state.info.has_hints else []
        if not (rows and shard.holds(rows[0][0])):
            ticket = Ticket(shard.stored.name, folder, shard.hints.tickets.mark(shard.stored, folder))
            raise refusal(Signal.UNHINTED, detail=encode(ticket))
        shard.hints.open.mark(shard.stored, folder)

    def keep_hint(self) -> None:
        """See that this folder has a head or a hint."""
        self.shard.hints.doubts.pop(self.path, None)
        if all(self.shard.stored.size(kind + self.key) is None for kind in (HEAD, HINT)):
            self.shard.put(HINT + self.key, b"")

    def _record(self, sequence: int) -> bytes:
        return VERSION + version_position(self.key, sequence)

    def older(self, than: int | None = None) -> Head | None:
        """The newest version or marker, besides the current head, that is older than the sequence `than`."""
        start = VERSION + self.key + b"\0" if than is None else self._record(than) + b"\0"
        rows = self.shard.stored.scan(start, VERSION + self.key + b"\1", 1)
        return decode_head(rows[0][1]) if rows else None

    def newer(self, than: int, limit: int = 1) -> list[Head]:
        """The versions and markers that came after the sequence `than`, oldest first."""
        rows = self.shard.stored.scan(VERSION + self.key + b"\0", self._record(than), limit, reverse=True)
        heads = [decode_head(value) for _, value in rows]
        if len(heads) < limit and (current := self.current()) and current.sequence > than:
            heads.append(current)
        return heads

    def find(self, version: str) -> tuple[Head | None, bool]:
        """Return a version or marker by its id, and whether it is the current head."""
        current = self.current()
        if current and current.version == version:
            return current, True
        if version != NULL_VERSION:
            sequence = version_sequence(version)
        elif value := self.shard.stored.get(NULL + self.key):
            sequence = int.from_bytes(value)
        else:
            return None, False
        value = self.shard.stored.get(self._record(sequence))
        head = decode_head(value) if value else None
        return head if head and head.version == version else None, False

    def require(self, version: str | None, *, markers: bool = False) -> tuple[Head, bool]:
        if version is None:
            if head := self.current():
                return head, True
            marker = self.older() if self.versioning != "off" else None
            raise refusal(Code.NO_SUCH_KEY, f"{self} does not exist", marker.version.encode() if marker else b"")
        head, current = self.find(version)
        if head is None:
            raise refusal(Code.NO_SUCH_VERSION, f"{self} has no version {version}")
        if head.delete_marker and not markers:
            raise refusal(Code.IS_DELETE_MARKER, f"version {version} of {self} is a delete marker", version.encode())
        return head, current

    def body(self, number: int) -> bytes:
        return self.shard.body(self.suffix, number, self.path)

    def store(self, value: bytes | memoryview) -> int:
        return self.shard.store(self.suffix, value)

    def whole(self, head: Head) -> Found:
        return self.shard.whole(self.suffix, head, self.path)

    def newborn(self, run: Run) -> Run:
        """A run that no snapshot sees."""
        return run if run.born == self.shard.snapshots_taken else replace(run, born=self.shard.snapshots_taken)

    def give_runs(self, head: Head, runs: Iterable[Run], page_runs: int) -> None:
        """Give a new head runs that are new too."""
        head.runs = tuple(map(self.newborn, runs))
        Runs(head, self.body).save(head, page_runs, self.store)

    def adopt(self, file: Found) -> Head:
        """The head of a file that comes from another key, with its bodies stored under this one."""
        head = file.head
        head.body = self.store(file.body) if file.body else 0
        head.pages = tuple(replace(page, body=self.store(file.pages[page.body])) for page in head.pages)
        head.sequence = 0
        return head

    def replaced_bytes(self, old: Head | None) -> int:
        """How much a new version frees."""
        replaces = old and self.versioning != "enabled" and old.version == NULL_VERSION
        return old.size - old.shared_bytes if old and replaces else 0

    def shared_bytes(self, head: Head, older: Head | None, runs: Runs | None = None) -> int:
        """How much of `head`, or of `head` with other `runs`, the version before it has too."""
        if self.versioning == "off" or not older or older.file_id != head.file_id:
            return 0
        if Feature.EDITS not in self.shard.stored.features:
            return 0
        end = min(head.size, older.size)
        own = (Runs(head, self.body) if runs is None else runs).unshared_bytes(Runs(older, self.body), end)
        return max(0, end - own - (head.body != older.body) * min(end, head.body_bytes))

    def _share_anew(self, head: Head, older: Head | None) -> None:
        """The version before `head` has gone, and `older` now comes before it."""
        current = self.current()
        self.shard.count(head, -1)
        head.shared_bytes = self.shared_bytes(head, older)
        self.shard.count(head, 1)
        is_current = current and current.sequence == head.sequence
        self.shard.put(HEAD + self.key if is_current else self._record(head.sequence), encode(head))

    def change(self, old: Head | None, new: Head | None, *, current: bool = True, moved: bool = False) -> None:
        """Every change to a head comes through here, and `cause` says what it is and whose.

        `old` is the current head or, unless `current`, an older version. Without `new` it goes for good. A `new` of the
        same sequence takes its place as the same version. Any other, a head or a delete marker, becomes the latest.
        `moved` means that the chunks and the link of `old` now belong to a head under another key.
        """
        if self.cause is None:
            raise MethodError(BAD_CALL, f"{self} was opened only to be read")
        if self.shard.latest_snapshot and (old or new) and self.cause.action != "lock":
            snapshots.before_change(self.shard, self.key, self.suffix, old if current else None)
        if new is None:
            if old:
                self._take_out(old, current, moved)
        elif old and old.sequence == new.sequence:
            self._revise(old, new, current)
        else:
            self._add(old, new)
        if self.shard.by_folder and current:
            self._mind_folders(old, new)
        if self.shard.feeds:
            note_change(self.shard, self.suffix, self.path, self.key, self.cause, old, new)

    def _mind_folders(self, old: Head | None, new: Head | None) -> None:
        shard, is_live = self.shard, new is not None and not new.delete_marker
        if is_live and old is None:
            self.require_hinted()
            if len(self.key) > LONG_KEY_BYTES and not shard.state.long_keys:
                shard.save_state(replace(shard.state, long_keys=True))
        elif old and not is_live:
            shard.suspect(folder_of(self.path))
            if self.key[-1] == _SLASH and shard.places.is_by_folder(self.key):
                self.keep_hint()
                shard.suspect(self.path)

    def install(self, old: Head | None, new: Head) -> None:
        """Make `new` the latest version in place of the current head `old`."""
        new.sequence = new.sequence or self.shard.next_sequence()
        self.change(old, new)

    def rewrite(self, head: Head, current: bool = True) -> None:
        """Save a version that was read, and changed in memory."""
        self.change(self.current() if current else self.find(head.version)[0], head, current=current)

    def supersede(self, old: Head, new: Head) -> None:
        """Replace the current head by one with the same bytes, as the same version."""
        self.change(old, new)

    def remove(self, head: Head, current: bool) -> None:
        """Delete one version or marker for good."""
        self.change(head, None, current=current)

    def delete_current(self, old: Head | None, *, moved: bool = False) -> Head | None:
        """Delete the key, and return the marker that this made, if any."""
        if self.versioning == "off":
            self.change(old, None, moved=moved)
            return None
        now_ns, actor = self.shard.stored.time_ns, self.cause and self.cause.actor
        details = Details((actor and actor.user) or self.shard.state.info.owner)
        marker = Head(now_ns, 0, "", details, now_ns, delete_marker=True)
        self.install(old, marker)
        return marker

    def _save(self, head: Head, current: bool) -> None:
        if current and self.shard.snapshots_taken and self.cause and self.cause.action != "lock":
            head.born = self.shard.snapshots_taken
        self.shard.put(HEAD + self.key if current else self._record(head.sequence), encode(head))

    def _archive(self, head: Head) -> None:
        head.locks = ()
        self._save(head, False)
        self.shard.wake_chore()
        if head.version == NULL_VERSION:
            self.shard.put(NULL + self.key, head.sequence.to_bytes(8))

    def _unarchive(self, head: Head) -> None:
        self.shard.delete(self._record(head.sequence))
        self.shard.wake_chore()
        if head.version == NULL_VERSION:
            self.shard.delete(NULL + self.key)

    def _add(self, old: Head | None, new: Head) -> None:
        shard = self.shard
        new.shared_bytes = self.shared_bytes(new, old)
        shard.count(new, 1)
        if self.versioning == "off":
            self._save(new, True)
            if old:
                shard.count(old, -1)
                self.release(old, [new], discarded=True)
            return
        dropped = None
        if self.versioning == "enabled":
            new.version = version_id(new.sequence, new.file_id)
        else:
            new.version = NULL_VERSION
            dropped, was_current = self.find(NULL_VERSION)
            if was_current:
                old = None
            elif dropped:
                self._unarchive(dropped)
        if old:
            self._archive(old)
        if new.delete_marker:
            shard.delete(HEAD + self.key)
            self._archive(new)
        else:
            if (default := shard.settings.default_retention) and not new.details.retention:
                new.details.retention = Retention(default.mode, shard.stored.time_ns + default.days * _DAY_NS)
            self._save(new, True)
        if dropped:
            self._dropped(dropped)

    def _revise(self, old: Head, new: Head, current: bool) -> None:
        if new.shared_bytes and new.revision != old.revision:
            new.shared_bytes = self.shared_bytes(new, self.older(new.sequence))
        self._save(new, current)
        if new.revision != old.revision:
            self.shard.count(old, -1)
            self.shard.count(new, 1)
            older = self.older() if self.versioning != "off" else None
            self.release(old, [new, older] if older else [new])

    def _take_out(self, head: Head, current: bool, moved: bool) -> None:
        if current:
            self.shard.delete(HEAD + self.key)
        else:
            self._unarchive(head)
        if moved:
            self.shard.count(head, -1)
            self.shard.delete_bodies(self.suffix, head)
            return
        self._dropped(head)
        if self.versioning != "off" and not self.current() and (latest := self.older()) and not latest.delete_marker:
            self.require_hinted()
            self._unarchive(latest)
            self._save(latest, True)

    def _dropped(self, head: Head) -> None:
        self.shard.count(head, -1)
        kept = []
        if self.versioning != "off" and not head.delete_marker:
            # Each flush starts from the latest version, so whatever a version shares, it shares with a neighbour.
            older = self.older(head.sequence)
            kept = self.newer(head.sequence) + ([older] if older else [])
            if kept and kept[0] is not older and kept[0].shared_bytes:
                self._share_anew(kept[0], older)
        self.release(head, kept, discarded=True)

    def release(self, head: Head, kept: list[Head], *, discarded: bool = False) -> None:
        """Free what `head` refers to and no head in `kept` does. If it is `discarded`, the trash may take it first."""
        shard, cause = self.shard, self.cause
        if head.link:
            garbage.queue_link(shard, self.suffix, head.file_id, head.link)
        kept = [other for other in kept if other.file_id == head.file_id]
        shared = {number for other in kept for number in bodies_of(other)} if kept else ()
        runs = list(head.runs)
        for page in head.pages:
            # A page that scrub discarded as lost must not keep its file from being deleted.
            if page.body not in shared and (value := shard.stored.get(body_record(page.body, self.suffix))):
                runs += decode_runs(value)
        if discarded and cause and self._goes_to_trash(head, cause):
            trashed = shard.with_own_bodies(self.suffix, head, shared) if shared else head
            trash.add(shard, self.suffix, self.path, cause, trashed, self._garbage(runs, kept, head))
        else:
            self.release_runs(runs, kept, head)
            shard.delete_bodies(self.suffix, head, shared)

    def _goes_to_trash(self, head: Head, cause: Cause) -> bool:
        if head.delete_marker or head.file_id == ROOT_ID or (cause.action == "truncate" and not head.size):
            return False
        return self.uses_trash and cause.action in trash.DISCARDING and trash.is_on(self.shard)

    def _garbage(self, runs: list[Run], kept: list[Head], last_seen_in: Head) -> list[Entry]:
        if not runs:
            return []
        # With versions, a reader of a later revision that is already deleted may still need these chunks.
        revision = last_seen_in.revision if kept and self.versioning == "off" else garbage.ANY_REVISION
        chunks = unreferenced(runs, self._runs_near(runs, kept))
        return garbage.entries_for(self.shard, chunks, last_seen_in.file_id, revision)

    def release_runs(self, runs: list[Run], kept: list[Head], last_seen_in: Head) -> None:
        shard, entries = self.shard, self._garbage(runs, kept, last_seen_in)
        if entries and self.cause and self.versioning != "off" and shard.usage.trash_records:
            # A version in the trash may share these chunks.
            trash.add(shard, self.suffix, self.path, self.cause, None, entries)
            return
        for entry in entries:
            garbage.queue(shard, self.suffix, entry, shard.latest_snapshot)

    def _runs_near(self, runs: list[Run], heads: list[Head]) -> list[Run]:
        """A chunk's bytes lie within one chunk's length of the file, so only nearby runs can share it."""
        spans: list[list[int]] = []
        for start, end in sorted((run.offset - run.chunk_bytes, run.end + run.chunk_bytes) for run in runs if heads):
            if spans and start <= spans[-1][1]:
                spans[-1][1] = max(spans[-1][1], end)
            else:
                spans.append([start, end])
        others = [Runs(head, self.body) for head in heads]
        return [run for other in others for start, end in spans for run in other.touching(start, end)]


def enter[Result](shard: Shard, call: KeyCall[Result]) -> Slot:
    if shard.fences or call.generation != shard.stamp:
        shard.admit(call.generation, lambda fence: covers(fence, call.key))
    slot, load = Slot(shard, call.key, call), shard.load
    load.calls_to_sample -= 1
    is_sampled = load.calls_to_sample <= 0 and shard.by_folder and not shard.changed
    if is_sampled and load.note(int.from_bytes(slot.suffix), shard.stored.serving_seconds, shard.usage.files):
        raise refusal(Signal.BUSY, detail=shard.stored.name.encode())
    return slot
