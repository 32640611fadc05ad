"""Hadoop's patterns for input paths, and `**` for any number of folders."""

import re
from typing import NamedTuple

from crushstore.mapreduce.job import JobError

MAX_ALTERNATIVES = 10_000

_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+(?:\\.|[^\\\]])*+\]|(?<![^/])\*\*(?:/|\Z)|\*+|.", re.DOTALL)


class Glob(NamedTuple):
    stem: str  # What every match begins with.
    regex: re.Pattern[str] | None  # Of a match or anything beneath one. None if the stem is all there is.
    parts: list[str]


def _malformed(pattern: str, why: str) -> JobError:
    return JobError(f"the pattern {pattern} is malformed: {why}. To mean the character itself, put \\ before it.")


def _expand(pattern: str) -> list[str]:
    """One pattern without braces for each choice in them."""
    finished: list[str] = []
    current = [""]
    outer: list[tuple[list[str], list[str]]] = []
    for token in _TOKEN.findall(pattern):
        if token == "{":
            outer.append((finished, current))
            finished, current = [], [""]
        elif token == "," and outer:
            finished, current = finished + current, [""]
        elif token == "}" and outer:
            choices, (finished, current) = finished + current, outer.pop()
            if len(choices) * len(current) > MAX_ALTERNATIVES:
                raise JobError(f"the pattern {pattern} has more than {MAX_ALTERNATIVES:,} alternatives")
            current = [before + choice for before in current for choice in choices]
        elif token in ("[", "\\"):
            raise _malformed(pattern, f"a {token} is not completed")
        else:
            current = [before + token for before in current]
    if outer:
        raise _malformed(pattern, "a { is not closed")
    return current


def _wildcard(token: str) -> str | None:
    if token[0] == "[":
        negated = token[1] in "!^"
        members = re.findall(r"\\.|.", token[1 + negated : -1], re.DOTALL)
        return f"(?!/)[{'^' * negated}{''.join(each if each == '-' else re.escape(each[-1]) for each in members)}]"
    if token[0] == "*":
        return "(?:.*/)?" if token == "**/" else "[^/]*"
    return "[^/]" if token == "?" else None


def parse(pattern: str) -> list[Glob]:
    globs = []
    for choice in _expand(pattern):
        tokens = [(token[-1], _wildcard(token)) for token in _TOKEN.findall(choice)]
        fixed = next((at for at, (_, wildcard) in enumerate(tokens) if wildcard), len(tokens))
        regex = "".join(wildcard or re.escape(letter) for letter, wildcard in tokens)
        regex += ".*" if choice.endswith("/") else "(?:/.*)?"
        try:
            compiled = re.compile(regex, re.DOTALL) if fixed < len(tokens) else None
        except re.PatternError as error:
            raise _malformed(pattern, error.msg) from None
        globs.append(Glob("".join(letter for letter, _ in tokens[:fixed]), compiled, choice.split("/")))
    return globs
