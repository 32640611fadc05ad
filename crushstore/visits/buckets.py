"""Asks about whole buckets."""

from codecs import BOM_UTF8
from typing import Literal

from msgspec.structs import replace

from crushstore.access import AccessDeniedError, check_may_make_buckets
from crushstore.access.acl import ACL
from crushstore.access.needs import Permit, to_do, to_list, to_write
from crushstore.access.rules import OWNERSHIP, POLICY, PUBLIC_ACCESS_BLOCK, TEAM, rules_of
from crushstore.access.sharing import buckets_of, changed_shares, folders_of, read_policy, refuse_if_public
from crushstore.namespace.model.bucket_records import BucketInfo, BucketSettings, Snapshot
from crushstore.namespace.model.records import Head, Usage
from crushstore.namespace.moves.buckets import refuse_with_log
from crushstore.remote import asks
from crushstore.visits import views
from crushstore.visits.checks import check_lifecycle
from crushstore.visits.visit import Visit, handler

_ACCESS_DOCUMENTS = (POLICY, TEAM, ACL, OWNERSHIP, PUBLIC_ACCESS_BLOCK)
_FOR_MEMBERS = ("versioning", "quota_bytes", "trash_seconds", "schedule", "encryption", "log_seconds")
# The settings that a key may change, each by the action that S3 asks for it. The rest are the operator's.
_ACTIONS = {
    "versioning": "s3:PutBucketVersioning",
    "object_lock": "s3:PutBucketObjectLockConfiguration",
    "default_retention": "s3:PutBucketObjectLockConfiguration",
    "lifecycle": "s3:PutLifecycleConfiguration",
    "documents": "s3:PutBucketPolicy",
    "encryption": "s3:PutEncryptionConfiguration",
}


class _OutdatedError(Exception):
    """The client made its change from older settings."""


def without_table(snapshot: Snapshot) -> Snapshot:
    """Its table of renamed folders names those of the whole bucket."""
    return replace(snapshot, prefixes=())


def brief(info: BucketInfo, settings: BucketSettings, generation: int = 0, *, snapshots: bool = False) -> BucketInfo:
    """Without a generation, the settings are only part of the bucket's."""
    shown = BucketInfo(info.format, info.name, info.id, info.owner, info.created_ns, settings, (), generation)
    taken = tuple(map(without_table, info.snapshots)) if snapshots else ()
    return replace(shown, snapshots=taken, viewed=info.viewed and without_table(info.viewed))


def _is_member(visit: Visit, permit: Permit) -> bool:
    return bool(folders_of(visit.user, permit.bucket.info)) or permit.allows(to_list(""))


def bucket_shown(visit: Visit, permit: Permit) -> BucketInfo:
    info, settings = permit.bucket.info, permit.bucket.info.settings
    if visit.user.name == info.owner and permit.allows(to_do("s3:GetBucketPolicy")):
        documents = {name: value for name, value in settings.documents.items() if name in _ACCESS_DOCUMENTS}
        return brief(info, replace(settings, documents=documents), info.generation, snapshots=True)
    if _is_member(visit, permit):
        return brief(info, BucketSettings(**{name: getattr(settings, name) for name in _FOR_MEMBERS}), snapshots=True)
    viewed = info.viewed and Snapshot(info.viewed.name, 0, 0, "")
    return BucketInfo(info.format, info.name, 0, "", 0, BucketSettings(), (), 0, viewed=viewed)


@handler
async def list_buckets(visit: Visit, ask: asks.ListBuckets) -> list[BucketInfo]:
    return [brief(info, BucketSettings()) for info in await buckets_of(visit.namespace, visit.user)]


@handler
async def kind_of(visit: Visit, ask: asks.KindOf) -> Literal["user", "group"] | None:
    check_may_make_buckets(visit.caller)
    return await visit.namespace.kind_of(ask.name)


@handler
async def get_bucket(visit: Visit, ask: asks.GetBucket) -> BucketInfo:
    return bucket_shown(visit, await visit.permit(ask.bucket, fresh=True))


