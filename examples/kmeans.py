"""k-means, with one job for each round: kmeans.py INPUT OUTPUT CENTRE CENTRE...

A point or a centre is numbers with commas between, such as 1,3. The input has a point on each line.
"""

import json
import math
import sys

import fsspec

from crushstore import mapreduce

MOST_ROUNDS = 20


def parse(text):
    return [float(number) for number in text.split(",")]


def add(centre, partials):
    """A partial is a count of points, then the sums of their coordinates."""
    total = next(partials)
    for partial in partials:
        total = [one + other for one, other in zip(total, partial, strict=True)]
    yield centre, total


def next_centres(source, output, centres):
    def nearest(line):
        if line.strip():
            point = parse(line)
            yield min(range(len(centres)), key=lambda number: math.dist(point, centres[number])), [1, *point]

    result = mapreduce.run(source, output, nearest, add, combiner=add)
    moved = list(centres)
    with fsspec.open(result.parts[0], "rt") as part:
        for line in part:
            number, (count, *sums) = map(json.loads, line.split("\t"))
            moved[number] = [total / count for total in sums]
    return moved


source, output, *first = sys.argv[1:]
centres = [parse(text) for text in first]
for number in range(1, MOST_ROUNDS + 1):
    centres, before = next_centres(source, f"{output}/round-{number}", centres), centres
    if max(map(math.dist, centres, before, strict=False)) < 1e-9:
        break
for centre in centres:
    print(",".join(f"{coordinate:g}" for coordinate in centre))
