"""Shares as statements of a bucket's policy. Pure.

The statements of one folder and level stand together, and only those that are exactly as written here count as a
share. So whatever a person has added or changed by hand is left as it is.
"""

import re
from typing import Any, NamedTuple

import msgspec

from crushstore.access.policy import ARN_PREFIX, GROUP_ARN, USER_ARN

_SID = "CrushstoreShare"
_READ = ["s3:GetObject*"]
_WRITE = [
    *("s3:PutObject", "s3:PutObjectTagging", "s3:DeleteObject", "s3:DeleteObjectTagging"),
    *("s3:AbortMultipartUpload", "s3:ListMultipartUploadParts"),
]


class Share(NamedTuple):
    prefix: str  # Empty, or a folder with its slash.
    name: str
    group: bool
    write: bool

    @property
    def principal(self) -> str:
        return (GROUP_ARN if self.group else USER_ARN) + self.name


def _statements(bucket: str, prefix: str, write: bool, principals: list[str]) -> list[dict[str, Any]]:
    """One for the files, and one for listing them."""
    pattern = re.sub(r"[*?$]", r"${\g<0>}", prefix) + "*"
    allow = {"Effect": "Allow", "Principal": {"AWS": principals}}
    listing = {"Action": "s3:ListBucket*", "Resource": ARN_PREFIX + bucket}
    return [
        allow | {"Action": _READ + _WRITE * write, "Resource": f"{ARN_PREFIX}{bucket}/{pattern}"},
        allow | listing | ({"Condition": {"StringLike": {"s3:prefix": pattern}}} if prefix else {}),
    ]


def _shares_in(bucket: str, pair: list[dict[str, Any]]) -> list[Share]:
    match pair:
        case [{"Sid": str(sid), "Principal": {"AWS": list(principals)}, "Resource": str(resource)} as first, _]:
            pattern = resource.removeprefix(f"{ARN_PREFIX}{bucket}/").removesuffix("*")
            prefix, write = re.sub(r"\$\{([*?$])\}", r"\1", pattern), first.get("Action") != _READ
            bare = [{name: value for name, value in each.items() if name != "Sid"} for each in pair]
            shares = [Share(prefix, arn.rpartition("/")[2], arn.startswith(GROUP_ARN), write) for arn in principals]
            if sid.startswith(_SID) and bare == _statements(bucket, prefix, write, [each.principal for each in shares]):
                return shares
    return []


def split_policy(text: bytes | None, bucket: str) -> tuple[list[Share], dict[str, Any]]:
    """The shares in a valid policy, and the policy without them."""
    document: dict[str, Any] = msgspec.json.decode(text) if text else {"Version": "2012-10-17", "Statement": []}
    statements = document["Statement"] if isinstance(document["Statement"], list) else [document["Statement"]]
    shares, others, index = [], [], 0
    while index < len(statements):
        found = _shares_in(bucket, statements[index : index + 2])
        shares += found
        others += [] if found else [statements[index]]
        index += 2 if found else 1
    return shares, document | {"Statement": others}


def join_policy(shares: list[Share], rest: dict[str, Any], bucket: str) -> bytes | None:
    """None if no statement is left."""
    principals: dict[tuple[str, bool], list[str]] = {}
    for share in sorted(shares):
        principals.setdefault((share.prefix, share.write), []).append(share.principal)
    made = [each for (prefix, write), named in principals.items() for each in _statements(bucket, prefix, write, named)]
    statements = rest["Statement"] + [{"Sid": f"{_SID}{number}"} | each for number, each in enumerate(made, 1)]
    return msgspec.json.encode(rest | {"Statement": statements}) if statements else None