async def _changed(visit: Visit, old: BucketSettings, new: BucketSettings) -> list[str]:
    names = [name for name in BucketSettings.__struct_fields__ if getattr(old, name) != getattr(new, name)]
    if operators := [name for name in names if name not in _ACTIONS]:
        raise AccessDeniedError(f"Access denied: {operators[0]} is set on one of the cluster's hosts.")
    if "lifecycle" in names:
        check_lifecycle(new.lifecycle)
    if "encryption" in names and new.encryption is not None:
        await visit.namespace.session.keys.number_of(new.encryption)
    return names


@handler
async def create_bucket(visit: Visit, ask: asks.CreateBucket) -> BucketInfo:
    check_may_make_buckets(visit.caller)
    if "documents" in await _changed(visit, BucketSettings(), ask.settings):
        raise AccessDeniedError("Access denied: a bucket gets its policy once it is made.")
    await visit.namespace.create_bucket(ask.bucket, owner=visit.user.name, settings=ask.settings)
    return bucket_shown(visit, await visit.permit(ask.bucket))


def _with_policy(info: BucketInfo, old: dict[str, bytes], new: dict[str, bytes]) -> dict[str, bytes]:
    if any(old.get(name) != new.get(name) for name in {*old, *new} - {POLICY, TEAM}):
        raise AccessDeniedError("Access denied: of a bucket's documents, only the policy changes this way.")
    documents = {name: value for name, value in info.settings.documents.items() if name != POLICY}
    if POLICY in new:
        documents[POLICY] = new[POLICY].removeprefix(BOM_UTF8)
    return documents | ({TEAM: b"1"} if TEAM in new else {})


@handler
async def configure(visit: Visit, ask: asks.Configure) -> tuple[bool, BucketInfo]:
    permit = await visit.permit(ask.bucket, fresh=True)
    if visit.user.name != permit.bucket.info.owner:
        raise AccessDeniedError(f"Access denied: only the owner of {ask.bucket} changes its settings this way.")
    names = await _changed(visit, ask.old, ask.new)
    await permit.require(to_do("s3:GetBucketPolicy"), *(to_do(_ACTIONS[name]) for name in names))
    text, policy = ask.new.documents.get(POLICY), None
    if "documents" in names and text is not None:
        old = rules_of(permit.bucket.info).policy
        policy = await read_policy(visit.namespace, text.removeprefix(BOM_UTF8), permit.bucket.info.name, old=old)

    def change(settings: BucketSettings) -> BucketSettings:
        if bucket_shown(visit, permit).settings != ask.old:
            raise _OutdatedError
        values = {name: getattr(ask.new, name) for name in names}
        if "documents" in names:
            if policy:
                refuse_if_public(permit.bucket.info, policy)
            values["documents"] = _with_policy(permit.bucket.info, ask.old.documents, ask.new.documents)
        return replace(settings, **values)

    try:
        if names:
            await permit.bucket.configure(change, changed_shares)
        else:
            change(permit.bucket.info.settings)
    except _OutdatedError:
        return False, bucket_shown(visit, permit)
    return True, bucket_shown(visit, permit)


@handler
async def remove_bucket(visit: Visit, ask: asks.RemoveBucket) -> None:
    permit = await visit.permit(ask.bucket, fresh=True)
    await permit.require(to_do("s3:DeleteBucket"))
    refuse_with_log(permit.bucket.info)
    await permit.bucket.remove()


@handler
async def get_usage(visit: Visit, ask: asks.GetUsage) -> Usage:
    permit = await visit.permit(ask.bucket)
    await permit.require(to_list("", deep=True))
    return await permit.bucket.usage()


@handler
async def get_space(visit: Visit, ask: asks.GetSpace) -> tuple[int, int]:
    permit = await visit.permit(ask.bucket, fresh=True)
    if not _is_member(visit, permit):
        permit.check(to_list(""))
    return await permit.bucket.space()


@handler
async def root(visit: Visit, ask: asks.Root) -> Head | None:
    permit = await visit.permit(ask.bucket)
    if ask.change:
        await permit.require(to_write("", replace=True))
    head = await permit.bucket.root(ask.change and views.posix_only(ask.change))
    if permit.allows(to_list("")):
        return head and views.shown(permit, "", head)
    if not _is_member(visit, permit):
        permit.check(to_list(""))
    return None
