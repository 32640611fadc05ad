"""One change to an open file's bytes."""

from crushstore.namespace.model.records import Record, Run


class BodyPiece(Record):
    """Bytes of an encrypted file's inline body: the first `length` of `data`, or zeros if there is none."""

    offset: int
    length: int
    data: bytes = b""
    key: int = 0  # The number of the key that sealed it. 0 for bytes from when the file was clear.
    salt: bytes = b""

    @property
    def end(self) -> int:
        return self.offset + self.length


class Edit(Record):
    """Put `data` or `run` at `offset`. Or make a hole there. With none of them, make `offset` the file's size."""

    offset: int
    data: bytes = b""
    run: Run | None = None
    hole_bytes: int = 0  # The size stays.
    piece: BodyPiece | None = None  # In place of `data`, on its way to the shard of an encrypted file.

    @property
    def end(self) -> int:
        """Of the bytes that it replaces."""
        written = self.run or self.piece
        length = written.length if written else len(self.data) or self.hole_bytes
        return self.offset + length if length else 1 << 63
