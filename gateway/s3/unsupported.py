"""Headers that ask for what the gateway does not have. They are refused, never ignored."""

from gateway.s3.errors import S3Error, not_implemented

_MISSING_HEADERS = {
    "x-amz-server-side-encryption-context": "An encryption context",
    "x-amz-website-redirect-location": "Website hosting",
    "x-amz-write-offset-bytes": "Appending to an object",
    "content-range": "Writing a range of an object",
    "x-amz-object-lock-event-hold": "An event hold",
    "x-amz-object-lock-event-hold-duration-days": "An event hold",
    "x-amz-object-lock-event-hold-duration-years": "An event hold",
    "x-amz-mfa": "MFA delete",
}


def refuse_unsupported_headers(headers: dict[str, str]) -> None:
    for name in _MISSING_HEADERS.keys() & headers.keys():
        raise not_implemented(f"{_MISSING_HEADERS[name]} ({name})")
    if headers.get("x-amz-storage-class", "STANDARD") != "STANDARD":
        raise S3Error("InvalidStorageClass", "The only storage class is STANDARD.")
