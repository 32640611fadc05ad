"""A histogram of one field of JSON lines: histogram.py INPUT OUTPUT FIELD"""

import json
import sys

import fsspec

from crushstore import mapreduce

source, output, field = sys.argv[1:]


def mapper(line):
    if not line.strip():
        return
    try:
        record = json.loads(line)
    except ValueError as error:
        raise ValueError(f"the line {line[:80]!r} is not JSON: {error}") from None
    if isinstance(record, dict) and field in record:
        yield json.dumps(record[field]), 1
    else:
        mapreduce.count("histogram", "lines without the field")


def add(value, counts):
    yield value, sum(counts)


result = mapreduce.run(source, output, mapper, add, combiner=add)
with fsspec.open(result.parts[0], "rt") as part:
    print(part.read(), end="")
for name, count in result.counters.get("histogram", {}).items():
    print(f"{name}: {count}", file=sys.stderr)
