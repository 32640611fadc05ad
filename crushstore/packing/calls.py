"""Calls to one OSD, for `Client.ask_osd`: on the fragments that it holds, and to its packer. Each is safe to repeat."""

import msgspec

from crushstore.wire.call import Call

NO_FRAGMENT = "NoFragment"


class PutFragment(Call[bool]):
    """Answered once it is synced, with whether clients keep that OSD busy."""

    chunk: str
    attempt: int
    checksum: int
    data: memoryview


class ReadFragment(Call[memoryview]):
    chunk: str
    attempt: int
    start: int
    end: int
    for_client: bool


class CheckFragments(Call[list[bool]]):
    """Whether each is there and, if `deep`, whether all of it still has its checksum."""

    fragments: list[tuple[str, int, int]]  # Each is a chunk, an attempt and a checksum.
    deep: bool


class DropFragment(Call[None]):
    chunk: str
    attempt: int


class SuspectChunk(Call[None]):
    """To a chunk's primary, from an OSD that could not read its fragment."""

    chunk: str


class PackProgress(msgspec.Struct, array_like=True):
    epoch: int
    left: int  # Chunks that the OSD can still pack or move.
    blocked: int  # Those that wait for an OSD or for room.
    busy: bool  # It is still counting, or compressing small files.


class PackNow(Call[PackProgress]):
    """Take all that was written before the first call with this `token` as cold."""

    token: int


class FreeSpace(Call[None]):
    """Answered once the filesystem has back what the OSD no longer needs."""


class GiveUpChunks(Call[int]):
    """In the PGs that the OSD leads, give up each chunk that cannot be read without `dead` OSDs that are still down."""

    dead: list[int]
