"""Sharing a bucket or a folder with users and groups, and the buckets that each then sees."""

import functools
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from crushstore.access.conditions import MalformedPolicyError
from crushstore.access.decision import AccessDeniedError
from crushstore.access.policy import GROUP_MARK, MAX_POLICY_BYTES, MAX_WRITTEN_BYTES, Policy
from crushstore.access.rules import CACHED_BUCKETS, POLICY, TEAM, rules_of
from crushstore.access.shares import Share, join_policy, split_policy
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.calls.undo import ReviseRemovedBucket
from crushstore.namespace.model.bucket_records import BucketInfo, BucketSettings, User
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.names import encode_prefix
from crushstore.namespace.model.objects import REGISTRY
from crushstore.namespace.undo.bins import removed_buckets
from crushstore.placement.features import Feature, require_feature
from crushstore.tasks import gather_all

_MOST_REMARKS = 20


@functools.lru_cache(CACHED_BUCKETS)
def _shares_in(policy: bytes | None, bucket: str) -> tuple[Share, ...]:
    return tuple(split_policy(policy, bucket)[0])


def shares_of(info: BucketInfo) -> tuple[Share, ...]:
    return _shares_in(info.settings.documents.get(POLICY), info.name)


def changed_shares(old: BucketInfo, new: BucketInfo) -> str:
    before, after = set(shares_of(old)), set(shares_of(new))
    return ", ".join(
        f"{verb} {each.name} {'writing' if each.write else 'reading'} {new.name}/{each.prefix}"
        for verb, shares in (("revoked from", before - after), ("shared with", after - before))
        for each in sorted(shares)[:_MOST_REMARKS]
    )


async def read_policy(namespace: Namespace, text: bytes, bucket: str, *, old: Policy | None = None) -> Policy:
    """One that a user has sent. Whoever it names must exist, unless the `old` one names them too.

    A misspelt name in a denial denies nobody, and one in a permission waits for whoever takes that name.
    """
    policy = Policy(text, bucket)
    shares, rest = split_policy(text, bucket)
    if len((join_policy([], rest, bucket) or b"") if shares else text) > MAX_WRITTEN_BYTES:
        raise MalformedPolicyError(f"A policy may take {MAX_WRITTEN_BYTES} bytes, besides its shares.")
    names = sorted(policy.principals - (old.principals if old else set()) - {"*"})
    groups = await namespace.users.groups() if any(name.startswith(GROUP_MARK) for name in names) else {}
    for name, user in zip(names, await gather_all(map(namespace.users.by_name, names)), strict=True):
        if not (name.removeprefix(GROUP_MARK) in groups if name.startswith(GROUP_MARK) else user):
            raise MalformedPolicyError(f"Invalid principal in policy: there is no {name}.")
    return policy


def refuse_if_public(info: BucketInfo, policy: Policy) -> None:
    if policy.public and rules_of(info).block.block_public_policy:
        raise AccessDeniedError("Access denied: the bucket's public access block refuses a public policy.")


def _as_folder(prefix: str) -> str:
    """`team1` must not reach `team10`."""
    encode_prefix(prefix)
    return prefix and prefix.removesuffix("/") + "/"


def _with_shares(settings: BucketSettings, bucket: str, change: Callable[[list[Share]], list[Share]]) -> BucketSettings:
    shares, rest = split_policy(settings.documents.get(POLICY), bucket)
    policy = join_policy(change(shares), rest, bucket)
    if policy and len(policy) > MAX_POLICY_BYTES:
        raise refusal(
            Code.INVALID_ARGUMENT,
            f"the policy of {bucket} would pass its limit of {MAX_POLICY_BYTES} bytes. "
            "Share with groups, or share fewer folders of one bucket",
        )
    documents = {name: value for name, value in settings.documents.items() if name != POLICY}
    return replace(settings, documents=documents | {TEAM: b"1"} | ({POLICY: policy} if policy else {}))


async def _change_shares(bucket: Bucket, change: Callable[[list[Share]], list[Share]]) -> None:
    await bucket.configure(lambda settings: _with_shares(settings, bucket.name, change), changed_shares)


async def share(namespace: Namespace, bucket: Bucket, prefix: str, name: str, *, write: bool = False) -> None:
    """Let a user or a group read a folder, or write it too. This replaces the share that they had of it."""
    require_feature(namespace.features, Feature.TEAMS, "a share")
    if (kind := await namespace.kind_of(name)) is None:
        raise refusal(Code.NO_SUCH_USER, f"there is no user or group {name[:80]}. See: crushstore user list")
    if name == bucket.info.owner:
        raise refusal(Code.INVALID_ARGUMENT, f"{name} owns {bucket.name}, and has every right to it already")
    new = Share(_as_folder(prefix), name, kind == "group", write)
    await _change_shares(bucket, lambda shares: [*(old for old in shares if old[:2] != new[:2]), new])


async def revoke(bucket: Bucket, prefix: str, name: str) -> None:
    """End the shares that `name` has of a folder, and of those in it."""
    folder = _as_folder(prefix)

    def without(shares: list[Share]) -> list[Share]:
        kept = [old for old in shares if not (old.name == name and old.prefix.startswith(folder))]
        if wider := [old for old in kept if old.name == name and folder.startswith(old.prefix)]:
            raise refusal(
                Code.INVALID_ARGUMENT,
                f"{name} has a share of {bucket.name}/{wider[0].prefix}, which holds that folder. Revoke that instead",
            )
        if len(kept) == len(shares):
            raise refusal(
                Code.INVALID_ARGUMENT,
                f"{name[:80]} has no share of {bucket.name}/{folder}. See: crushstore share list {bucket.name}",
            )
        return kept

    await _change_shares(bucket, without)


async def remove_group(namespace: Namespace, group: str) -> None:
    """Its shares go first, so that a later group of the same name does not come into them."""

    def without(shares: Sequence[Share]) -> list[Share]:
        return [old for old in shares if not (old.group and old.name == group)]

    def is_shared(info: BucketInfo) -> bool:
        return len(without(shares := shares_of(info))) < len(shares)

    for info in filter(is_shared, await namespace.list_buckets(documents=(POLICY,))):
        await _change_shares(await namespace.bucket(info.name), without)
    for removed in await removed_buckets(namespace.session):
        if is_shared(info := removed.info):
            info = replace(info, settings=_with_shares(info.settings, info.name, without))
            await namespace.client.call(REGISTRY, ReviseRemovedBucket(replace(removed, info=info)))
    await namespace.users.leave_group(group, None)


def folders_of(user: User, info: BucketInfo) -> list[str]:
    """The prefixes of a bucket that a key reaches by owning it or by shares. The engine still judges each call."""
    names = {(user.name, False), *((group, True) for group in user.groups)}
    mine = info.owner == user.name
    folders = [""] if mine else [each.prefix for each in shares_of(info) if (each.name, each.group) in names]
    if not (user.limits and user.limits.path):
        return folders
    bucket, _, limit = user.limits.path.partition("/")
    meeting = [folder for folder in folders if folder.startswith(limit) or limit.startswith(folder)]
    return [max(folder, limit, key=len) for folder in meeting if bucket == info.name]


async def buckets_of(namespace: Namespace, user: User) -> list[BucketInfo]:
    """Those that the user owns or has a share in, as far as the key reaches."""
    return [info for info in await namespace.list_buckets(documents=(POLICY,)) if folders_of(user, info)]
