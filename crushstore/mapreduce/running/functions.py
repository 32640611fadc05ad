"""Runs Python functions as steps. Between steps a pair is one line: the key, a tab, and the value as JSON."""

import json
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any

from crushstore.errors import CrushstoreError
from crushstore.mapreduce.job import JobError, Mapper, Reducer
from crushstore.mapreduce.running.attempt import current

PAIRS_IN_A_BLOCK = 2048
_JSON_KEY = "\0"  # Starts a key that is not plain text.

_to_json = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode


def count(group: str, name: str, amount: int = 1) -> None:
    """Add to one of the job's counters, from a mapper, a combiner or a reducer."""
    current.get().count(group, name, amount)


def input_file() -> str:
    """The URL of the file from which the mapper's line comes."""
    return current.get().input_file


def _shuffled_line(key: Any, value: Any) -> str:
    if not (isinstance(key, str) and key.isprintable()):
        key = _JSON_KEY + _to_json(key)
    return f"{key}\t{value if type(value) is int else _to_json(value)}\n"


def _field(value: Any, *, is_key: bool) -> str:
    is_plain = isinstance(value, str) and "\n" not in value and not (is_key and "\t" in value)
    return value if is_plain else _to_json(value)


def _output_line(key: Any, value: Any) -> str:
    first = _field(key, is_key=True)
    return f"{first}\n" if value is None else f"{first}\t{_field(value, is_key=False)}\n"


def _blocks(pairs: Iterable[tuple[Any, Any]], *, is_output: bool) -> Iterator[bytes]:
    line = _output_line if is_output else _shuffled_line
    # Each pair becomes text at once: the function may go on to change the value that it yielded.
    lines = (line(*pair) if type(pair) is tuple and len(pair) == 2 else _refuse(pair) for pair in pairs)
    while text := "".join(islice(lines, PAIRS_IN_A_BLOCK)):
        yield text.encode(errors="surrogateescape")


def _refuse(item: object) -> str:
    raise TypeError(f"expected a (key, value) tuple and got {item!r:.80}. Does the function return, and not yield?")


def _lines(blocks: Iterable[bytes]) -> Iterator[str]:
    return chain.from_iterable(block[:-1].decode(errors="surrogateescape").split("\n") for block in blocks)


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _groups(blocks: Iterable[bytes]) -> Iterator[tuple[Any, Iterator[Any]]]:
    for key, group in groupby((line.partition("\t") for line in _lines(blocks)), itemgetter(0)):
        values = (int(text) if text.isdigit() else json.loads(text) for _, _, text in group)
        yield _hashable(json.loads(key[1:])) if key.startswith(_JSON_KEY) else key, values


@contextmanager
def _blaming(role: str, place: str) -> Iterator[None]:
    try:
        yield
    except CrushstoreError:
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
        trace = "".join([*traceback.format_list(frames[-5:]), *traceback.format_exception_only(error)])
        raise JobError(f"the {role} failed on {place}:\n{trace.rstrip()}") from None


def run_mapper(mapper: Mapper, blocks: Iterable[bytes], url: str, *, is_output: bool) -> Iterator[bytes]:
    current.get().input_file = url
    with _blaming("mapper", url):
        yield from _blocks(chain.from_iterable(map(mapper, _lines(blocks))), is_output=is_output)


def run_reducer(reducer: Reducer | None, blocks: Iterable[bytes], role: str, place: str) -> Iterator[bytes]:
    step: Reducer = reducer or (lambda key, values: ((key, value) for value in values))
    with _blaming(role, place):
        pairs = chain.from_iterable(step(key, values) for key, values in _groups(blocks))
        yield from _blocks(pairs, is_output=role == "reducer")
