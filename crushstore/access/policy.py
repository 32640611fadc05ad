"""Bucket policies, in IAM's language."""

import re
from typing import Literal

import msgspec

from crushstore.access.actions import ACTIONS
from crushstore.access.conditions import Condition, Facts, MalformedPolicyError, like
from crushstore.namespace.model.bucket_records import User

MAX_POLICY_BYTES = 256 << 10
MAX_WRITTEN_BYTES = 20 << 10  # Of that, what is not shares.
ARN_PREFIX = "arn:aws:s3:::"
USER_ARN, GROUP_ARN = "arn:aws:iam:::user/", "arn:aws:iam:::group/"
GROUP_MARK = "group:"  # Before a group's name, among principals. No user's name has a colon.
_PRINCIPAL_ARN = re.compile(r"arn:aws:iam::(?:([^:*]+):root|[^:]*:user/([^*]+)|[^:]*:group/([^*]+))")

_Strings = str | list[str]
_Principal = Literal["*"] | dict[Literal["AWS", "CanonicalUser"], _Strings]
_Scalar = str | bool | int | float


class _Statement(msgspec.Struct, rename="pascal", forbid_unknown_fields=True):
    effect: Literal["Allow", "Deny"]
    sid: str = ""
    principal: _Principal | None = None
    not_principal: _Principal | None = None
    action: _Strings | None = None
    not_action: _Strings | None = None
    resource: _Strings | None = None
    not_resource: _Strings | None = None
    condition: dict[str, dict[str, _Scalar | list[_Scalar]]] = {}


class _Document(msgspec.Struct, rename="pascal", forbid_unknown_fields=True):
    statement: _Statement | list[_Statement]
    version: Literal["2012-10-17", "2008-10-17"] = "2008-10-17"
    id: str = ""


def _listed(value: _Strings | None) -> list[str]:
    return [value] if isinstance(value, str) else value or []


def _one_of(name: str, plain: list[str], negated: list[str]) -> tuple[list[str], bool]:
    if bool(plain) == bool(negated):
        raise MalformedPolicyError(f"A statement needs either {name} or Not{name}.")
    return plain or negated, bool(negated)


def _users(principal: _Principal | None) -> list[str]:
    if not isinstance(principal, dict):
        return _listed(principal)
    users = []
    for name in (name for names in principal.values() for name in _listed(names)):
        if arn := _PRINCIPAL_ARN.fullmatch(name):
            users.append(arn[1] or arn[2] or GROUP_MARK + arn[3])
        elif name == "*" or (name and not set(name) & set(":*")):
            users.append(name)
        else:
            raise MalformedPolicyError(f"Invalid principal in policy: {name}")
    return users


def principals_of(user: User | None) -> list[str]:
    """The names by which a statement can mean a caller."""
    return ["*", user.name, *(GROUP_MARK + group for group in user.groups)] if user else ["*"]


def _actions(patterns: list[str]) -> set[str]:
    actions: set[str] = set()
    for pattern in {pattern.lower() for pattern in patterns}:
        matched = {pattern} & ACTIONS or {action for action in ACTIONS if like(action, pattern, {})}
        if not matched:
            raise MalformedPolicyError(f"Policy has invalid action: {pattern}")
        actions |= matched
    return actions


def _texts(values: _Scalar | list[_Scalar]) -> list[str]:
    listed = values if isinstance(values, list) else [values]
    return [value if isinstance(value, str) else str(value).lower() for value in listed]


