"""Reading and changing the documents that S3 keeps in a bucket's settings."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.bucket_records import BucketInfo, BucketSettings
from gateway.http import Response
from gateway.s3.errors import S3Error
from gateway.s3.request import S3Request


async def get_document(request: S3Request, action: str, name: str, missing_code: str) -> bytes:
    return document_in((await request.settled_bucket(action)).info, name, missing_code)


def document_in(info: BucketInfo, name: str, missing_code: str) -> bytes:
    document = info.settings.documents.get(name)
    if document is None:
        raise S3Error(missing_code, f"The bucket has no {name} configuration.")
    return document


async def set_document(
    bucket: Bucket, name: str, document: bytes | None, check: Callable[[], object] | None = None, **fields: Any
) -> None:
    """`check` looks at `bucket.info`, which holds the very settings that are being replaced."""

    def change(settings: BucketSettings) -> BucketSettings:
        if check:
            check()
        documents = {other: value for other, value in settings.documents.items() if other != name}
        return replace(settings, documents=documents | ({} if document is None else {name: document}), **fields)

    await bucket.configure(change)


async def delete_document(request: S3Request, action: str, name: str, **fields: Any) -> Response:
    await set_document(await request.settled_bucket(action), name, None, None, **fields)
    return Response(204)
