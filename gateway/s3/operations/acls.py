"""ACLs as S3 writes them: canned names, grant headers and XML."""

from crushstore.access import AccessDeniedError, owner_of, refuse_if_blocked
from crushstore.access.acl import (
    ACL,
    EVERYONE,
    GROUPS,
    LOG_DELIVERY,
    PERMISSIONS,
    SIGNED_IN,
    Grant,
    Grants,
    load_grants,
    private,
    store_grants,
)
from crushstore.access.rules import OWNER_ENFORCED, rules_of
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.records import Change
from gateway.http import Response
from gateway.s3.body.payload import read_body
from gateway.s3.documents import branch, leaf, leaves, parse_xml, person, xml_response
from gateway.s3.errors import S3Error
from gateway.s3.objects.versions import update, version_header
from gateway.s3.request import S3Request
from gateway.s3.settings import set_document

MAX_GRANTS = 100
Wish = str | Grants  # A canned ACL's name, or the grants themselves.

_FOR_BUCKET_OWNER = {"bucket-owner-read": "READ", "bucket-owner-full-control": "FULL_CONTROL"}
_CANNED: dict[str, Grants] = {
    "private": (),
    "public-read": (Grant(EVERYONE, "READ", True),),
    "public-read-write": (Grant(EVERYONE, "READ", True), Grant(EVERYONE, "WRITE", True)),
    "authenticated-read": (Grant(SIGNED_IN, "READ", True),),
    "log-delivery-write": (Grant(LOG_DELIVERY, "WRITE", True), Grant(LOG_DELIVERY, "READ_ACP", True)),
    **dict.fromkeys(_FOR_BUCKET_OWNER, ()),
}
_GRANT_HEADERS = {f"x-amz-grant-{permission.lower().replace('_', '-')}": permission for permission in PERMISSIONS}
_HEADERS = frozenset(("x-amz-acl", *_GRANT_HEADERS))
_GRANTEE = '<Grantee xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:type="{}">{}</Grantee>'


def has_acl_headers(headers: dict[str, str]) -> bool:
    return not _HEADERS.isdisjoint(headers)


async def _grant(request: S3Request, kind: str, name: str, permission: str) -> Grant:
    users = request.service.namespace.users
    if kind == "uri" and name in GROUPS:
        return Grant(name, permission, group=True)
    if kind == "emailaddress":
        if user := await users.by_email(name[:400]):
            return Grant(user.name, permission)
        raise S3Error("UnresolvableGrantByEmailAddress", f"No user has the email address {name}.")
    if kind == "id" and await users.by_name(name[:200]):
        return Grant(name, permission)
    raise S3Error("InvalidArgument", f"The grantee {name} is no user or group.")


async def _grants(request: S3Request, named: list[tuple[str, str, str]]) -> Grants:
    if len(named) > MAX_GRANTS:
        raise S3Error("MalformedACLError", f"An ACL may have {MAX_GRANTS} grants.")
    return tuple([await _grant(request, *each) for each in named])


async def wish_in_headers(request: S3Request) -> Wish:
    headers, named = request.headers, []
    for header, permission in _GRANT_HEADERS.items():
        for grantee in headers[header].split(",") if header in headers else ():
            kind, _, name = grantee.partition("=")
            named.append((kind.strip().lower(), name.strip().strip('"'), permission))
    canned = headers.get("x-amz-acl")
    if canned is None:
        if request.user is None:
            raise AccessDeniedError("Access denied: only a signed request can name grantees.")
        return await _grants(request, named)
    if named:
        raise S3Error("InvalidRequest", "Specifying both a canned ACL and header grants is not allowed.")
    if canned not in _CANNED:
        raise S3Error("InvalidArgument", f"The canned ACL must be one of {', '.join(_CANNED)}.")
    return canned


