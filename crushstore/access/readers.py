"""Who can reach a bucket's files, by every way that there is."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

import msgspec

from crushstore.access.acl import ACL, EVERYONE, SIGNED_IN, Grant, load_grants
from crushstore.access.policy import GROUP_MARK, Policy
from crushstore.access.rules import OWNER_ENFORCED, POLICY, Rules, rules_of
from crushstore.access.shares import join_policy, split_policy
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.records import ADMIN

type Kind = Literal["user", "group", "public"]

_PUBLIC_NAMES = {EVERYONE: "anyone", SIGNED_IN: "every user"}
_OF_BUCKET = {"READ": "list", "WRITE": "write", "FULL_CONTROL": "write", "WRITE_ACP": "write"}
_OF_FILE = {"READ": "read", "FULL_CONTROL": "read", "WRITE_ACP": "read"}  # Who may change an ACL may add themselves.


class Access(msgspec.Struct, omit_defaults=True):
    path: str
    name: str
    kind: Kind
    access: str  # "list", "read" or "write".
    by: Literal["owner", "share", "policy", "acl", "file acl", "file owner"]
    note: str = ""


def _grantee(grant: Grant, rules: Rules) -> tuple[str, Kind] | None:
    if rules.ownership == OWNER_ENFORCED or (grant.public and rules.block.ignore_public_acls):
        return None
    if grant.group:
        return (_PUBLIC_NAMES[grant.grantee], "public") if grant.public else None
    return grant.grantee, "user"


def _by_hand(info: BucketInfo, text: bytes, rules: Rules) -> Iterator[Access]:
    policy = Policy(text, info.name)
    denials = "the policy also has denials" * any(not statement.allows for statement in policy.statements)
    for statement in policy.statements:
        access = statement.allows and statement.access
        for principal in statement.principals if access else ():
            kind: Kind = "public" if principal == "*" else "group" if principal.startswith(GROUP_MARK) else "user"
            name = "anyone" if principal == "*" else principal.removeprefix(GROUP_MARK)
            note = ", and ".join(filter(None, ("under conditions" * statement.conditional, denials)))
            if not (policy.public and rules.block.restrict_public_buckets):
                yield from (Access(path, name, kind, str(access), "policy", note) for path in statement.paths)


def by_settings(info: BucketInfo) -> list[Access]:
    """What the bucket's owner, shares, policy and ACL allow. Single files can allow more: see `by_files`."""
    rules, top = rules_of(info), f"{info.name}/"
    shares, rest = split_policy(info.settings.documents.get(POLICY), info.name)
    rows = [Access(top, info.owner, "user", "write", "owner")]
    for prefix, name, group, write in shares:
        rows.append(Access(top + prefix, name, "group" if group else "user", "write" if write else "read", "share"))
    if text := join_policy([], rest, info.name):
        rows += _by_hand(info, text, rules)
    for grant in rules.grants:
        if (who := _grantee(grant, rules)) and grant.permission in _OF_BUCKET and who[0] != info.owner:
            rows.append(Access(top, *who, _OF_BUCKET[grant.permission], "acl"))
    return rows


async def by_files(bucket: Bucket, prefix: str = "") -> list[Access]:
    """Who may read files under a prefix by their own ACLs, or by owning them. It reads every head there."""
    info, rules = bucket.info, rules_of(bucket.info)
    counts: Counter[tuple[str, Kind, bool]] = Counter()
    first: dict[tuple[str, Kind, bool], str] = {}
    async for key, head in bucket.walk(prefix):
        owner = head.details.owner
        grants = {Grant(owner, "FULL_CONTROL"), *load_grants(head.details.attributes.get(ACL), owner)}
        for who in {_grantee(grant, rules) for grant in grants if grant.permission in _OF_FILE}:
            if who and who[0] != info.owner and not (who[0] == owner and (rules.team or owner == ADMIN)):
                counts[*who, who[0] == owner] += 1
                first.setdefault((*who, who[0] == owner), key)
    return [
        Access(
            f"{info.name}/{first[name, kind, owns]}",
            name,
            kind,
            "read",
            "file owner" if owns else "file acl",
            f"and {count - 1:,} more" if count > 1 else "",
        )
        for (name, kind, owns), count in sorted(counts.items())
    ]
