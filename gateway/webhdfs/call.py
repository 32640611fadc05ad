"""One request, parsed, and the permissions that it has relied on."""

from collections.abc import Callable
from urllib.parse import parse_qsl, unquote_to_bytes

from crushstore.access import may_move_whole
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.actors import Actor
from crushstore.namespace.model.bucket_records import BucketInfo, User
from crushstore.namespace.model.records import Details, Head
from crushstore.namespace.tree import prefix_of
from gateway.access import AccessDeniedError, Caller, check, owner_of_new, refuse_if_blocked
from gateway.access.acl import ACL, load_grants
from gateway.access.conditions import Facts, facts_of_requested_tags
from gateway.http import Request
from gateway.http.transfers import Transfers
from gateway.webhdfs.replies import INVALID, NOT_FOUND, RemoteError

ROOT = "/webhdfs/v1"
MAX_PARAMETERS = 64

Need = Callable[[Caller, BucketInfo], None]  # Raises to refuse.


def split(path: str) -> tuple[str, str]:
    names = [name for name in path.split("/") if name]
    if path[:1] not in ("", "/") or "." in names or ".." in names:
        raise RemoteError(INVALID, f"{path!r} is not an absolute path without . and ..")
    return names[0] if names else "", "/".join(names[1:])


def _to(action: str, key: str | None, head: Head | None = None, facts: Facts | None = None) -> Need:
    return lambda caller, info: check(caller, info, action, key, head, facts)


def to_read(key: str, head: Head | None) -> Need:
    return _to("s3:GetObject", key, head)


def _facts_of_put(replace: bool, tags: dict[str, str]) -> Facts:
    """What a policy would know of the PutObject that has the same effect."""
    return {
        "s3:objectcreationoperation": "true",
        "s3:if-none-match": [] if replace else "*",
        **facts_of_requested_tags(tags),
    }


def to_write(key: str, *, replace: bool) -> Need:
    return _to("s3:PutObject", key, None, _facts_of_put(replace, {}))


def to_carry_over(old: str, new: str, head: Head, *, replace: bool) -> Need:
    """What S3 asks of whoever copies a file, and gives the copy the same tags and ACL."""
    details = head.details
    facts, grants = _facts_of_put(replace, details.tags), load_grants(details.attributes.get(ACL), details.owner)

    def need(caller: Caller, info: BucketInfo) -> None:
        if head.size or not old.endswith("/"):
            check(caller, info, "s3:GetObject", old, head)
        check(caller, info, "s3:PutObject", new, None, facts)
        if details.tags:
            check(caller, info, "s3:GetObjectTagging", old, head)
            check(caller, info, "s3:PutObjectTagging", new, None, facts)
        if any(grant.grantee not in (details.owner, info.owner) for grant in grants):
            check(caller, info, "s3:PutObjectAcl", new, None, facts)
            refuse_if_blocked(info, grants)

    return need


def to_delete(key: str) -> Need:
    return _to("s3:DeleteObject", key)


def to_list(key: str, *, deep: bool = False) -> Need:
    return _to("s3:ListBucket", None, None, {"s3:prefix": prefix_of(key)} | ({} if deep else {"s3:delimiter": "/"}))


class Call:
    bucket: Bucket  # Set unless the path is the root.

    def __init__(self, request: Request, namespace: Namespace, transfers: Transfers, user: User | None) -> None:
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
        actor = Actor(self.caller.user or "", "webhdfs", self.request.address)
        self.bucket = await self.namespace.bucket(
            self.bucket_name, guard=self._check_again, fresh=not self.key, actor=actor
        )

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
        try:
            self.check(need)
        except AccessDeniedError:
            return False
        return True

    def check(self, need: Need) -> None:
        need(self.caller, self.bucket.info)

    def may_move_whole(self, old: str, new: str, *, replace: bool) -> bool:
        return may_move_whole(self.caller, self.bucket.info, old, new, _facts_of_put(replace, {}))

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
            need(self.caller, info)

    def new_details(self) -> Details:
        return Details(owner_of_new(self.bucket.info, self.caller.user))

    def not_found(self) -> RemoteError:
        return RemoteError(NOT_FOUND, f"File does not exist: {self.path}")
