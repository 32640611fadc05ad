"""The one decision: a policy's denial wins, then its permission, then ownership and ACLs. The default is no."""

import time
from collections.abc import Mapping
from typing import Protocol

from msgspec.structs import replace

from crushstore.access.acl import ACL, Grants, load_grants
from crushstore.access.actions import BUCKET_PERMISSIONS, FILE_PERMISSIONS, NEW_FILE_PERMISSIONS, POLICY_ACTIONS
from crushstore.access.conditions import Facts
from crushstore.access.limits import permits
from crushstore.access.policy import ARN_PREFIX, principals_of
from crushstore.access.rules import OWNER_ENFORCED, OWNER_PREFERRED, Rules, rules_of
from crushstore.errors import CrushstoreError
from crushstore.namespace.model.bucket_records import BucketInfo, User
from crushstore.namespace.model.records import ADMIN, BriefDetails, Head
from crushstore.wire.dates import iso_seconds


class AccessDeniedError(CrushstoreError):
    """The caller may not do this."""


class Origin(Protocol):
    """The HTTP request that a caller came with."""

    @property
    def headers(self) -> Mapping[str, str]: ...
    @property
    def address(self) -> str: ...
    @property
    def secure(self) -> bool: ...


class Caller:
    """Who is asking, and how. `identity` is the user whose key signed, and `user` its name, or both are None."""

    __slots__ = ("http", "identity", "user")

    def __init__(self, http: Origin, identity: User | None) -> None:
        self.http = http
        self.sign_in(identity)

    def sign_in(self, identity: User | None) -> None:
        self.identity = identity
        self.user = identity.name if identity else None

    def facts(self) -> dict[str, str | list[str]]:
        """The condition keys of this request. They are gathered only for a bucket that has a policy."""
        now, user, headers = int(time.time()), self.user, self.http.headers
        facts: dict[str, str | list[str]] = {
            "aws:sourceip": self.http.address,
            "aws:securetransport": "true" if self.http.secure else "false",
            "aws:currenttime": iso_seconds(now),
            "aws:epochtime": str(now),
            "aws:principaltype": "Anonymous" if user is None else "Account",
        }
        if user is not None:
            facts |= dict.fromkeys(("aws:username", "aws:userid", "aws:principalaccount"), user)
            facts["aws:principalarn"] = f"arn:aws:iam::{user}:root"
        for key, name in ("aws:referer", "referer"), ("aws:useragent", "user-agent"):
            if name in headers:
                facts[key] = headers[name]
        return facts


def owner_of(info: BucketInfo, details: BriefDetails) -> str:
    return info.owner if details.owner == info.owner or rules_of(info).ownership == OWNER_ENFORCED else details.owner


def owner_of_new(info: BucketInfo, user: str | None, *, offered_to_bucket_owner: bool = False) -> str:
    """Who owns a file that `user` writes."""
    if user is None or user == info.owner:
        return info.owner
    ownership = rules_of(info).ownership
    taken = ownership == OWNER_ENFORCED or (ownership == OWNER_PREFERRED and offered_to_bucket_owner)
    return info.owner if taken else user


