"""Tags of objects and buckets."""

from urllib.parse import parse_qsl

import msgspec

from crushstore.access.conditions import facts_of_requested_tags
from crushstore.namespace.model.bucket_records import TAGS_DOCUMENT
from crushstore.namespace.model.records import Change
from gateway.http import Response
from gateway.s3.body.payload import read_xml
from gateway.s3.documents import Node, branch, leaves, xml_response
from gateway.s3.errors import S3Error
from gateway.s3.objects.versions import update, version_header
from gateway.s3.request import S3Request
from gateway.s3.settings import delete_document, get_document, set_document

MAX_OBJECT_TAGS = 10
MAX_BUCKET_TAGS = 50
MAX_KEY_CHARACTERS = 128
MAX_VALUE_CHARACTERS = 256


def _checked(pairs: list[tuple[str, str]], most: int) -> dict[str, str]:
    tags = dict(sorted(pairs))
    if len(pairs) > most or len(tags) < len(pairs):
        raise S3Error("InvalidTag", f"There may be {most} tags, each with a key of its own.")
    for key, value in pairs:
        if not 1 <= len(key) <= MAX_KEY_CHARACTERS or len(value) > MAX_VALUE_CHARACTERS:
            limits = f"1 to {MAX_KEY_CHARACTERS} characters, and its value up to {MAX_VALUE_CHARACTERS}"
            raise S3Error("InvalidTag", f"A tag's key has {limits}.")
        if any(character < " " for character in key + value):
            raise S3Error("InvalidTag", "A tag cannot hold a control character.")
    return tags


def tags_in(parent: Node, most: int = MAX_OBJECT_TAGS) -> dict[str, str]:
    return _checked([(tag.child("Key").value, tag.text("Value") or "") for tag in parent.all("Tag")], most)


def parse_tag_header(text: str) -> dict[str, str]:
    try:
        pairs = parse_qsl(text.encode("latin-1").decode(), keep_blank_values=True, errors="strict")
    except ValueError:
        raise S3Error("InvalidArgument", "x-amz-tagging must be URL-encoded UTF-8.") from None
    return _checked(pairs, MAX_OBJECT_TAGS)


def note_requested_tags(request: S3Request, tags: dict[str, str]) -> None:
    request.learned |= facts_of_requested_tags(tags)


def bucket_tags_document(parent: Node) -> bytes:
    return msgspec.json.encode(tags_in(parent.only("Tag"), MAX_BUCKET_TAGS))


def _tagging(tags: dict[str, str], headers: dict[str, str] | None = None) -> Response:
    rows = [branch("Tag", leaves(Key=key, Value=value)) for key, value in tags.items()]
    return xml_response("Tagging", branch("TagSet", *rows), headers=headers)


async def get_bucket_tagging(request: S3Request) -> Response:
    return _tagging(
        msgspec.json.decode(await get_document(request, "s3:GetBucketTagging", TAGS_DOCUMENT, "NoSuchTagSet"))
    )


async def put_bucket_tagging(request: S3Request) -> Response:
    bucket = await request.settled_bucket("s3:PutBucketTagging")
    await set_document(
        bucket, TAGS_DOCUMENT, bucket_tags_document((await read_xml(request, "Tagging")).child("TagSet"))
    )
    return Response(204)


async def delete_bucket_tagging(request: S3Request) -> Response:
    return await delete_document(request, "s3:PutBucketTagging", TAGS_DOCUMENT)


async def get_object_tagging(request: S3Request) -> Response:
    bucket, head = await request.head("s3:GetObjectTagging")
    return _tagging(head.details.tags, version_header(bucket.info, head))


async def put_object_tagging(request: S3Request) -> Response:
    tags = tags_in((await read_xml(request, "Tagging")).child("TagSet").only("Tag"))
    note_requested_tags(request, tags)
    return await update(request, *await request.head("s3:PutObjectTagging"), Change(tags=tags))


async def delete_object_tagging(request: S3Request) -> Response:
    return await update(request, *await request.head("s3:DeleteObjectTagging"), Change(tags={}), 204)
