"""An open file's edits since its last flush, kept so that another gateway can be given them."""

from crushstore.namespace.model.file.content import END, Span, joined
from crushstore.remote.asks import PIECE_BYTES, FileEdit
from crushstore.remote.line import Line

_EDIT_BYTES = 256  # What an edit is taken to cost besides its data.


def _cost(edit: FileEdit) -> int:
    return _EDIT_BYTES + len(edit.data or b"")


class Journal:
    __slots__ = ("_edits", "_line", "_sent", "size_bytes", "unsent_bytes", "whole")

    def __init__(self, line: Line) -> None:
        self._line = line
        self._edits: list[FileEdit] = []
        self._sent = 0
        self.size_bytes = self.unsent_bytes = 0
        self.whole = True  # False while the gateway has edits that are no longer kept here.

    def __bool__(self) -> bool:
        return bool(self._edits) or not self.whole

    def add(self, edit: FileEdit) -> None:
        self._edits.append(edit)
        cost = _cost(edit)
        self.size_bytes += cost
        self.unsent_bytes += cost
        self._line.journal_room -= cost

    def take_batch(self) -> list[FileEdit]:
        """As many of the unsent edits as go into one ask."""
        first, taken = self._sent, 0
        while self._sent < len(self._edits):
            cost = _cost(self._edits[self._sent])
            if taken and taken + cost > PIECE_BYTES:
                break
            self._sent, taken = self._sent + 1, taken + cost
        self.unsent_bytes -= taken
        return self._edits[first : self._sent]

    def touched(self, data_ranges: list[Span]) -> list[Span]:
        """Where the edits can make a difference to a file whose data lies in those ranges."""
        written = [(edit.offset, edit.offset + len(edit.data)) for edit in self._edits if edit.data]
        cleared = min((edit.offset for edit in self._edits if edit.data is None), default=END)
        return joined(written + [(max(start, cleared), end) for start, end in data_ranges])

    def start_over(self) -> None:
        self._sent, self.unsent_bytes = 0, self.size_bytes

    def forget_sent(self, *, committed: bool) -> None:
        self._line.journal_room += self.size_bytes - self.unsent_bytes
        del self._edits[: self._sent]
        self._sent, self.size_bytes, self.whole = 0, self.unsent_bytes, committed

    def clear(self) -> None:
        self._sent, self.unsent_bytes = len(self._edits), 0
        self.forget_sent(committed=True)