def allows(
    caller: Caller,
    info: BucketInfo,
    action: str,
    key: str | None = None,
    head: Head | None = None,
    facts: Facts | None = None,
) -> bool:
    """`key` is None for an action on the bucket. Give `head` for one on an existing file, whose ACL and tags count."""
    if head and head.live:
        # A snapshot's file has changed since. It opens only to whoever passes both the old and the new ACL and tags.
        heads = (replace(head, details=details, live=None) for details in (head.details, head.live))
        return all(allows(caller, info, action, key, each, facts) for each in heads)
    user, identity = caller.user, caller.identity
    if identity and identity.limits:
        listed = "" if key is not None else (caller.facts() | dict(facts or {})).get("s3:prefix", "")
        if not permits(identity.limits, info.name, action, key, str(listed)):
            return False
    owns_bucket = user == info.owner
    if owns_bucket and not info.settings.documents and (head is None or head.details.owner == user):
        return True
    if owns_bucket and action in POLICY_ACTIONS:
        return True
    rules = rules_of(info)
    verdict = None
    if rules.policy:
        known = caller.facts() | dict(facts or {})
        if head:
            known |= {f"s3:existingobjecttag/{name}": value for name, value in head.details.tags.items()}
        resource = ARN_PREFIX + (info.name if key is None else f"{info.name}/{key}")
        verdict = rules.policy.verdict(principals_of(identity), action, resource, known)
        if verdict is False:
            return False
        if rules.policy.public and rules.block.restrict_public_buckets:
            verdict = None
    if rules.ownership == OWNER_ENFORCED:
        return owns_bucket or bool(verdict)
    if head is None or action not in FILE_PERMISSIONS:
        permission = (BUCKET_PERMISSIONS if head else NEW_FILE_PERMISSIONS).get(action)
        return owns_bucket or bool(verdict) or _granted(rules, rules.grants, user, permission)
    details = head.details
    grants = load_grants(details.attributes.get(ACL), details.owner)
    if rules.team:
        # Its files are the team's: whoever made one has no more right to it than the policy gives.
        others = tuple(grant for grant in grants if grant.grantee != details.owner)
        return owns_bucket or bool(verdict) or _granted(rules, others, user, FILE_PERMISSIONS[action])
    # The bucket's owner, and so the policy, has no say over another user's file. Native clients have no user of
    # their own, so what they write counts as the owner's too.
    ours = details.owner in (info.owner, ADMIN)
    if user == details.owner or (ours and (owns_bucket or verdict)):
        return True
    return _granted(rules, grants, user, FILE_PERMISSIONS[action])


def allows_under(
    caller: Caller,
    info: BucketInfo,
    action: str,
    prefix: str,
    facts: Facts | None = None,
    *,
    own_files_only: bool = False,
) -> bool:
    """True only if `allows` would be for every key under `prefix`, whatever file is there. False proves nothing.

    `own_files_only` leaves out the files that the bucket's owner, and so the policy, has no say over.
    """
    identity, rules = caller.identity, rules_of(info)
    if identity and identity.limits and not permits(identity.limits, info.name, action, prefix, ""):
        return False
    if action in FILE_PERMISSIONS and not (own_files_only or rules.team or rules.ownership == OWNER_ENFORCED):
        return False
    verdict = None
    if rules.policy:
        resource, known = f"{ARN_PREFIX}{info.name}/{prefix}", caller.facts() | dict(facts or {})
        verdict = rules.policy.verdict_under(principals_of(identity), action, resource, known)
        if verdict and rules.policy.public and rules.block.restrict_public_buckets:
            verdict = None
    if verdict is not None or caller.user == info.owner:
        return verdict is not False
    by_acl = rules.ownership != OWNER_ENFORCED and action not in FILE_PERMISSIONS
    return by_acl and _granted(rules, rules.grants, caller.user, NEW_FILE_PERMISSIONS.get(action))


def for_version(action: str) -> str:
    """The action that a policy must allow when the request names a version."""
    return action if action.endswith(("Retention", "LegalHold")) else action.replace("Object", "ObjectVersion")


def _granted(rules: Rules, grants: Grants, user: str | None, permission: str | None) -> bool:
    return permission is not None and any(
        grant.permission in (permission, "FULL_CONTROL")
        and grant.covers(user)
        and not (grant.public and rules.block.ignore_public_acls)
        for grant in grants
    )


def refuse_if_blocked(info: BucketInfo, grants: Grants) -> None:
    if rules_of(info).block.block_public_acls and any(grant.public for grant in grants):
        raise AccessDeniedError("Access denied: the bucket's public access block refuses a public ACL.")


def check(
    caller: Caller,
    info: BucketInfo,
    action: str,
    key: str | None = None,
    head: Head | None = None,
    facts: Facts | None = None,
) -> None:
    if not allows(caller, info, action, key, head, facts):
        raise AccessDeniedError(f"Access denied: {_who(caller)} may not do {action} in bucket {info.name}.")


def check_may_make_buckets(caller: Caller) -> User:
    identity = caller.identity
    limits = identity.limits if identity else None
    if not identity or not identity.makes_buckets or (limits and (limits.path or limits.read_only)):
        raise AccessDeniedError(f"Access denied: {_who(caller)} may not make buckets.")
    return identity


def _who(caller: Caller) -> str:
    if caller.identity is None:
        return "an unsigned request"
    return f"{'this key of ' if caller.identity.limits else ''}user {caller.user}"
