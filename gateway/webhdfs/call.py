"""One request, parsed, and the permissions that it has relied on."""

from urllib.parse import parse_qsl, unquote_to_bytes

from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.bucket_records import BucketInfo
from crushstore.namespace.records import Details, Head
from crushstore.tree import prefix_of
from gateway.access import Caller, allows, check, owner_of_new
from gateway.access.acl import ACL, load_grants
from gateway.access.conditions import Facts
from gateway.http import Request
from gateway.http.transfers import Transfers
from gateway.webhdfs.replies import INVALID, NOT_FOUND, RemoteError

ROOT = "/webhdfs/v1"
MAX_PARAMETERS = 64

Need = tuple[str, str | None, Head | None, Facts | None]


def split(path: str) -> tuple[str, str]:
    names = [name for name in path.split("/") if name]
    if path[:1] not in ("", "/") or "." in names or ".." in names:
        raise RemoteError(INVALID, f"{path!r} is not an absolute path without . and ..")
    return names[0] if names else "", "/".join(names[1:])


def to_read(key: str, head: Head | None) -> Need:
    return "s3:GetObject", key, head, None


def to_write(key: str) -> Need:
    return "s3:PutObject", key, None, None


def to_carry_over(key: str, details: Details, bucket_owner: str) -> list[Need]:
    """What S3 asks, beyond writing, of whoever makes a file with these tags and this ACL."""
    needs: list[Need] = []
    if tags := details.tags:
        facts: Facts = {f"s3:requestobjecttag/{name}": value for name, value in tags.items()}
        needs.append(("s3:PutObjectTagging", key, None, {**facts, "s3:requestobjecttagkeys": list(tags)}))
    grants = load_grants(details.attributes.get(ACL), details.owner)
    if any(grant.grantee not in (details.owner, bucket_owner) for grant in grants):
        needs.append(("s3:PutObjectAcl", key, None, None))
    return needs


def to_delete(key: str) -> Need:
    return "s3:DeleteObject", key, None, None


def to_list(key: str, *, deep: bool = False) -> Need:
    return "s3:ListBucket", None, None, {"s3:prefix": prefix_of(key)} | ({} if deep else {"s3:delimiter": "/"})


class Call:
    bucket: Bucket  # Set unless the path is the root.

    def __init__(self, request: Request, namespace: Namespace, transfers: Transfers, user: str | None) -> None:
        self.request = request
        self.namespace = namespace
        self.transfers = transfers
        self.caller = Caller(request, user)
        self._needs: list[Need] = []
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
        self.bucket = await self.namespace.bucket(self.bucket_name, guard=self._check_again, fresh=not self.key)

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

    def allows(self, need: Need) -> bool:
        return allows(self.caller, self.bucket.info, *need)

    def check(self, need: Need) -> None:
        check(self.caller, self.bucket.info, *need)

    async def require(self, *needs: Need) -> None:
        """Refuse only by the latest rules. Whenever a shard knows later ones, these needs are checked again."""
        self._needs = []
        if not all(map(self.allows, needs)):
            await self.bucket.refresh()
            for need in needs:
                self.check(need)
        self._needs = list(needs)

    def _check_again(self, info: BucketInfo) -> None:
        for need in self._needs:
            check(self.caller, info, *need)

    def new_details(self) -> Details:
        return Details(owner_of_new(self.bucket.info, self.caller.user))

    def not_found(self) -> RemoteError:
        return RemoteError(NOT_FOUND, f"File does not exist: {self.path}")
