"""What a further key may do, of all that its user may. Pure."""

from crushstore.namespace.model.bucket_records import KeyLimits

_LISTINGS = ("s3:ListBucket", "s3:ListBucketVersions", "s3:ListBucketMultipartUploads")


def permits(limits: KeyLimits, bucket: str, action: str, key: str | None, listed_prefix: str) -> bool:
    reads = action.startswith(("s3:Get", "s3:List"))
    if limits.read_only and not reads:
        return False
    if not limits.path:
        return True
    if key is not None or action in _LISTINGS:
        return f"{bucket}/{listed_prefix if key is None else key}".startswith(limits.path)
    # A key that could change the bucket's rules could open the bucket to anyone, and so escape its own limits.
    return reads and limits.path == f"{bucket}/"
