"""The media type of a file."""

import functools
from typing import TYPE_CHECKING

from crushstore.namespace.model.records import Head

if TYPE_CHECKING:
    import mimetypes


@functools.cache
def _known_types() -> mimetypes.MimeTypes:
    import mimetypes

    # A table of its own has Python's types alone, so every host gives the same answer.
    known = mimetypes.MimeTypes()
    known.add_type("text/markdown", ".md")
    known.add_type("image/webp", ".webp")
    known.add_type("application/vnd.apache.parquet", ".parquet")
    return known


_COMPRESSED = {"gzip": "application/gzip", "bzip2": "application/x-bzip2", "xz": "application/x-xz"}


@functools.lru_cache(1024)
def _type_of_extension(extension: str) -> str:
    content_type, encoding = _known_types().guess_type(f"file.{extension}")
    return (_COMPRESSED.get(encoding) if encoding else content_type) or "application/octet-stream"


def content_type_of(key: str, head: Head) -> str:
    """The type that the writer gave, else a guess from the key, which so follows a rename."""
    if head.details.content_type:
        return head.details.content_type
    _, dot, extension = key[-12:].rpartition(".")
    return _type_of_extension(extension.lower()) if dot and extension.isalnum() else "application/octet-stream"
