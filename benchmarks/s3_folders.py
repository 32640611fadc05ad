"""Small S3 requests as keys are spread over folders. The peer in each row has them all in one."""

from collections.abc import Iterator
from functools import partial

from benchmarks.harness import OURS, Row, Run
from benchmarks.s3 import KIB, s3load

SPREADS = {"in 100 folders": 100, "one in each folder": 1 << 30}


def compare(run: Run) -> Iterator[Row | None]:
    with run.crushstore() as store:

        def rate(operation: str, folders: int) -> float:
            shape = (16, 4) if operation == "list" else (4 * KIB, 64)
            return s3load(store, operation, *shape, run.seconds, folders=folders)["ops_per_s"]

        for spread, folders in SPREADS.items():
            for operation in "put", "get", "delete", "list":
                contenders = {OURS: partial(rate, operation, folders), "one folder": partial(rate, operation, 0)}
                yield run.take_turns(f"{operation.upper()}, {spread}", "requests/s", contenders)
