#!/usr/bin/env python3
"""Adds up each word's counts. Its output has the form of its input, so it serves as a combiner too."""

import sys
from itertools import groupby

for word, lines in groupby(sys.stdin.buffer, lambda line: line.partition(b"\t")[0]):
    sys.stdout.buffer.write(b"%b\t%d\n" % (word, sum(int(line.partition(b"\t")[2]) for line in lines)))
