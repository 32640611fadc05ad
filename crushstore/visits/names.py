"""Asks that look names up, change their details, and delete, rename or link them."""

import os
from collections.abc import Awaitable

from crushstore.access import AccessDeniedError
from crushstore.access.decision import allows_under, for_version
from crushstore.access.needs import (
    Need,
    Permit,
    to_carry_over,
    to_delete,
    to_do,
    to_list_keys,
    to_write,
)
from crushstore.access.sharing import shares_of
from crushstore.errors import MethodError
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.records import Change, Condition, Deleted, Found, Head
from crushstore.remote import asks
from crushstore.visits import views
from crushstore.visits.listings import ways_under
from crushstore.visits.visit import Visit, handler

_MISSING = (Code.NO_SUCH_KEY, Code.NO_SUCH_VERSION, Code.IS_DELETE_MARKER)


def _may_know(permit: Permit, key: str) -> bool:
    """Whether a listing could tell the caller if the key exists."""
    folder = key[: key.removesuffix("/").rfind("/") + 1]
    return permit.allows(to_list_keys(key)) or permit.allows(to_list_keys(folder, "/"))


def _is_a_way(visit: Visit, permit: Permit, name: str) -> bool:
    """Whether the name is a folder that the caller may list, or on the way to one."""
    folder = f"{name.removesuffix('/')}/"
    return permit.allows(to_list_keys(folder, "/")) or bool(ways_under(visit, permit, folder))


async def find[Result: (Head, Reader)](
    visit: Visit, permit: Permit, key: str, version: str | None, finding: Awaitable[Result]
) -> Result:
    """Wait for a head or a reader, and give it only to a caller who may read it."""
    try:
        found = await finding
    except MethodError as error:
        if error.code in _MISSING and not _may_know(permit, key):
            raise _unknown(visit, permit, key) from None
        raise
    check_may_read(visit, permit, key, views.to_get(key, found if isinstance(found, Head) else found.head, version))
    return found


def check_may_read(visit: Visit, permit: Permit, key: str, need: Need) -> None:
    if not permit.allows(need):
        if not _may_know(permit, key):
            raise _unknown(visit, permit, key)
        permit.check(need)


def _unknown(visit: Visit, permit: Permit, key: str) -> Exception:
    """The same whether or not the key exists. Programs ask for the file `a` before they take it for a folder."""
    if _is_a_way(visit, permit, key):
        return refusal(Code.NO_SUCH_KEY, f"{permit.bucket.name}/{key} is a folder")
    return AccessDeniedError(f"Access denied: user {visit.user.name} may not read {permit.bucket.name}/{key}.")


@handler
async def get_head(visit: Visit, ask: asks.GetHead) -> Head:
    permit = await visit.permit(ask.bucket)
    head = await find(visit, permit, ask.key, ask.version, permit.bucket.head(ask.key, ask.version))
    return views.shown(permit, ask.key, head)


@handler
async def has_keys_under(visit: Visit, ask: asks.HasKeysUnder) -> bool:
    permit = await visit.permit(ask.bucket)
    found = await permit.bucket.has_keys_under(ask.key)
    may_list = permit.allows(to_list_keys(ask.key)) or permit.allows(to_list_keys(ask.key, "/"))
    if not (may_list or (ask.key.endswith("/") and _may_know(permit, ask.key))):
        if ways_under(visit, permit, ask.key):
            return True
        permit.check(to_list_keys(ask.key))
    # A folder that was shared is there for its members, even while it is empty.
    return found or (ask.key.endswith("/") and not _may_know(permit, ask.key.removesuffix("/")))


@handler
async def look_up(visit: Visit, ask: asks.LookUp) -> tuple[Found | None, Head | None, bool, bool]:
    permit = await visit.permit(ask.bucket)
    file, folder, implied = await _look_up(visit, permit, ask.key, ask.with_bytes)
    return file, folder, implied, bool(folder or implied) or may_write(permit, ask.key, exists=bool(file))


def may_write(permit: Permit, key: str, *, exists: bool) -> bool:
    return not permit.bucket.info.viewed and permit.allows(to_write(key, replace=exists))


async def _look_up(visit: Visit, permit: Permit, name: str, with_bytes: bool) -> tuple[Found | None, Head | None, bool]:
    key, shown = f"{name}/", None
    file, folder, implied = await permit.bucket.look_up(name, with_bytes=with_bytes)
    if file and permit.allows(views.to_get(name, file.head)):
        shown = views.with_body(views.shown(permit, name, file.head), file)
        if with_bytes and shown.head.runs:
            visit.remember(permit.bucket.info, name, file)
        if not folder:
            return shown, None, False
    if _may_know(permit, name):
        shown = shown or (file and Found(views.listed(permit, file.head)))
        return shown, folder and views.seen(permit, key, folder), implied
    if folder and permit.allows(views.to_get(key, folder)):
        return shown, views.shown(permit, key, folder), False
    if shown or _is_a_way(visit, permit, name):
        return shown, None, shown is None
    raise _unknown(visit, permit, name)


