"""Why the namespace refuses a call: the values of `MethodError.code`, besides those in `crushstore.errors`."""

from enum import StrEnum

from crushstore.errors import MethodError


class Code(StrEnum):
    NO_SUCH_USER = "NoSuchUser"
    USER_EXISTS = "UserExists"
    NO_SUCH_BUCKET = "NoSuchBucket"
    BUCKET_EXISTS = "BucketExists"
    BUCKET_NOT_EMPTY = "BucketNotEmpty"
    INVALID_BUCKET_NAME = "InvalidBucketName"
    INVALID_BUCKET_STATE = "InvalidBucketState"  # Versioning and object lock would contradict each other.
    QUOTA_EXCEEDED = "QuotaExceeded"
    INVALID_KEY = "InvalidKey"
    KEY_TOO_LONG = "KeyTooLong"
    INVALID_ARGUMENT = "InvalidArgument"
    NO_SUCH_KEY = "NoSuchKey"  # If a delete marker hides the key, `detail` is the marker's version id.
    NO_SUCH_VERSION = "NoSuchVersion"
    IS_DELETE_MARKER = "IsDeleteMarker"  # The version that was asked for by id is one.
    PRECONDITION_FAILED = "PreconditionFailed"
    RETAINED = "Retained"  # Retention or a legal hold forbids it.
    NO_OBJECT_LOCK = "NoObjectLock"  # Retention or a legal hold in a bucket without object lock.
    ENCRYPTED = "Encrypted"
    MUST_SEAL = "MustSeal"  # The library answers it. `detail` is the name of the key.
    NO_SUCH_UPLOAD = "NoSuchUpload"
    INVALID_PART = "InvalidPart"
    INVALID_PART_ORDER = "InvalidPartOrder"
    PART_TOO_SMALL = "PartTooSmall"
    UPLOAD_EXPIRED = "UploadExpired"  # The writer was silent for so long that its chunks were collected.
    MISSING_CHUNK = "MissingChunk"
    MISSING_SHARD = "MissingShard"
    EXISTS = "Exists"
    NOT_EMPTY = "NotEmpty"
    NOT_A_FOLDER = "NotAFolder"
    IS_A_FOLDER = "IsAFolder"
    STALE = "Stale"  # The name no longer means the file that was opened, or a lock on it has expired.
    LOCKED = "Locked"
    TOO_MANY_LINKS = "TooManyLinks"
    TOO_FRAGMENTED = "TooFragmented"
    NO_SUCH_ATTRIBUTE = "NoSuchAttribute"
    NO_SUCH_SNAPSHOT = "NoSuchSnapshot"
    READ_ONLY = "ReadOnly"  # A change to a snapshot.
    NOT_SUPPORTED = "NotSupported"
    ACCESS_DENIED = "AccessDenied"  # Only after a login.
    TOO_MANY_OPEN = "TooManyOpen"


class Signal(StrEnum):
    """Refusals that the library answers by itself. Its callers never see them."""

    FENCED = "Fenced"  # `detail` is the move's `MoveId`.
    OTHER_GENERATION = "OtherGeneration"  # `detail` is the shard's `BucketInfo`.
    NO_SHARD = "NoShard"
    COUNT_USAGE = "CountUsage"  # `detail` is the number of bytes that the call would add.
    BEING_COUNTED = "BeingCounted"
    LINKED = "Linked"  # `detail` is the name's head, which points to a shared one.
    UNHINTED = "Unhinted"  # `detail` is a `Ticket`.
    BUSY = "Busy"  # `detail` is the shard, whose chore should be woken to split it.
    OUTRUNS_SPLIT = "OutrunsSplit"  # The shard is being written faster than its split copies.
    UNSETTLED = "Unsettled"  # Background work must end before the shard is converted.
    MOVE_OVER = "MoveOver"


def refusal(code: Code | Signal, message: str = "", detail: bytes = b"") -> MethodError:
    return MethodError(code.value, message, detail)
