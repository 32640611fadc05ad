"""Runs comparisons and prints them as Markdown tables. Example: python -m benchmarks s3 --rounds 5

A topic is a module here with a function `compare(run)` that yields rows from `run.take_turns`.
"""

import argparse
import importlib
import os
import platform
import sys
import tempfile
from pathlib import Path

import msgspec

from benchmarks.harness import TABLE_HEAD, BenchmarkError, Run


def topics() -> list[str]:
    modules = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    return [module.stem for module in modules if "\ndef compare(" in module.read_text()]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"any of {', '.join(topics())}; default: all")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each store gets at each case")
    parser.add_argument("--seconds", type=int, default=5, help="length of a timed turn")
    parser.add_argument("--only", default="", help="run only the cases whose titles match this regular expression")
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("--port", type=int, default=16000, help="the first of 200 ports to use")
    parser.add_argument("--scratch", type=Path, help="a folder on the drive to measure; default: the temporary folder")
    parser.add_argument("--json", type=Path, help="also write every sample to this file")
    options = parser.parse_args()
    if unknown := set(options.topics) - set(topics()):
        parser.error(f"there is no topic {unknown.pop()!r}")
    if min(options.rounds, options.seconds) < 1:
        parser.error("--rounds and --seconds must be at least 1")
    print(f"{len(os.sched_getaffinity(0))} {platform.machine()} cores, Python {platform.python_version()}.", end=" ")
    print(f"Medians of {options.rounds} turns, with the lowest and highest.")
    rows = []
    for topic in options.topics or topics():
        print(f"\n## {topic}\n\n{TABLE_HEAD}", flush=True)
        with tempfile.TemporaryDirectory(prefix="bench-", dir=options.scratch) as scratch:
            run = Run(Path(scratch), options.port, options.rounds, options.seconds, options.only, options.alone)
            for row in importlib.import_module(f"benchmarks.{topic}").compare(run):
                if row is not None:
                    print(row.markdown(), flush=True)
                    rows.append(row)
    if options.json:
        options.json.write_bytes(msgspec.json.format(msgspec.json.encode(rows)))


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
