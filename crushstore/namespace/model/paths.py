"""The one-to-one map between the paths that users see and the keys that are stored.

A large folder is renamed by exchanging two prefixes in this map, and no key moves. A folder's own head is an entry of
its parent, so only what lies beneath the folder follows its prefix.
"""

import functools
from bisect import bisect_right
from collections.abc import Iterator

type Prefixes = tuple[tuple[bytes, bytes], ...]  # A folder as users see it and as it is stored, in order.

BENEATH = b"\1"  # A folder and this sort after all of the folder's own records, and before every key in it.
PAST = b"\xff"  # UTF-8 has no such byte, so a prefix and this sort after every key under the prefix.


def folder_of(key: bytes) -> bytes:
    """`a/` for both `a/b` and `a/b/`. The top folder is empty."""
    return key[: key.rfind(b"/", 0, -1) + 1]


def folders_above(key: bytes, top: bytes = b"") -> Iterator[bytes]:
    """From the key's own folder up to `top`, or else up to a folder of the bucket's top."""
    while len(key := folder_of(key)) >= max(1, len(top)):
        yield key


class _Renaming:
    """Replaces the longest prefix. It cuts all keys into spans, in each of which one pair applies."""

    def __init__(self, pairs: Prefixes) -> None:
        self.starts = [b""]
        self.pairs = [(b"", b"")]
        around = [(b"", b"")]
        for pair in (*sorted(pairs), (PAST, PAST)):
            while not pair[0].startswith(around[-1][0]):
                self.starts.append(around.pop()[0] + PAST)
                self.pairs.append(around[-1])
            around.append(pair)
            self.starts.append(pair[0] + BENEATH)
            self.pairs.append(pair)

    def __call__(self, key: bytes) -> bytes:
        old, new = self.pairs[bisect_right(self.starts, key) - 1]
        return new + key[len(old) :]


class Paths:
    """`stored` and `seen` take a key, which may be followed by a NUL and more."""

    def __init__(self, prefixes: Prefixes) -> None:
        self.prefixes = prefixes
        self.stored = _Renaming(prefixes)
        self.seen = _Renaming(tuple((stored, seen) for seen, stored in prefixes))

    def stored_folder(self, folder: bytes) -> bytes:
        """The stored prefix of the names in a folder."""
        return self.stored(folder + BENEATH)[:-1]

    def spans(self, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes, bytes, int]]:
        """Yield the stored ranges that make up a range of paths, in order.

        Each comes with the prefix that its paths begin with, and the length of the stored one that this replaces.
        """
        starts, pairs = self.stored.starts, self.stored.pairs
        for index in range(bisect_right(starts, start) - 1, len(starts) - 1):
            if starts[index] >= end:
                return
            seen, stored = pairs[index]
            low, high = max(start, starts[index]), min(end, starts[index + 1])
            yield stored + low[len(seen) :], stored + high[len(seen) :], seen, len(stored)

    def exchanged(self, one: bytes, other: bytes) -> Prefixes:
        """The table once two folders, neither inside the other, have changed places."""
        swap = _Renaming(((one, other), (other, one)))
        table = {swap(seen + BENEATH)[:-1]: stored for seen, stored in self.prefixes}
        table[one], table[other] = self.stored_folder(other), self.stored_folder(one)
        # A folder that is stored where its parent would put it needs no entry, so renaming back leaves none.
        by_parent = _Renaming(tuple(table.items()))
        return tuple(sorted(pair for pair in table.items() if by_parent(pair[0]) != pair[1]))


@functools.lru_cache(64)
def paths_of(prefixes: Prefixes) -> Paths:
    return Paths(prefixes)
