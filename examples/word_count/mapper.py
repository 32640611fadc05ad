#!/usr/bin/env python3
"""Writes WORD<tab>1 for each word. It works on bytes, so any encoding gives the right counts."""

import sys

for line in sys.stdin.buffer:
    if words := line.split():
        sys.stdout.buffer.write(b"\t1\n".join(words) + b"\t1\n")
