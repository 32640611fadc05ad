"""Headers that ask for what the gateway does not have. They are refused, never ignored."""

from gateway.s3.errors import S3Error, not_implemented

_MISSING_HEADERS = {
    "x-amz-server-side-encryption": "Encryption with keys that the server holds",
    "x-amz-server-side-encryption-aws-kms-key-id": "Encryption with keys that the server holds",
    "x-amz-server-side-encryption-context": "Encryption with keys that the server holds",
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
        if "encryption" in name and "x-amz-server-side-encryption-customer-algorithm" in headers:
            raise S3Error("InvalidArgument", "A customer's key cannot be combined with a key that the server holds.")
        raise not_implemented(f"{_MISSING_HEADERS[name]} ({name})")
    if headers.get("x-amz-storage-class", "STANDARD") != "STANDARD":
        raise S3Error("InvalidStorageClass", "The only storage class is STANDARD.")
