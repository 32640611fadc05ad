"""Making, finding and removing buckets, and their versioning."""

import re

from msgspec.structs import replace

from crushstore.access import AccessDeniedError, check_may_make_buckets
from crushstore.access.acl import ACL, store_grants
from crushstore.access.rules import OWNER_ENFORCED, OWNERSHIP
from crushstore.access.sharing import buckets_of, folders_of
from crushstore.errors import MethodError
from crushstore.host.config import REGION
from crushstore.namespace.model.bucket_records import TAGS_DOCUMENT, BucketInfo, BucketSettings, User
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.moves.buckets import refuse_with_log
from crushstore.wire.dates import SECOND_NS, iso_seconds
from crushstore.wire.signing import BUCKET_ID_HEADER
from gateway.http import Response
from gateway.s3.body.payload import read_body, read_xml
from gateway.s3.documents import branch, leaf, leaves, parse_xml, person, xml_response
from gateway.s3.errors import S3Error, not_implemented
from gateway.s3.operations import acls, tags
from gateway.s3.operations.bucket_access import OWNERSHIPS, acl_conflicts_with_ownership
from gateway.s3.operations.listings import make_token, read_token
from gateway.s3.request import S3Request

LOCATION = "location"
MAX_BUCKETS = 10_000  # In a page.


def _signed_user(request: S3Request) -> User:
    if request.identity is None:
        raise AccessDeniedError("Access denied: this request must be signed.")
    return request.identity


async def list_buckets(request: S3Request) -> Response:
    user, query = _signed_user(request), request.query
    prefix, after = query.get("prefix", ""), read_token(query.get("continuation-token", ""))
    limit = request.number("max-buckets", MAX_BUCKETS)
    if not 1 <= limit <= MAX_BUCKETS:
        raise S3Error("InvalidArgument", f"max-buckets must be from 1 to {MAX_BUCKETS}.")
    visible = await buckets_of(request.service.namespace, user)
    found = [info for info in visible if info.name.startswith(prefix) and info.name > after]
    rows = [
        branch("Bucket", leaves(Name=info.name, CreationDate=iso_seconds(info.created_ns // SECOND_NS)))
        for info in found[:limit]
    ]
    token = make_token(found[limit - 1].name) if len(found) > limit else None
    return xml_response(
        "ListAllMyBucketsResult",
        person("Owner", user.name),
        branch("Buckets", *rows),
        leaves(ContinuationToken=token, Prefix=prefix or None),
    )


async def _new_settings(request: S3Request, user: str) -> BucketSettings:
    headers, documents = request.headers, {}
    if body := (await read_body(request)).strip():
        root = parse_xml(body, "CreateBucketConfiguration").only("LocationConstraint", "Tags")
        location = (root.text("LocationConstraint") or "").strip()
        if not re.fullmatch(r"[\w.:-]{0,64}", location, re.ASCII):
            raise S3Error("InvalidLocationConstraint", "The location must be the name of a region.")
        if location not in ("", REGION):
            documents[LOCATION] = location.encode()
        if tag_set := root.optional("Tags"):
            documents[TAGS_DOCUMENT] = tags.bucket_tags_document(tag_set)
    if (ownership := headers.get("x-amz-object-ownership")) is not None:
        if ownership not in OWNERSHIPS:
            raise S3Error("InvalidArgument", f"x-amz-object-ownership must be one of {', '.join(OWNERSHIPS)}.")
        documents[OWNERSHIP] = ownership.encode()
    if acls.has_acl_headers(headers):
        stored = store_grants(acls.grants_for(await acls.wish_in_headers(request), user, user), user)
        if stored is not None and ownership == OWNER_ENFORCED:
            raise acl_conflicts_with_ownership()
        if stored is not None:
            documents[ACL] = stored
    locked = headers.get("x-amz-bucket-object-lock-enabled", "").lower() == "true"
    return BucketSettings("enabled" if locked else "off", locked, documents=documents)


async def _check_may_make(request: S3Request) -> None:
    """Tools ask for their bucket before each upload, and must hear that it exists, whoever they are."""
    try:
        check_may_make_buckets(request)
    except AccessDeniedError:
        try:
            await request.service.namespace.bucket(request.bucket_name, fresh=True)
        except MethodError:
            pass
        else:
            raise refusal(Code.BUCKET_EXISTS, f"the bucket {request.bucket_name} already exists") from None
        raise


async def create_bucket(request: S3Request) -> Response:
    user, namespace, name = _signed_user(request).name, request.service.namespace, request.bucket_name
    settings = await _new_settings(request, user)
    try:
        await _check_may_make(request)
        await namespace.create_bucket(name, owner=user, settings=settings)
    except MethodError as error:
        if error.code != Code.BUCKET_EXISTS or (info := (await namespace.bucket(name, fresh=True)).info).owner != user:
            raise
        # As in us-east-1, the owner may ask again. But success must not hide that a setting was not applied.
        old = info.settings
        if (
            settings.object_lock > old.object_lock
            or not settings.documents.items() <= old.documents.items()
            or (ACL in old.documents and ACL not in settings.documents)
        ):
            raise S3Error("BucketAlreadyOwnedByYou", "You already own this bucket, with other settings.") from None
    return Response(200, {"Location": f"/{name}"})


async def _visible(request: S3Request, action: str) -> BucketInfo:
    """Whoever may list one folder of a bucket may learn that the bucket exists, and where."""
    info, identity = (await request.settled_bucket(None)).info, request.identity
    if identity and (folders := folders_of(identity, info)) and (identity.limits or identity.name != info.owner):
        request.check(info, "s3:ListBucket", facts={"s3:prefix": folders[0]})
    else:
        request.check(info, action)
    return info


async def head_bucket(request: S3Request) -> Response:
    info = await _visible(request, "s3:ListBucket")
    region = info.settings.documents.get(LOCATION, b"").decode() or REGION
    return Response(200, {"x-amz-bucket-region": region, BUCKET_ID_HEADER: str(info.id)})


async def delete_bucket(request: S3Request) -> Response:
    bucket = await request.settled_bucket("s3:DeleteBucket")
    refuse_with_log(bucket.info)
    await bucket.remove()
    return Response(204)


async def get_bucket_location(request: S3Request) -> Response:
    documents = (await _visible(request, "s3:GetBucketLocation")).settings.documents
    return xml_response("LocationConstraint", documents.get(LOCATION, b"").decode())


async def get_bucket_versioning(request: S3Request) -> Response:
    versioning = (await request.settled_bucket("s3:GetBucketVersioning")).info.settings.versioning
    return xml_response("VersioningConfiguration", "" if versioning == "off" else leaf("Status", versioning.title()))


async def put_bucket_versioning(request: S3Request) -> Response:
    bucket = await request.settled_bucket("s3:PutBucketVersioning")
    root = (await read_xml(request, "VersioningConfiguration")).only("Status", "MfaDelete")
    if root.optional("MfaDelete") and root.choice("MfaDelete", "Enabled", "Disabled") == "Enabled":
        raise not_implemented("MFA delete")
    versioning = root.choice("Status", "Enabled", "Suspended").lower()
    await bucket.configure(lambda settings: replace(settings, versioning=versioning))
    return Response()