def _to_change(key: str, head: Head, change: Change, version: str | None) -> list[Need]:
    if change.attributes:
        raise refusal(Code.NOT_SUPPORTED, "ACLs and stored headers are set over S3")
    actions = {
        "s3:PutObjectTagging": change.tags is not None,
        "s3:PutObjectLegalHold": change.legal_hold is not None,
        "s3:PutObjectRetention": change.retention is not None,
    }
    facts = {"s3:versionid": version} if version else {}
    if change.tags:
        facts |= {f"s3:requestobjecttag/{name}": value for name, value in change.tags.items()}
    needs = [to_do(for_version(name) if version else name, key, head, facts) for name, used in actions.items() if used]
    return needs + [to_do("s3:BypassGovernanceRetention", key, head)] * change.bypass_governance


@handler
async def update(visit: Visit, ask: asks.Update) -> Head:
    permit, key, change, condition = await visit.permit(ask.bucket), ask.key, ask.change, ask.condition
    posix = views.posix_part(change)
    needs = [to_write(key, replace=True)] * (posix != Change() or posix == change)
    if needs and ask.version:
        # Over S3 nothing changes an old version's metadata, and whoever may destroy it loses nothing by this.
        needs.append(to_do("s3:DeleteObjectVersion", key))
    if posix != change:
        head = await find(visit, permit, key, ask.version, permit.bucket.head(key, ask.version))
        needs += _to_change(key, head, change, ask.version)
        condition = condition or Condition(file_id=head.file_id)
    await permit.require(*needs)
    head = await permit.bucket.update(key, change, ask.version, condition=condition)
    return views.seen(permit, key, head, ask.version)


@handler
async def delete(visit: Visit, ask: asks.Delete) -> Deleted:
    permit, key, version = await visit.permit(ask.bucket), ask.key, ask.version
    need = to_delete(key) if version is None else to_do("s3:DeleteObjectVersion", key, None, {"s3:versionid": version})
    await permit.require(need, *[to_do("s3:BypassGovernanceRetention", key)] * ask.bypass_governance)
    done = await permit.bucket.delete(key, version, condition=ask.condition, bypass_governance=ask.bypass_governance)
    if done.link:
        visit.last_unlinked = permit.bucket.info.id, done.file_id
    return Deleted(done.existed, done.version, done.delete_marker, done.file_id, int(bool(done.link)))


@handler
async def remove_folder(visit: Visit, ask: asks.RemoveFolder) -> None:
    permit = await visit.permit(ask.bucket)
    await permit.require(to_delete(ask.key), to_list_keys(ask.key, "/"))
    await permit.bucket.remove_folder(ask.key)


def _are_on_one_side(permit: Permit, one: str, other: str) -> bool:
    """Whether both may be names of one file. Else a write through one would outlast or pass the rights to the other."""
    caller, info = permit.caller, permit.bucket.info
    if caller.user == info.owner and allows_under(caller, info, "s3:PutObject", ""):
        return True
    common = os.path.commonprefix([one, other])  # noqa: RUF071  (cut back to a slash below)
    folder = common[: common.rfind("/") + 1]
    return (
        allows_under(caller, info, "s3:GetObject", folder, own_files_only=True)
        and allows_under(caller, info, "s3:PutObject", folder)
        and all(one.startswith(share.prefix) == other.startswith(share.prefix) for share in shares_of(info))
    )


def _check_sides(permit: Permit, one: str, other: str) -> None:
    if not _are_on_one_side(permit, one, other):
        raise AccessDeniedError("Access denied: the names of a hard-linked file must stay within one shared folder.")


@handler
async def rename(visit: Visit, ask: asks.Rename) -> int | None:
    permit, source, target = await visit.permit(ask.bucket), ask.key, ask.target
    replace, needs = ask.replace or ask.exchange, []
    for old, new in [(source, target), (target, source)][: 1 + ask.exchange]:
        needs += [to_delete(old), to_write(new, replace=replace), *[to_list_keys(old)] * old.endswith("/")]
    await permit.require(*needs)

    def check(old: str, new: str, head: Head) -> None:
        permit.check(to_delete(old))
        permit.check(to_carry_over(old, new, head, replace=replace))
        if head.link or head.links:
            _check_sides(permit, old, new)

    def alike() -> bool:
        return permit.may_move_whole(source, target, replace=replace) and _are_on_one_side(permit, source, target)

    return await permit.bucket.rename(
        source, target, replace=ask.replace, exchange=ask.exchange, check=check, alike=alike
    )


@handler
async def link(visit: Visit, ask: asks.Link) -> Head:
    permit, source, target = await visit.permit(ask.bucket), ask.key, ask.target
    head = await find(visit, permit, source, None, permit.bucket.head(source))
    await permit.require(
        to_write(source, replace=True),
        to_carry_over(source, target, head, replace=False),
        lambda caller, info: _check_sides(permit, source, target),
    )
    return views.seen(permit, target, await permit.bucket.link(source, target))
