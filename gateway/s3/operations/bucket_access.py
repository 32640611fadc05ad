"""A bucket's policy, public access block and ownership controls."""

import msgspec

from crushstore.access.acl import ACL
from crushstore.access.policy import MAX_POLICY_BYTES
from crushstore.access.rules import (
    OBJECT_WRITER,
    OWNER_ENFORCED,
    OWNER_PREFERRED,
    OWNERSHIP,
    POLICY,
    PUBLIC_ACCESS_BLOCK,
    PublicAccessBlock,
    rules_of,
)
from crushstore.access.sharing import read_policy, refuse_if_public
from gateway.http import Response
from gateway.s3.body.payload import read_body, read_xml
from gateway.s3.documents import branch, leaf, leaves, xml_response
from gateway.s3.errors import S3Error, not_implemented
from gateway.s3.request import S3Request
from gateway.s3.settings import delete_document, get_document, set_document

OWNERSHIPS = (OWNER_ENFORCED, OWNER_PREFERRED, OBJECT_WRITER)


async def get_bucket_policy(request: S3Request) -> Response:
    policy = await get_document(request, "s3:GetBucketPolicy", POLICY, "NoSuchBucketPolicy")
    return Response(200, {"Content-Type": "application/json"}, policy)


async def put_bucket_policy(request: S3Request) -> Response:
    bucket = await request.settled_bucket("s3:PutBucketPolicy")
    if request.headers.get("x-amz-confirm-remove-self-bucket-access", "").lower() == "true":
        raise not_implemented("Locking a bucket's owner out of its policy")
    text = (await read_body(request, MAX_POLICY_BYTES)).removeprefix(b"\xef\xbb\xbf")
    policy = await read_policy(request.service.namespace, text, bucket.name, old=rules_of(bucket.info).policy)
    await set_document(bucket, POLICY, text, lambda: refuse_if_public(bucket.info, policy))
    return Response(204)


async def delete_bucket_policy(request: S3Request) -> Response:
    return await delete_document(request, "s3:DeleteBucketPolicy", POLICY)


async def get_bucket_policy_status(request: S3Request) -> Response:
    rules = rules_of((await request.settled_bucket("s3:GetBucketPolicyStatus")).info)
    public = bool(rules.policy and rules.policy.public) or any(grant.public for grant in rules.grants)
    return xml_response("PolicyStatus", leaf("IsPublic", public))


async def get_public_access_block(request: S3Request) -> Response:
    action, missing = "s3:GetBucketPublicAccessBlock", "NoSuchPublicAccessBlockConfiguration"
    block = msgspec.json.decode(await get_document(request, action, PUBLIC_ACCESS_BLOCK, missing))
    return xml_response("PublicAccessBlockConfiguration", leaves(**block))


async def put_public_access_block(request: S3Request) -> Response:
    bucket = await request.settled_bucket("s3:PutBucketPublicAccessBlock")
    names = [field.encode_name for field in msgspec.structs.fields(PublicAccessBlock)]
    root = (await read_xml(request, "PublicAccessBlockConfiguration")).only(*names)
    await set_document(bucket, PUBLIC_ACCESS_BLOCK, msgspec.json.encode(PublicAccessBlock(*map(root.boolean, names))))
    return Response()


async def delete_public_access_block(request: S3Request) -> Response:
    return await delete_document(request, "s3:PutBucketPublicAccessBlock", PUBLIC_ACCESS_BLOCK)


def acl_conflicts_with_ownership() -> S3Error:
    return S3Error("InvalidBucketAclWithObjectOwnership", f"With {OWNER_ENFORCED}, the bucket's ACL must be private.")


async def get_bucket_ownership_controls(request: S3Request) -> Response:
    stored = await get_document(request, "s3:GetBucketOwnershipControls", OWNERSHIP, "OwnershipControlsNotFoundError")
    return xml_response("OwnershipControls", branch("Rule", leaf("ObjectOwnership", stored.decode())))


async def put_bucket_ownership_controls(request: S3Request) -> Response:
    bucket = await request.settled_bucket("s3:PutBucketOwnershipControls")
    ownership = (await read_xml(request, "OwnershipControls")).child("Rule").choice("ObjectOwnership", *OWNERSHIPS)

    def check() -> None:
        if ownership == OWNER_ENFORCED and ACL in bucket.info.settings.documents:
            raise acl_conflicts_with_ownership()

    await set_document(bucket, OWNERSHIP, ownership.encode(), check)
    return Response()


async def delete_bucket_ownership_controls(request: S3Request) -> Response:
    return await delete_document(request, "s3:PutBucketOwnershipControls", OWNERSHIP)
