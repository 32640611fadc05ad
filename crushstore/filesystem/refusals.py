"""The cluster's refusals as the `OSError`s that fsspec's callers expect."""

import errno
from types import TracebackType

from crushstore import errors
from crushstore.namespace.model.codes import Code

_NUMBERS: dict[str, int] = {
    Code.NO_SUCH_KEY: errno.ENOENT,
    Code.NO_SUCH_BUCKET: errno.ENOENT,
    Code.NO_SUCH_SNAPSHOT: errno.ENOENT,
    Code.READ_ONLY: errno.EROFS,
    Code.BUCKET_EXISTS: errno.EEXIST,
    Code.EXISTS: errno.EEXIST,
    Code.PRECONDITION_FAILED: errno.EEXIST,
    Code.BUCKET_NOT_EMPTY: errno.ENOTEMPTY,
    Code.NOT_EMPTY: errno.ENOTEMPTY,
    Code.NOT_A_FOLDER: errno.ENOTDIR,
    Code.IS_A_FOLDER: errno.EISDIR,
    Code.STALE: errno.EEXIST,
    Code.LOCKED: errno.EBUSY,
    Code.RETAINED: errno.EPERM,
    Code.ACCESS_DENIED: errno.EACCES,
    Code.ENCRYPTED: errno.EACCES,
    Code.QUOTA_EXCEEDED: errno.EDQUOT,
    Code.KEY_TOO_LONG: errno.ENAMETOOLONG,
    Code.INVALID_KEY: errno.EINVAL,
    Code.INVALID_BUCKET_NAME: errno.EINVAL,
    Code.INVALID_ARGUMENT: errno.EINVAL,
    errors.FULL: errno.ENOSPC,
}


class AsOsError:
    """An outage stays a `CrushstoreError`: fsspec takes any `OSError` to mean that a path is not there."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, errors.MethodError) and error.code in _NUMBERS:
            raise OSError(_NUMBERS[error.code], str(error), self._path) from None
