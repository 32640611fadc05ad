"""What one view sees of one segment, kept in the primary's memory so that a read or a write touches one record."""

from bisect import bisect_left, bisect_right
from collections import OrderedDict

from crushstore.block.records import View
from osd.methods.dispatch import StoredObject
from osd.methods.images.patches import Patch, patches_in_view, read_patch

# For the whole process. A patch takes about 400 bytes, and an index as much as a few patches.
CACHED_PATCHES = 250_000
_INDEX_WEIGHT = 4

# The part of a patch that nothing later covers: its start, its end and the patch.
Piece = tuple[int, int, Patch]


class Index:
    """Patches in layers above `shared` are private: no other view sees them, so one that is covered can go."""

    __slots__ = (
        "covered",
        "home",
        "marked",
        "next_sequence",
        "patches",
        "pieces",
        "private_bytes",
        "private_patches",
        "private_visible_bytes",
        "shared",
        "starts",
        "weight",
    )

    def __init__(self, shared: int, patches: list[Patch]) -> None:
        self.shared = shared
        self.patches: dict[bytes, Patch] = {}  # In the order of their keys.
        self.starts: list[int] = []
        self.pieces: list[Piece] = []
        self.covered: list[Patch] = []  # Private, and still to be deleted.
        self.private_patches = self.private_bytes = self.private_visible_bytes = 0
        self.next_sequence = 0
        self.marked = False  # The segment is known to wait for folding.
        self.weight = 0
        self.home: tuple[Notes, int, int] | None = None
        for patch in patches:
            self.add(patch)

    def within(self, start: int, end: int) -> list[Piece]:
        """The pieces that overlap these bytes. The first and the last may reach outside."""
        first = bisect_right(self.starts, start)
        if first and self.pieces[first - 1][1] > start:
            first -= 1
        return self.pieces[first : bisect_left(self.starts, end, first)]

    def add(self, patch: Patch) -> None:
        start, end = patch.start, patch.end
        under = self.within(start, end)
        pieces = [(start, end, patch)]
        for piece_start, piece_end, old in under:
            if piece_start < start:
                pieces.insert(0, (piece_start, start, old))
                piece_start = start
            if piece_end > end:
                pieces.append((end, piece_end, old))
                piece_end = end
            self._hide(old, piece_end - piece_start)
        first = bisect_left(self.starts, pieces[0][0])
        self.pieces[first : first + len(under)] = pieces
        self.starts[first : first + len(under)] = [piece[0] for piece in pieces]
        patch.visible = end - start
        self.patches[patch.key] = patch
        if patch.sequence >= self.next_sequence:
            self.next_sequence = patch.sequence + 1
        if patch.layer > self.shared:
            self.private_patches += 1
            self.private_bytes += patch.stored
            self.private_visible_bytes += patch.stored

    def _hide(self, patch: Patch, length: int) -> None:
        patch.visible -= length
        if patch.layer > self.shared:
            if patch.stored:
                self.private_visible_bytes -= length
            if not patch.visible:
                self.private_patches -= 1
                self.private_bytes -= patch.stored
                self.covered.append(self.patches.pop(patch.key))

    def withdraw(self, hole: Patch) -> None:
        """Take back the hole that was added last."""
        at = bisect_left(self.starts, hole.start)
        del self.starts[at], self.pieces[at], self.patches[hole.key]
        self.private_patches -= 1

    def read(self, stripe: StoredObject, start: int, end: int) -> bytes | bytearray:
        """Empty if there is no data."""
        pieces = self.within(start, end)
        if len(pieces) == 1 and (only := pieces[0])[0] <= start and end <= only[1] and only[2].stored:
            return read_patch(stripe, only[2], start, end)
        # Each patch is read once, from its first piece to its last, and later ones are laid over it.
        spans: dict[bytes, Piece] = {}
        for piece_start, piece_end, patch in pieces:
            first = spans[patch.key][0] if patch.key in spans else max(piece_start, start)
            spans[patch.key] = first, min(piece_end, end), patch
        if not any(patch.stored for _, _, patch in spans.values()):
            return b""
        data = bytearray(end - start)
        for _, (first, past, patch) in sorted(spans.items()):
            part = read_patch(stripe, patch, first, past) if patch.stored else bytes(past - first)
            data[first - start : past - start] = part
        return data


class Notes:
    """What the primary remembers of one stripe."""

    __slots__ = ("folded_at", "indexes", "used_at")

    def __init__(self, now: float) -> None:
        self.indexes: dict[int, dict[int, Index]] = {}  # By segment, then by the view's newest layer.
        self.used_at = self.folded_at = now

    def index(self, stripe: StoredObject, segment: int, view: View, shared: int) -> Index:
        views = self.indexes.get(segment)
        if views is not None and (index := views.get(view[-1])) is not None:
            if index.shared == shared:
                return index
            _cache.drop(index)
        index = Index(shared, patches_in_view(stripe, segment, view))
        index.home = self, segment, view[-1]
        self.indexes.setdefault(segment, {})[view[-1]] = index
        weigh(index)
        return index

    def forget(self, segment: int) -> None:
        for index in list(self.indexes.get(segment, {}).values()):
            _cache.drop(index)


def notes_of(stripe: StoredObject) -> Notes:
    memory = stripe.memory
    notes: Notes | None = memory.get(Notes)
    if notes is None:
        notes = memory[Notes] = Notes(stripe.serving_seconds)
    return notes


class _Cache:
    """Bounds the indexes of all stripes together. The oldest goes first: loading it again costs one scan."""

    def __init__(self) -> None:
        self._indexes: OrderedDict[Index, None] = OrderedDict()
        self._weight = 0

    def weigh(self, index: Index) -> None:
        if index.home is not None:
            weight = len(index.patches) + _INDEX_WEIGHT
            self._weight += weight - index.weight
            index.weight = weight
            self._indexes[index] = None
            while self._weight > CACHED_PATCHES:
                self.drop(next(iter(self._indexes)))

    def drop(self, index: Index) -> None:
        if index.home is not None:
            notes, segment, layer = index.home
            index.home = None
            del self._indexes[index], notes.indexes[segment][layer]
            if not notes.indexes[segment]:
                del notes.indexes[segment]
            self._weight -= index.weight


_cache = _Cache()
weigh = _cache.weigh
