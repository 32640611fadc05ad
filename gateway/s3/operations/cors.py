"""Which web pages may call a bucket."""

import msgspec

from gateway.http import Response
from gateway.s3.body.payload import read_xml
from gateway.s3.documents import Node, branch, leaf, leaves, malformed, xml_response
from gateway.s3.errors import S3Error
from gateway.s3.request import S3Request
from gateway.s3.settings import delete_document, get_document, set_document

CORS = "cors"
MAX_RULES = 100
MAX_BYTES = 64 << 10
METHODS = ("GET", "PUT", "POST", "DELETE", "HEAD")
_LISTS = ("AllowedOrigin", "AllowedMethod", "AllowedHeader", "ExposeHeader")
_VARY = "Origin, Access-Control-Request-Headers, Access-Control-Request-Method"


class _Rule(msgspec.Struct):
    origins: list[str]
    methods: list[str]
    headers: list[str]
    exposed: list[str]
    id: str | None
    max_age_seconds: int | None


_decode = msgspec.json.Decoder(list[_Rule]).decode


def _rule(node: Node) -> _Rule:
    node.only("ID", "MaxAgeSeconds", *_LISTS)
    origins, methods, headers, exposed = ([text.strip() for text in node.texts(name)] for name in _LISTS)
    if not origins or not methods:
        raise malformed("CORSRule needs AllowedOrigin and AllowedMethod")
    if not set(methods) <= set(METHODS):
        raise S3Error("InvalidRequest", f"AllowedMethod must be one of {', '.join(METHODS)}.")
    if any(text.count("*") > 1 or not (text.isascii() and text.isprintable()) for text in origins + headers + exposed):
        raise S3Error("InvalidRequest", "An origin or a header's name is ASCII, with at most one wildcard.")
    return _Rule(origins, methods, headers, exposed, node.text("ID"), node.integer("MaxAgeSeconds"))


async def put_bucket_cors(request: S3Request) -> Response:
    bucket = await request.settled_bucket("s3:PutBucketCORS")
    nodes = (await read_xml(request, "CORSConfiguration", most_bytes=MAX_BYTES)).only("CORSRule").all("CORSRule")
    if not 1 <= len(nodes) <= MAX_RULES:
        raise malformed(f"there must be from 1 to {MAX_RULES} rules")
    await set_document(bucket, CORS, msgspec.json.encode([_rule(node) for node in nodes]))
    return Response()


async def get_bucket_cors(request: S3Request) -> Response:
    rows = []
    for rule in _decode(await get_document(request, "s3:GetBucketCORS", CORS, "NoSuchCORSConfiguration")):
        lists = zip(_LISTS, (rule.origins, rule.methods, rule.headers, rule.exposed), strict=True)
        items = [leaf(name, text) for name, texts in lists for text in texts]
        rows.append(branch("CORSRule", leaves(ID=rule.id, MaxAgeSeconds=rule.max_age_seconds), *items))
    return xml_response("CORSConfiguration", *rows)


async def delete_bucket_cors(request: S3Request) -> Response:
    return await delete_document(request, "s3:PutBucketCORS", CORS)


def _matches(text: str, pattern: str) -> bool:
    start, star, end = pattern.partition("*")
    return len(text) >= len(start + end) and text.startswith(start) and text.endswith(end) if star else text == pattern


async def response_headers(request: S3Request) -> dict[str, str]:
    """For a request that has an Origin. Without Access-Control-Allow-Origin, the browser refuses the page."""
    document = (await request.settled_bucket(None)).info.settings.documents.get(CORS)
    asked = request.headers
    origin, method = asked["origin"], asked.get("access-control-request-method", request.http.method)
    names = asked.get("access-control-request-headers", "").lower().replace(",", " ").split()[:MAX_RULES]
    for rule in _decode(document or b"[]"):
        if (
            method in rule.methods
            and any(_matches(origin, pattern) for pattern in rule.origins)
            and all(any(_matches(name, pattern.lower()) for pattern in rule.headers) for name in names)
        ):
            headers = {
                "Allow-Origin": "*" if "*" in rule.origins else origin,
                "Allow-Credentials": "" if "*" in rule.origins else "true",
                "Allow-Methods": ", ".join(rule.methods),
                "Allow-Headers": ", ".join(names),
                "Expose-Headers": ", ".join(rule.exposed),
                "Max-Age": "" if rule.max_age_seconds is None else str(rule.max_age_seconds),
            }
            return {f"Access-Control-{name}": value for name, value in headers.items() if value} | {"Vary": _VARY}
    return {"Vary": _VARY} if document else {}


async def preflight(request: S3Request) -> Response:
    if "origin" not in request.headers or "access-control-request-method" not in request.headers:
        raise S3Error("BadRequest", "OPTIONS needs the headers Origin and Access-Control-Request-Method.")
    headers = await response_headers(request)
    if "Access-Control-Allow-Origin" not in headers:
        raise S3Error("AccessForbidden", "No CORS rule of the bucket allows this origin, method and headers.")
    return Response(200, headers)
