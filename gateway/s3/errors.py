"""S3's errors, and which of them each of the library's refusals becomes."""

from crushstore import errors
from crushstore.access import AccessDeniedError
from crushstore.access.conditions import MalformedPolicyError
from crushstore.encryption import keys
from crushstore.errors import CrushstoreError, MethodError, UnavailableError
from crushstore.namespace.model.codes import Code
from gateway.http.transfers import OverloadedError

_CODES_BY_STATUS = {
    400: """
        AccessControlListNotSupported AuthorizationHeaderMalformed AuthorizationQueryParametersError BadDigest
        BadRequest EntityTooLarge EntityTooSmall IncompleteBody InvalidArgument InvalidBucketAclWithObjectOwnership
        InvalidBucketName InvalidDigest InvalidLocationConstraint InvalidPart InvalidPartOrder InvalidPolicyDocument
        InvalidRequest InvalidRetentionPeriod InvalidStorageClass InvalidTag InvalidToken InvalidURI KeyTooLongError
        MalformedACLError MalformedPOSTRequest MalformedPolicy MalformedTrailerError MalformedXML
        MaxMessageLengthExceeded MaxPostPreDataLengthExceededError MetadataTooLarge RequestTimeout
        KMS.NotFoundException UnresolvableGrantByEmailAddress XAmzContentSHA256Mismatch
    """,
    403: "AccessDenied AccessForbidden InvalidAccessKeyId QuotaExceeded RequestTimeTooSkewed SignatureDoesNotMatch",
    404: """
        NoSuchBucket NoSuchBucketPolicy NoSuchCORSConfiguration NoSuchKey NoSuchLifecycleConfiguration
        NoSuchObjectLockConfiguration NoSuchPublicAccessBlockConfiguration NoSuchTagSet NoSuchUpload NoSuchVersion
        ObjectLockConfigurationNotFoundError OwnershipControlsNotFoundError
        ServerSideEncryptionConfigurationNotFoundError
    """,
    405: "MethodNotAllowed",
    409: "BucketAlreadyExists BucketAlreadyOwnedByYou BucketNotEmpty InvalidBucketState OperationAborted",
    411: "MissingContentLength",
    412: "PreconditionFailed",
    416: "InvalidRange",
    500: "InternalError",
    501: "NotImplemented",
    503: "ServiceUnavailable SlowDown",
    507: "InsufficientStorage",
}
STATUSES = {code: status for status, codes in _CODES_BY_STATUS.items() for code in codes.split()}

# A refusal that is not here, and is not itself an S3 code, is an InternalError.
_RENAMED: dict[str, str] = {
    Code.BUCKET_EXISTS: "BucketAlreadyExists",
    Code.NO_SUCH_SNAPSHOT: "NoSuchBucket",
    Code.ACCESS_DENIED: "AccessDenied",
    Code.READ_ONLY: "AccessDenied",
    Code.INVALID_KEY: "InvalidArgument",
    Code.KEY_TOO_LONG: "KeyTooLongError",
    Code.IS_DELETE_MARKER: "MethodNotAllowed",
    Code.RETAINED: "AccessDenied",
    Code.NO_OBJECT_LOCK: "InvalidRequest",
    Code.ENCRYPTED: "InvalidRequest",
    Code.PART_TOO_SMALL: "EntityTooSmall",
    Code.UPLOAD_EXPIRED: "RequestTimeout",
    Code.STALE: "OperationAborted",
    Code.LOCKED: "OperationAborted",
    Code.NOT_SUPPORTED: "NotImplemented",
    keys.NOT_ENABLED: "InvalidRequest",
    keys.UNKNOWN_KEY: "KMS.NotFoundException",
    keys.KEY_MISSING: "ServiceUnavailable",
    errors.FULL: "InsufficientStorage",
    errors.TOO_LARGE: "EntityTooLarge",
}
_BY_TYPE: dict[type[CrushstoreError], str] = {
    AccessDeniedError: "AccessDenied",
    MalformedPolicyError: "MalformedPolicy",
    OverloadedError: "SlowDown",
    UnavailableError: "ServiceUnavailable",
}


class S3Error(CrushstoreError):
    def __init__(self, code: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.status = STATUSES[code]
        self.headers = headers or {}


def not_implemented(what: str) -> S3Error:
    return S3Error("NotImplemented", f"{what} is not implemented.")


def as_s3_error(error: CrushstoreError) -> S3Error:
    if isinstance(error, S3Error):
        return error
    if not isinstance(error, MethodError):
        code = next((code for kind, code in _BY_TYPE.items() if isinstance(error, kind)), "InternalError")
        return S3Error(code, str(error))
    headers = {}
    if error.code == Code.NO_SUCH_KEY and error.detail:
        headers = {"x-amz-delete-marker": "true", "x-amz-version-id": error.detail.decode()}
    elif error.code == Code.NO_SUCH_KEY:
        headers = {"x-amz-delete-marker": "false"}
    elif error.code == Code.IS_DELETE_MARKER:
        headers = {"x-amz-delete-marker": "true", "Allow": "DELETE"}
    code = _RENAMED.get(error.code, error.code)
    return S3Error(code if code in STATUSES else "InternalError", str(error), headers)
