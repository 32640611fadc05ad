"""Encryption with keys that the server holds (SSE-S3 and aws:kms). The library seals: these are only S3's words."""

from crushstore.encryption.keyring import DEFAULT_KEY, NAMED_ALGORITHM, OWN_ALGORITHM, algorithm_and_key
from crushstore.namespace.model.bucket_records import BucketInfo, key_name_for
from crushstore.namespace.model.records import Details, Seal
from gateway.s3.errors import S3Error

ALGORITHM = "x-amz-server-side-encryption"
KEY_ID = f"{ALGORITHM}-aws-kms-key-id"


def key_named(algorithm: str | None, key_id: str | None) -> str:
    """A key is given by its name, as `alias/NAME`, or by an ARN that ends in `/NAME`."""
    if algorithm == OWN_ALGORITHM and key_id is None:
        return DEFAULT_KEY
    if algorithm == NAMED_ALGORITHM and (name := (key_id or "").rpartition("/")[2]):
        return name
    raise S3Error(
        "InvalidArgument", f"Ask for {OWN_ALGORITHM} with no key id, or for {NAMED_ALGORITHM} with the name of a key."
    )


def asks_for_key(headers: dict[str, str]) -> bool:
    return ALGORITHM in headers or KEY_ID in headers


def take_seal(headers: dict[str, str], details: Details) -> None:
    if asks_for_key(headers):
        if any(name.startswith(f"{ALGORITHM}-customer-") for name in headers):
            raise S3Error("InvalidArgument", "A customer's key cannot be combined with a key that the server holds.")
        details.seal = Seal(key_named(headers.get(ALGORITHM), headers.get(KEY_ID)))


def _headers(key_name: str | None) -> dict[str, str]:
    if key_name is None:
        return {}
    algorithm, key_id = algorithm_and_key(key_name)
    return {ALGORITHM: algorithm} | ({KEY_ID: key_id} if key_id else {})


def new_file_headers(details: Details, info: BucketInfo) -> dict[str, str]:
    return _headers(key_name_for(details, info.settings))


def seal_headers(details: Details) -> dict[str, str]:
    """A file that still has clear bytes does not count as encrypted."""
    return _headers(details.seal.key if details.seal and not details.seal.partly else None)
