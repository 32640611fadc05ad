"""What a mirror needs of the bucket that it writes to."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import NamedTuple, Protocol

from crushstore.errors import CrushstoreError

type Headers = dict[str, str]  # With names in lower case.
type ReadRange = Callable[[int, int], Awaitable[bytes]]


class Listed(NamedTuple):
    key: str
    size: int
    etag: str


class Stored(NamedTuple):
    key: str
    size: int
    etag: str
    headers: Headers


class RefusedError(CrushstoreError):
    """The store will not do this, however often it is asked."""

    def __init__(self, message: str, status: int, code: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code

    @property
    def is_about_the_file(self) -> bool:
        """Other files may still pass."""
        return self.status in (400, 409, 413, 501) and self.code not in _ABOUT_THE_CALLER


_ABOUT_THE_CALLER = ("AuthorizationHeaderMalformed", "ExpiredToken", "InvalidBucketName", "InvalidToken")


class Store(Protocol):
    """Any call may raise `UnavailableError`, after which it may or may not take effect."""

    name: str

    @property
    def unanswered(self) -> int:
        """Counts the changes that were sent and got no clear answer. Such a one may yet happen."""

    async def find(self) -> int | None:
        """The bucket's id if a crushstore has it, 0 if another store does, and None if it does not exist."""

    async def create(self) -> None: ...

    async def is_empty(self) -> bool: ...

    async def tags(self) -> dict[str, str]:
        """The bucket's own."""

    async def set_tags(self, tags: dict[str, str]) -> None: ...

    async def head(self, key: str) -> Stored | None: ...

    async def get(self, key: str) -> tuple[Stored, bytes] | None:
        """With the first of its bytes: all of them, unless it is large."""

    def rest(self, stored: Stored, start: int) -> AsyncGenerator[bytes]:
        """Fails if the object has been replaced."""

    async def put(self, key: str, headers: Headers, size: int, read: ReadRange) -> None: ...

    async def copy(self, original: Stored, key: str, headers: Headers) -> bool:
        """Copy within the store. False if it cannot, as when the original has changed."""

    async def delete(self, key: str) -> None: ...

    def walk(self, prefix: str = "", after: str = "") -> AsyncIterator[Listed]:
        """In the order of the keys' UTF-8 bytes."""

    async def abort_uploads(self) -> None: ...


async def put_bytes(store: Store, key: str, data: bytes, headers: Headers | None = None) -> None:
    async def read(start: int, end: int) -> bytes:
        return data[start:end]

    await store.put(key, headers or {}, len(data), read)


async def get_bytes(store: Store, key: str) -> bytes | None:
    if (found := await store.get(key)) is None:
        return None
    stored, start = found
    return b"".join([start, *[piece async for piece in store.rest(stored, len(start))]])
