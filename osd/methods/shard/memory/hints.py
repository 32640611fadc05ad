"""What a shard's primary remembers about hints, in memory alone. To forget any of it is always safe."""

from osd.methods.dispatch import StoredObject

_MOST_FOLDERS = 20_000
_MOST_BYTES = 4 << 20


class Marks(dict[bytes, str]):
    """A name for each of some folders. None is given twice, in this term or another."""

    _count = _bytes = 0

    def mark(self, stored: StoredObject, folder: bytes) -> str:
        if folder not in self:
            self._count += 1
            self._bytes = (self._bytes if self else 0) + len(folder)
            if len(self) >= _MOST_FOLDERS or self._bytes > _MOST_BYTES:
                self.clear()
            self[folder] = f"{stored.time_ns}/{stored.serving_seconds}/{self._count}"
        return self[folder]


class Hints:
    def __init__(self) -> None:
        self.open = Marks()  # Folders that are known to be hinted, with all above them.
        self.tickets = Marks()  # Folders that a caller was asked to hint.
        self.doubts = Marks()  # Subfolders whose hints nobody has asked for since they were marked.
        self.suspects = Marks()  # Folders that have lost a key, and may be empty.

    def close(self, folder: bytes) -> None:
        self.open.pop(folder, None)
        self.tickets.pop(folder, None)

    def forget_paths(self) -> None:
        """Paths mean other folders now."""
        for marks in (self.open, self.tickets, self.doubts):
            marks.clear()
