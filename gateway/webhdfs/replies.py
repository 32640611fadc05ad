"""WebHDFS's JSON, and its errors under the names of the Java exceptions that clients turn them into."""

from typing import Any

import msgspec

from crushstore import errors
from crushstore.access import AccessDeniedError
from crushstore.errors import CrushstoreError, MethodError
from crushstore.namespace.model.codes import Code
from gateway.http import Response

NOT_FOUND = 404, "java.io.FileNotFoundException"
EXISTS = 403, "org.apache.hadoop.fs.FileAlreadyExistsException"
BEING_WRITTEN = 403, "org.apache.hadoop.hdfs.protocol.AlreadyBeingCreatedException"
NOT_A_FOLDER = 403, "org.apache.hadoop.fs.ParentNotDirectoryException"
NOT_EMPTY = 403, "org.apache.hadoop.fs.PathIsNotEmptyDirectoryException"
DENIED = 403, "org.apache.hadoop.security.AccessControlException"
PAST_THE_END = 403, "java.io.EOFException"
INVALID = 400, "java.lang.IllegalArgumentException"
UNSUPPORTED = 400, "java.lang.UnsupportedOperationException"
FAILED = 403, "java.io.IOException"
UNAVAILABLE = 503, "java.io.IOException"
NO_ROOM = 403, "org.apache.hadoop.hdfs.protocol.DSQuotaExceededException"

_KINDS: dict[str, tuple[int, str]] = {
    Code.NO_SUCH_KEY: NOT_FOUND,
    Code.NO_SUCH_BUCKET: NOT_FOUND,
    Code.NO_SUCH_SNAPSHOT: NOT_FOUND,
    Code.READ_ONLY: DENIED,
    Code.EXISTS: EXISTS,
    Code.PRECONDITION_FAILED: EXISTS,
    Code.NOT_EMPTY: NOT_EMPTY,
    Code.NOT_A_FOLDER: NOT_A_FOLDER,
    Code.IS_A_FOLDER: EXISTS,
    Code.LOCKED: BEING_WRITTEN,
    Code.RETAINED: DENIED,
    Code.ENCRYPTED: DENIED,
    Code.INVALID_KEY: INVALID,
    Code.KEY_TOO_LONG: INVALID,
    Code.INVALID_ARGUMENT: INVALID,
    Code.INVALID_BUCKET_NAME: INVALID,
    Code.QUOTA_EXCEEDED: NO_ROOM,
    errors.FULL: NO_ROOM,
}


class RemoteError(CrushstoreError):
    def __init__(self, kind: tuple[int, str], message: str) -> None:
        super().__init__(message)
        self.kind = kind


def as_json(value: Any, status: int = 200) -> Response:
    """With no Content-Type: to parse one, Spark's Hadoop client needs a Jersey class that Spark does not ship."""
    return Response(status, {"X-Content-Type-Options": "nosniff"}, msgspec.json.encode(value))


def boolean(value: bool) -> Response:
    return as_json({"boolean": value})


def failure(error: CrushstoreError) -> Response:
    match error:
        case RemoteError():
            status, name = error.kind
        case AccessDeniedError():
            status, name = DENIED
        case MethodError():
            status, name = _KINDS.get(error.code, FAILED)
        case _:
            status, name = UNAVAILABLE
    thrown = {"exception": name.rpartition(".")[2], "javaClassName": name, "message": str(error)}
    return as_json({"RemoteException": thrown}, status)
