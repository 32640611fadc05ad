"""The errno that a program gets for each of the library's refusals."""

import errno
import logging
import os

from crushstore import errors
from crushstore.encryption.keys import KEY_MISSING
from crushstore.namespace.model.codes import Code

log = logging.getLogger(__name__)

_ORDINARY: dict[str, int] = {
    Code.NO_SUCH_KEY: errno.ENOENT,
    Code.EXISTS: errno.EEXIST,
    Code.PRECONDITION_FAILED: errno.EEXIST,
    Code.NOT_EMPTY: errno.ENOTEMPTY,
    Code.NOT_A_FOLDER: errno.ENOTDIR,
    Code.IS_A_FOLDER: errno.EISDIR,
    Code.KEY_TOO_LONG: errno.ENAMETOOLONG,
    Code.INVALID_KEY: errno.EINVAL,
    Code.INVALID_ARGUMENT: errno.EINVAL,
    Code.LOCKED: errno.EAGAIN,
    Code.TOO_MANY_LINKS: errno.EMLINK,
    Code.NO_SUCH_ATTRIBUTE: errno.ENODATA,
    Code.STALE: errno.ESTALE,
    Code.ACCESS_DENIED: errno.EACCES,
    Code.READ_ONLY: errno.EROFS,
    Code.NO_SUCH_SNAPSHOT: errno.ESTALE,
}
# An errno says too little about these, so the log gets the message.
_LOGGED: dict[str, int] = {
    Code.NO_SUCH_BUCKET: errno.ESTALE,
    Code.QUOTA_EXCEEDED: errno.EDQUOT,
    Code.RETAINED: errno.EPERM,
    Code.NOT_SUPPORTED: errno.EPERM,
    Code.ENCRYPTED: errno.EACCES,
    KEY_MISSING: errno.ENOKEY,
    Code.TOO_FRAGMENTED: errno.EFBIG,
    Code.TOO_MANY_OPEN: errno.ENFILE,
    errors.FULL: errno.ENOSPC,
    errors.TOO_LARGE: errno.ENOSPC,
}


class Refused(Exception):
    """The answer to a request is this errno."""

    def __init__(self, number: int) -> None:
        self.number = number

    def __str__(self) -> str:
        return os.strerror(self.number)


def errno_of(error: BaseException) -> int:
    if isinstance(error, Refused):
        return error.number
    code = error.code if isinstance(error, errors.MethodError) else ""
    if code in _ORDINARY:
        return _ORDINARY[code]
    log.warning("%s", error, exc_info=None if isinstance(error, errors.CrushstoreError) else error)
    return _LOGGED.get(code, errno.EIO)
