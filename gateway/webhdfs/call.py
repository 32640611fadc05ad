"""One request, parsed, and the permissions that it has relied on."""

from urllib.parse import parse_qsl, unquote_to_bytes

from crushstore.access import Caller, owner_of_new
from crushstore.access.needs import Permit
from crushstore.namespace.api import Namespace
from crushstore.namespace.model.actors import Actor
from crushstore.namespace.model.bucket_records import User
from crushstore.namespace.model.records import Details
from gateway.http import Request
from gateway.http.transfers import Transfers
from gateway.webhdfs.replies import INVALID, NOT_FOUND, RemoteError

ROOT = "/webhdfs/v1"
MAX_PARAMETERS = 64


def split(path: str) -> tuple[str, str]:
    names = [name for name in path.split("/") if name]
    if path[:1] not in ("", "/") or "." in names or ".." in names:
        raise RemoteError(INVALID, f"{path!r} is not an absolute path without . and ..")
    return names[0] if names else "", "/".join(names[1:])


class Call(Permit):
    """Its `bucket` is set unless the path is the root."""

    def __init__(self, request: Request, namespace: Namespace, transfers: Transfers, user: User | None) -> None:
        self.request = request
        self.namespace = namespace
        self.transfers = transfers
        self.caller = Caller(request, user)
        path, _, query = request.target.partition("?")
        if not f"{path}/".startswith(f"{ROOT}/"):
            raise RemoteError(NOT_FOUND, f"WebHDFS is under {ROOT}/")
        try:
            self.path = unquote_to_bytes(path.removeprefix(ROOT).encode("latin-1")).decode()
            pairs = parse_qsl(query.encode("latin-1").decode(), errors="strict", max_num_fields=MAX_PARAMETERS)
        except ValueError as error:
            raise RemoteError(INVALID, f"the URL is malformed: {error}") from None
        self.parameters = {name.lower(): value for name, value in pairs}
        self.bucket_name, self.key = split(self.path)

    async def open_bucket(self) -> None:
        actor = Actor(self.caller.user or "", "webhdfs", self.request.address)
        super().__init__(self.caller, await self.namespace.bucket(self.bucket_name, fresh=not self.key, actor=actor))

    def flag(self, name: str) -> bool:
        value = self.parameters.get(name, "false").lower()
        if value not in ("true", "false"):
            raise RemoteError(INVALID, f"{name} must be true or false, not {value!r}")
        return value == "true"

    def number(self, name: str) -> int | None:
        if (value := self.parameters.get(name)) is None:
            return None
        if not (value.isascii() and value.isdigit() and len(value) < 20):
            raise RemoteError(INVALID, f"{name} must be a number from 0 up, not {value!r}")
        return int(value)

    def new_details(self) -> Details:
        return Details(owner_of_new(self.bucket.info, self.caller.user))

    def not_found(self) -> RemoteError:
        return RemoteError(NOT_FOUND, f"File does not exist: {self.path}")
