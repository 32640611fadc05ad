"""The conditions of a policy statement, and the patterns and variables that they share with resources."""

import fnmatch
import ipaddress
import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from crushstore.errors import CrushstoreError
from crushstore.wire.dates import SECOND_NS, parse_iso_time

# What is known of a request, by condition key. Keys are in lower case, but for the name of a tag after the slash.
Facts = Mapping[str, str | list[str]]

HEADER_KEYS = (
    "x-amz-acl",
    "x-amz-content-sha256",
    "x-amz-copy-source",
    "x-amz-grant-full-control",
    "x-amz-grant-read",
    "x-amz-grant-read-acp",
    "x-amz-grant-write",
    "x-amz-grant-write-acp",
    "x-amz-metadata-directive",
    "x-amz-object-ownership",
    "x-amz-server-side-encryption",
    "x-amz-server-side-encryption-aws-kms-key-id",
    "x-amz-server-side-encryption-customer-algorithm",
    "x-amz-storage-class",
    "x-amz-website-redirect-location",
    "if-match",
    "if-none-match",
)
_KEYS = {
    *(f"s3:{name}" for name in HEADER_KEYS),
    *("s3:prefix", "s3:delimiter", "s3:max-keys", "s3:versionid", "s3:authtype", "s3:signatureversion"),
    *("s3:signatureage", "s3:existingobjecttag/", "s3:requestobjecttag/", "s3:requestobjecttagkeys"),
    *("s3:object-lock-mode", "s3:object-lock-legal-hold", "s3:object-lock-retain-until-date"),
    *("s3:object-lock-remaining-retention-days", "s3:objectcreationoperation"),
    *("aws:sourceip", "aws:securetransport", "aws:referer", "aws:useragent", "aws:currenttime", "aws:epochtime"),
    *("aws:username", "aws:userid", "aws:principalaccount", "aws:principalarn", "aws:principaltype"),
}
_VARIABLE = re.compile(r"\$\{([^${}]*)\}")
_SPECIAL = re.compile(r"[*?\[]")


class MalformedPolicyError(CrushstoreError):
    """The policy cannot be understood, so it cannot be enforced."""


def facts_of_requested_tags(tags: dict[str, str]) -> Facts:
    values = {f"s3:requestobjecttag/{name}": value for name, value in tags.items()}
    return {"s3:requestobjecttagkeys": list(tags), **values}


def _key(name: str) -> str:
    family, slash, tag = name.partition("/")
    return family.lower() + slash + tag


def _fill(text: str, facts: Facts, escape: bool) -> str | None:
    """Replace each `${key}`. None if the request lacks one, and then nothing matches."""
    parts = _VARIABLE.split(text)
    for index in range(1, len(parts), 2):
        name = parts[index]
        value = name if name in ("*", "?") else facts.get(_key(name))
        if not isinstance(value, str):
            return None
        parts[index] = _SPECIAL.sub(r"[\g<0>]", value) if escape else value
    return "".join(parts)


@lru_cache(1024)
def _compile(pattern: str) -> re.Pattern[str]:
    # fnmatch's expressions never backtrack over a star, so no pattern can stall the gateway.
    return re.compile(fnmatch.translate(pattern))


def like(value: str, pattern: str, facts: Facts) -> bool:
    """Match with `*`, `?` and variables, whose values are taken literally."""
    filled = _fill(pattern.replace("[", "[[]").replace("${$}", "[$]"), facts, escape=True)
    return filled is not None and _compile(filled).match(value) is not None


def _equals(value: str, wanted: str, facts: Facts) -> bool:
    pieces = [_fill(piece, facts, escape=False) for piece in wanted.split("${$}")]
    return None not in pieces and value == "$".join(map(str, pieces))


def _equals_ignoring_case(value: str, wanted: str, facts: Facts) -> bool:
    filled = _fill(wanted, facts, escape=False)
    return filled is not None and value.casefold() == filled.casefold()


def _number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _date(text: str) -> float:
    time_ns = None if text.isdecimal() else parse_iso_time(text)
    return _number(text) if time_ns is None else time_ns / SECOND_NS


