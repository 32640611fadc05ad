"""What a batch of the feed asks of a mirror. Pure."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from crushstore.namespace.model.feed import Entry

_OF_NAMES = ("rename", "link", "delete", "expire")
_MOST_NAMES = 16


class Steps:
    """From names to names, in one direction. A step from a folder counts for all that is in it."""

    def __init__(self) -> None:
        self.files: dict[str, dict[str, None]] = {}
        self.folders: dict[str, dict[str, None]] = {}

    def __len__(self) -> int:
        return len(self.files) + len(self.folders)

    def add(self, start: str, end: str, *, whole: bool) -> None:
        ends = (self.folders if whole else self.files).setdefault(start, {})
        if len(ends) < _MOST_NAMES:
            ends[end] = None

    def after(self, key: str) -> Iterator[str]:
        yield from self.files.get(key, ())
        for end in (at + 1 for at, letter in enumerate(key if self.folders else "") if letter == "/"):
            yield from (folder + key[end:] for folder in self.folders.get(key[:end], ()))


def reached(key: str, *steps: Steps) -> list[str]:
    """The other names that a few steps lead to, nearest first."""
    names = [key]
    for name in names if any(steps) else ():
        names += dict.fromkeys(end for each in steps for end in each.after(name) if end not in names)
        if len(names) > _MOST_NAMES:
            break
    return names[1 : _MOST_NAMES + 1]


class Renames:
    def __init__(self) -> None:
        self.forward, self.backward = Steps(), Steps()

    def add(self, entry: Entry) -> None:
        if not entry.other:
            return
        old, new = (entry.key, entry.other) if entry.gone else (entry.other, entry.key)
        for start, end in [(old, new), (new, old)] if entry.action == "exchange" else [(old, new)]:
            self.forward.add(start, end, whole=entry.whole)
            self.backward.add(end, start, whole=entry.whole)


def in_waves(names: Iterable[str], successors: Callable[[str], Iterable[str]]) -> Iterator[list[str]]:
    """A name comes after those that took its file, so that they can copy it first. Names in a ring come together."""
    waiting = dict.fromkeys(names)
    sorter = TopologicalSorter({name: [each for each in successors(name) if each in waiting] for name in waiting})
    with suppress(CycleError):  # It still gives whatever does not wait for the ring.
        sorter.prepare()
    while wave := list(sorter.get_ready()):
        yield wave
        sorter.done(*wave)
        for name in wave:
            del waiting[name]
    if waiting:
        yield list(waiting)


class Changes:
    """Entries say only where to look. What is copied is what is there by then, so their order does not matter."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.keys: dict[str, None] = {}
        self.folders: dict[str, None] = {}  # Both names of each that moved whole.
        self.linked: dict[int, None] = {}  # Files that changed under all their names.
        self.lost_names: dict[tuple[int, str], None] = {}  # Of files that have hard links.
        self.renames = Renames()
        for entry in entries:
            self._add(entry)

    def _add(self, entry: Entry) -> None:
        self.renames.add(entry)
        if entry.whole:
            self.folders |= dict.fromkeys((entry.key, entry.other))
            return
        if entry.key or (entry.action in ("update", "restore") and not entry.linked):
            self.keys[entry.key] = None
        if entry.other:
            # The other half may come in a later batch, when the old name's bytes would be gone.
            self.keys[entry.other] = None
        if entry.linked and entry.action not in _OF_NAMES:
            self.linked[entry.file_id] = None
        elif entry.linked and entry.gone:
            self.lost_names[entry.file_id, entry.key] = None

    def is_in_moved_folder(self, key: str) -> bool:
        return key.startswith(tuple(self.folders))
