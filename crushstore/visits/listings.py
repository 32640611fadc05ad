"""Asks that list. Someone with a share of a folder also sees the way to it, and nothing else on that way."""

from msgspec.structs import replace

from crushstore.access import owner_of
from crushstore.access.needs import Permit, to_list_keys
from crushstore.access.sharing import folders_of
from crushstore.namespace.model.records import (
    Brief,
    BriefDetails,
    Details,
    FolderListing,
    Head,
    Listing,
    UploadListing,
    VersionListing,
)
from crushstore.remote import asks
from crushstore.visits import views
from crushstore.visits.visit import Visit, handler


def ways_under(visit: Visit, permit: Permit, prefix: str) -> list[str]:
    """The folders, one step down from `prefix`, on the way to those that the caller may list."""
    mine = [folder for folder in folders_of(visit.user, permit.bucket.info) if folder.startswith(prefix)]
    listable = (folder for folder in mine if folder != prefix and permit.allows(to_list_keys(folder, "/")))
    return sorted({folder[: folder.index("/", len(prefix)) + 1] for folder in listable}, key=str.encode)


def listable_under(visit: Visit, permit: Permit, path: str, action: str) -> tuple[str, ...]:
    """The prefixes, at or under `path`, of what the caller may list. With none, it is refused."""
    if permit.allows(need := to_list_keys(path, action=action)):
        return (path,)
    folders = {f"{path}/", *(each for each in folders_of(visit.user, permit.bucket.info) if each.startswith(path))}
    if not (listable := tuple(each for each in folders if permit.allows(to_list_keys(each, action=action)))):
        permit.check(need)
    return listable


async def _admit[Result](visit: Visit, ask: asks.ListAsk[Result]) -> tuple[Permit, list[str] | None]:
    """With the only folders that the caller may see there, unless it may list."""
    permit, need = await visit.permit(ask.bucket), to_list_keys(ask.prefix, ask.delimiter)
    if ask.delimiter == "/" and not permit.allows(need):
        await permit.bucket.refresh()
        if not permit.allows(need) and (ways := ways_under(visit, permit, ask.prefix)):
            return permit, [way for way in ways if way.encode() > ask.after.encode()]
    await permit.require(need)
    return permit, None


@handler
async def list_files(visit: Visit, ask: asks.List) -> Listing[Head]:
    permit, ways = await _admit(visit, ask)
    if ways is not None:
        return Listing([], ways, None)
    page = await permit.bucket.list(ask.prefix, delimiter=ask.delimiter, after=ask.after, limit=ask.limit)
    show = views.shower(permit, ask.prefix)
    return replace(page, files=[(key, show(permit, key, head)) for key, head in page.files])


@handler
async def list_briefly(visit: Visit, ask: asks.ListBriefly) -> Listing[Brief]:
    permit, ways = await _admit(visit, ask)
    if ways is not None:
        return Listing([], ways, None)
    page = await permit.bucket.list_briefly(ask.prefix, delimiter=ask.delimiter, after=ask.after, limit=ask.limit)
    info = permit.bucket.info

    def brief(head: Brief) -> Brief:
        details = BriefDetails(owner_of(info, head.details), head.details.encrypted)
        return Brief(head.file_id, head.size, head.etag, details, head.modified_ns)

    return replace(page, files=[(key, brief(head)) for key, head in page.files])


@handler
async def list_folder(visit: Visit, ask: asks.ListFolder) -> FolderListing:
    ask.delimiter = "/"
    permit, ways = await _admit(visit, ask)
    if ways is not None:
        return FolderListing([(way, None) for way in ways], None)
    page = await permit.bucket.list_folder(ask.prefix, after=ask.after, limit=ask.limit)
    show = views.shower(permit, ask.prefix)
    return replace(page, entries=[(key, head and show(permit, key, head)) for key, head in page.entries])


@handler
async def list_versions(visit: Visit, ask: asks.ListVersions) -> VersionListing:
    permit = await visit.permit(ask.bucket)
    await permit.require(to_list_keys(ask.prefix, ask.delimiter, "s3:ListBucketVersions"))
    page = await permit.bucket.list_versions(
        ask.prefix, delimiter=ask.delimiter, after=ask.after, after_version=ask.after_version, limit=ask.limit
    )
    rows = [replace(row, head=views.seen(permit, row.key, row.head, row.head.version)) for row in page.versions]
    return replace(page, versions=rows)


@handler
async def list_uploads(visit: Visit, ask: asks.ListUploads) -> UploadListing:
    permit = await visit.permit(ask.bucket)
    await permit.require(to_list_keys(ask.prefix, ask.delimiter, "s3:ListBucketMultipartUploads"))
    page = await permit.bucket.uploads.list(
        ask.prefix, delimiter=ask.delimiter, after=ask.after, after_upload=ask.after_upload, limit=ask.limit
    )
    return replace(page, uploads=[replace(each, details=Details(each.details.owner)) for each in page.uploads])
