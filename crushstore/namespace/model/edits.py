"""One change to an open file's bytes."""

from crushstore.namespace.model.records import Record, Run


class Edit(Record):
    """Put `data` or `run` at `offset`. Or make a hole there. With none of them, make `offset` the file's size."""

    offset: int
    data: bytes = b""
    run: Run | None = None
    hole_bytes: int = 0  # The size stays.

    @property
    def end(self) -> int:
        """Of the bytes that it replaces."""
        length = self.run.length if self.run else len(self.data) or self.hole_bytes
        return self.offset + length if length else 1 << 63