class Statement:
    def __init__(self, source: _Statement, bucket: str) -> None:
        self.allows = source.effect == "Allow"
        self.principals, self.other_users = _one_of("Principal", _users(source.principal), _users(source.not_principal))
        if self.allows and self.other_users:
            raise MalformedPolicyError("NotPrincipal cannot be used with Allow.")
        patterns, other_actions = _one_of("Action", _listed(source.action), _listed(source.not_action))
        self._actions = ACTIONS - _actions(patterns) if other_actions else _actions(patterns)
        self._resources, self._other_resources = _one_of(
            "Resource", _listed(source.resource), _listed(source.not_resource)
        )
        for resource in self._resources:
            if not like(ARN_PREFIX + bucket, resource.partition("/")[0], {}):
                raise MalformedPolicyError(f"Policy has a resource outside this bucket: {resource}")
        self._stems = tuple(re.split(r"[*?$]", pattern)[0] for pattern in self._resources)
        self._conditions = [
            Condition(operator, key, _texts(values))
            for operator, tests in source.condition.items()
            for key, values in tests.items()
        ]
        self.public = self.allows and "*" in self.principals and not any(c.names_callers for c in self._conditions)

    @property
    def conditional(self) -> bool:
        return bool(self._conditions)

    @property
    def access(self) -> str | None:
        """The most that it is about. To write is to change anything."""
        if not all(action.startswith(("s3:get", "s3:list")) for action in self._actions):
            return "write"
        if self._actions & {"s3:getobject", "s3:getobjectversion"}:
            return "read"
        return "list" if any(action.startswith("s3:listbucket") for action in self._actions) else None

    @property
    def paths(self) -> list[str]:
        paths = [resource.removeprefix(ARN_PREFIX) for resource in self._resources]
        return [f"all but {', '.join(paths)}"] if self._other_resources else paths

    def concerns(self, principals: list[str], action: str) -> bool:
        return action in self._actions and any(name in self.principals for name in principals) != self.other_users

    def reach_under(self, folder: str, facts: Facts) -> Literal["all", "some", "none"]:
        """Which of the resources that begin with `folder` it applies to, whatever tags they have. "some" is a doubt."""
        if not all(condition.holds(facts) for condition in self._conditions if not condition.is_about_tags):
            return "none"
        # A pattern that ends in a star matches whatever follows a text that it matches.
        every = any(pattern.endswith("*") and like(folder, pattern, facts) for pattern in self._resources)
        none = not every and all(
            not stem.startswith(folder) and (stem == pattern or not folder.startswith(stem))
            for stem, pattern in zip(self._stems, self._resources, strict=True)
        )
        if self._other_resources:
            every, none = none, every
        if every and not any(condition.is_about_tags for condition in self._conditions):
            return "all"
        return "none" if none else "some"

    def applies(self, resource: str, facts: Facts) -> bool:
        named = resource.startswith(self._stems) and any(like(resource, each, facts) for each in self._resources)
        return named != self._other_resources and all(condition.holds(facts) for condition in self._conditions)


class Policy:
    def __init__(self, text: bytes, bucket: str) -> None:
        if len(text) > MAX_POLICY_BYTES:
            raise MalformedPolicyError(f"A policy may take {MAX_POLICY_BYTES} bytes.")
        try:
            found = msgspec.json.decode(text.decode("utf-8-sig"), type=_Document).statement
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise MalformedPolicyError(f"The policy is not valid: {error}") from None
        self.statements = [Statement(source, bucket) for source in (found if isinstance(found, list) else [found])]
        if not self.statements:
            raise MalformedPolicyError("A policy needs at least one statement.")
        self.public = any(statement.public for statement in self.statements)
        self._by_principal: dict[str, list[Statement]] = {}
        for statement in self.statements:
            for name in ["*"] if statement.other_users else statement.principals:
                self._by_principal.setdefault(name, []).append(statement)

    @property
    def principals(self) -> set[str]:
        return {name for statement in self.statements for name in statement.principals}

    def _concerning(self, principals: list[str], action: str) -> list[Statement]:
        action, known = action.lower(), self._by_principal
        return [each for name in principals for each in known.get(name, ()) if each.concerns(principals, action)]

    def verdict(self, principals: list[str], action: str, resource: str, facts: Facts) -> bool | None:
        """False if a statement denies, else True if one allows, else None."""
        effects = [each.allows for each in self._concerning(principals, action) if each.applies(resource, facts)]
        return all(effects) if effects else None

    def verdict_under(self, principals: list[str], action: str, folder: str, facts: Facts) -> bool | None:
        """For all that begins with `folder`: False if any of it may be denied, else True if all is allowed."""
        reaches = {(each.allows, each.reach_under(folder, facts)) for each in self._concerning(principals, action)}
        return False if reaches & {(False, "all"), (False, "some")} else (True, "all") in reaches or None
