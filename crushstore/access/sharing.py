"""Sharing a bucket or a folder with users and groups, and the buckets that each then sees."""

from collections.abc import Callable

from msgspec.structs import replace

from crushstore.access.policy import MAX_POLICY_BYTES
from crushstore.access.rules import POLICY, TEAM
from crushstore.access.shares import Share, join_policy, split_policy
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.bucket_records import BucketInfo, BucketSettings, User
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.names import encode_prefix
from crushstore.placement.features import Feature, require_feature


def shares_of(info: BucketInfo) -> list[Share]:
    return split_policy(info.settings.documents.get(POLICY), info.name)[0]


def _as_folder(prefix: str) -> str:
    """`team1` must not reach `team10`."""
    encode_prefix(prefix)
    return prefix and prefix.removesuffix("/") + "/"


async def _change_shares(bucket: Bucket, change: Callable[[list[Share]], list[Share]]) -> None:
    def changed(settings: BucketSettings) -> BucketSettings:
        shares, rest = split_policy(settings.documents.get(POLICY), bucket.name)
        policy = join_policy(change(shares), rest, bucket.name)
        if policy and len(policy) > MAX_POLICY_BYTES:
            raise refusal(
                Code.INVALID_ARGUMENT,
                f"the policy of {bucket.name} would pass its limit of {MAX_POLICY_BYTES} bytes. "
                "Share with groups, or share fewer folders of one bucket",
            )
        documents = {name: value for name, value in settings.documents.items() if name != POLICY}
        return replace(settings, documents=documents | {TEAM: b"1"} | ({POLICY: policy} if policy else {}))

    await bucket.configure(changed)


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
    for info in await namespace.list_buckets(documents=(POLICY,)):
        if any(old.group and old.name == group for old in shares_of(info)):
            await revoke(await namespace.bucket(info.name), "", group)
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
