"""A histogram of one field of JSON lines: histogram.py INPUT OUTPUT FIELD"""

import json
import sys

import fsspec

from crushstore import mapreduce

source, output, field = sys.argv[1:]


def mapper(line):
    try:
        yield json.dumps(json.loads(line)[field]), 1
    except (ValueError, KeyError, TypeError):
        mapreduce.count("histogram", "lines without the field")


def add(value, counts):
    yield value, sum(counts)


result = mapreduce.run(source, output, mapper, add, combiner=add)
with fsspec.open(result.parts[0], "rt") as part:
    print(part.read(), end="")
for name, count in result.counters.get("histogram", {}).items():
    print(f"{name}: {count}", file=sys.stderr)