def _boolean(text: str) -> bool:
    return ("false", "true").index(text.lower()) == 1


def _network(text: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    return ipaddress.ip_network(text, strict=False)


@dataclass(frozen=True)
class _Operator:
    parse: Callable[[str], Any]
    test: Callable[[str, Any, Facts], bool]
    negated: bool = False


def _comparing(parse: Callable[[str], Any], compare: Callable[[Any, Any], bool], negated: bool = False) -> _Operator:
    return _Operator(parse, lambda value, wanted, _: compare(parse(value), wanted), negated)


def _in_network(value: str, network: Any, _: Facts) -> bool:
    return ipaddress.ip_address(value) in network


_ORDERINGS = {
    "Equals": operator.eq,
    "NotEquals": operator.eq,
    "LessThan": operator.lt,
    "LessThanEquals": operator.le,
    "GreaterThan": operator.gt,
    "GreaterThanEquals": operator.ge,
}
_OPERATORS = {
    **{
        f"{kind}{negation}{name}": _Operator(str, test, bool(negation))
        for negation in ("", "Not")
        for kind, name, test in (
            ("String", "Equals", _equals),
            ("String", "EqualsIgnoreCase", _equals_ignoring_case),
            ("String", "Like", like),
            ("Arn", "Equals", like),
            ("Arn", "Like", like),
        )
    },
    **{
        kind + name: _comparing(parse, compare, name == "NotEquals")
        for kind, parse in (("Numeric", _number), ("Date", _date))
        for name, compare in _ORDERINGS.items()
    },
    "Bool": _comparing(_boolean, operator.eq),
    "Null": _comparing(_boolean, operator.eq),
    "IpAddress": _Operator(_network, _in_network),
    "NotIpAddress": _Operator(_network, _in_network, negated=True),
}


class Condition:
    def __init__(self, operator_name: str, key: str, wanted: list[str]) -> None:
        self._quantifier, _, name = operator_name.rpartition(":")
        self._if_exists = name.endswith("IfExists")
        self._name = name.removesuffix("IfExists")
        self._key = _key(key)
        if self._name not in _OPERATORS or self._quantifier not in ("", "ForAnyValue", "ForAllValues"):
            raise MalformedPolicyError(f"Invalid condition operator: {operator_name}")
        if "".join(self._key.partition("/")[:2]) not in _KEYS:
            raise MalformedPolicyError(f"The condition key {key} is not supported.")
        self._operator = _OPERATORS[self._name]
        try:
            self._wanted = [self._operator.parse(text) for text in wanted]
        except ValueError:
            raise MalformedPolicyError(f"Invalid value for {operator_name} on {key}.") from None

    @property
    def is_about_tags(self) -> bool:
        return "objecttag" in self._key

    def holds(self, facts: Facts) -> bool:
        found = facts.get(self._key, [])
        values = [found] if isinstance(found, str) else found
        if self._name == "Null":
            return (not values) in self._wanted
        if not values and self._if_exists:
            return True
        every = self._quantifier == "ForAllValues" or (self._operator.negated and not self._quantifier)
        return (all if every else any)(self._matches(value, facts) != self._operator.negated for value in values)

    def _matches(self, value: str, facts: Facts) -> bool:
        try:
            return any(self._operator.test(value, wanted, facts) for wanted in self._wanted)
        except ValueError:
            return False

    @property
    def names_callers(self) -> bool:
        """Whether only a fixed set of users or a narrow network can meet it, which keeps a policy from being public."""
        if self._if_exists or self._quantifier == "ForAllValues":
            return False
        if self._name == "IpAddress" and self._key == "aws:sourceip":
            return all(network.prefixlen >= (8 if network.version == 4 else 32) for network in self._wanted)
        return (
            self._name in ("StringEquals", "StringLike", "ArnEquals", "ArnLike")
            and self._key in ("aws:username", "aws:userid", "aws:principalaccount", "aws:principalarn")
            and not any(set(text) & set("*?$") for text in self._wanted)
        )