async def _wish(request: S3Request, owner: str) -> Wish:
    body = (await read_body(request)).strip()
    if has_acl_headers(request.headers):
        if body:
            raise S3Error("InvalidRequest", "An ACL goes in the headers or in the body, not in both.")
        return await wish_in_headers(request)
    try:
        root, named = parse_xml(body, "AccessControlPolicy").only("Owner", "AccessControlList"), []
        for node in listed.only("Grant").all("Grant") if (listed := root.optional("AccessControlList")) else ():
            grantee = node.child("Grantee")
            kind = next((name for name in ("ID", "URI") if name in grantee.names), "EmailAddress")
            named.append((kind.lower(), grantee.child(kind).value.strip(), node.choice("Permission", *PERMISSIONS)))
        claimed = claim.text("ID") if (claim := root.optional("Owner")) else None
    except S3Error as error:
        raise S3Error("MalformedACLError", str(error)) from None
    if claimed not in (None, owner):
        raise AccessDeniedError("Access denied: an ACL cannot change the owner.")
    return await _grants(request, named)


def gives_to_bucket_owner(wish: Wish | None) -> bool:
    return wish == "bucket-owner-full-control"


def grants_for(wish: Wish, owner: str, bucket_owner: str) -> Grants:
    if not isinstance(wish, str):
        return wish
    if wish in _FOR_BUCKET_OWNER and owner != bucket_owner:
        return *private(owner), Grant(bucket_owner, _FOR_BUCKET_OWNER[wish])
    return *_CANNED[wish], *private(owner)


def shares(wish: Wish, owner: str, bucket_owner: str) -> bool:
    return any(grant.grantee not in (owner, bucket_owner) for grant in grants_for(wish, owner, bucket_owner))


def _acceptable(info: BucketInfo, owner: str, wish: Wish) -> bytes | None:
    """The ACL to store."""
    rules, grants = rules_of(info), grants_for(wish, owner, info.owner)
    if rules.ownership == OWNER_ENFORCED:
        raise S3Error("AccessControlListNotSupported", "The bucket does not allow ACLs.")
    refuse_if_blocked(info, grants)
    return store_grants(grants, owner)


def acl_of_new_file(info: BucketInfo, user: str | None, owner: str, wish: Wish) -> bytes | None:
    # These two change nothing, so they are fine where ACLs are off. Tools send "private" by default.
    needless = (owner == info.owner and gives_to_bucket_owner(wish)) or (user == info.owner and wish == "private")
    return None if needless else _acceptable(info, owner, wish)


def _acl_response(owner: str, grants: Grants, headers: dict[str, str] | None = None) -> Response:
    rows = [
        branch(
            "Grant",
            _GRANTEE.format("Group", leaf("URI", grant.grantee))
            if grant.group
            else _GRANTEE.format("CanonicalUser", leaves(ID=grant.grantee, DisplayName=grant.grantee)),
            leaf("Permission", grant.permission),
        )
        for grant in sorted(grants, key=lambda grant: not grant.group)
    ]
    return xml_response(
        "AccessControlPolicy", person("Owner", owner), branch("AccessControlList", *rows), headers=headers
    )


async def get_bucket_acl(request: S3Request) -> Response:
    info = (await request.settled_bucket("s3:GetBucketAcl")).info
    return _acl_response(info.owner, rules_of(info).grants)


async def put_bucket_acl(request: S3Request) -> Response:
    bucket = await request.settled_bucket("s3:PutBucketAcl")
    owner = bucket.info.owner
    wish = await _wish(request, owner)
    stored = _acceptable(bucket.info, owner, wish)
    if stored != bucket.info.settings.documents.get(ACL):
        await set_document(bucket, ACL, stored, lambda: _acceptable(bucket.info, owner, wish))
    return Response()


async def get_object_acl(request: S3Request) -> Response:
    bucket, head = await request.head("s3:GetObjectAcl")
    owner = owner_of(bucket.info, head.details)
    stored = None if rules_of(bucket.info).ownership == OWNER_ENFORCED else head.details.attributes.get(ACL)
    return _acl_response(owner, load_grants(stored, owner), version_header(bucket.info, head))


async def put_object_acl(request: S3Request) -> Response:
    bucket, head = await request.head("s3:PutObjectAcl")
    owner = owner_of(bucket.info, head.details)
    stored = _acceptable(bucket.info, owner, await _wish(request, owner))
    return await update(request, bucket, head, Change({ACL: stored}))
