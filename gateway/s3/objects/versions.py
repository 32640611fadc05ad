"""Changing the details of one version of an object."""

from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.records import Change, Condition, Head
from gateway.http import Response
from gateway.s3.request import S3Request


def version_header(info: BucketInfo, head: Head) -> dict[str, str]:
    return {} if info.settings.versioning == "off" else {"x-amz-version-id": head.version}


async def update(request: S3Request, bucket: Bucket, head: Head, change: Change, status: int = 200) -> Response:
    """The change was allowed for `head`, so it must not land on a file that has since replaced it."""
    await bucket.update(request.key, change, request.version, condition=Condition(file_id=head.file_id))
    return Response(status, version_header(bucket.info, head))
