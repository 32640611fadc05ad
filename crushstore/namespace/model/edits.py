"""One change to an open file's bytes."""

from crushstore.namespace.model.records import Record, Run


class Edit(Record):
    """Put `data` or `run` at `offset`. With neither, make `offset` the file's size."""

    offset: int
    data: bytes = b""
    run: Run | None = None
