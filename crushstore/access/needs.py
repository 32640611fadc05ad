"""What S3 would ask of a call with the same effect, for the front ends that are not S3."""

from collections.abc import Callable

from crushstore.access.acl import ACL, load_grants
from crushstore.access.conditions import Facts, facts_of_requested_tags
from crushstore.access.decision import AccessDeniedError, Caller, allows, allows_under, check, refuse_if_blocked
from crushstore.access.folders import may_copy_whole, may_move_whole
from crushstore.encryption.keyring import algorithm_and_key
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.records import Details, Head, Seal

type Need = Callable[[Caller, BucketInfo], None]  # Raises to refuse.


def to_do(action: str, key: str | None = None, head: Head | None = None, facts: Facts | None = None) -> Need:
    return lambda caller, info: check(caller, info, action, key, head, facts)


def to_read(key: str, head: Head | None) -> Need:
    return to_do("s3:GetObject", key, head)


def _facts_of_put(replace: bool, tags: dict[str, str]) -> Facts:
    """What a policy would know of the PutObject that has the same effect."""
    return {
        "s3:objectcreationoperation": "true",
        "s3:if-none-match": [] if replace else "*",
        **facts_of_requested_tags(tags),
    }


def _facts_of_seal(seal: Seal) -> Facts:
    algorithm, key_name = algorithm_and_key(seal.key)
    return {
        "s3:x-amz-server-side-encryption": algorithm,
        "s3:x-amz-server-side-encryption-aws-kms-key-id": key_name or [],
    }


def to_write(key: str, *, replace: bool, details: Details | None = None) -> Need:
    def need(caller: Caller, info: BucketInfo) -> None:
        facts = _facts_of_put(replace, details.tags if details else {})
        if details and details.seal:
            facts = {**facts, **_facts_of_seal(details.seal)}
        check(caller, info, "s3:PutObject", key, None, facts)
        if details and details.tags:
            check(caller, info, "s3:PutObjectTagging", key, None, facts)
        if details and details.retention:
            check(caller, info, "s3:PutObjectRetention", key, None, facts)
        if details and details.legal_hold is not None:
            check(caller, info, "s3:PutObjectLegalHold", key, None, facts)

    return need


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


def _refusing(allowed: Callable[[Caller, BucketInfo], bool], what: str) -> Need:
    def need(caller: Caller, info: BucketInfo) -> None:
        if not allowed(caller, info):
            raise AccessDeniedError(f"Access denied: {what.replace('BUCKET', info.name, 1)}.")

    return need


def to_do_under(prefix: str, *actions: str, own_files_only: bool = True) -> Need:
    return _refusing(
        lambda caller, info: all(
            allows_under(caller, info, action, prefix, _facts_of_put(True, {}), own_files_only=own_files_only)
            for action in actions
        ),
        f"in BUCKET/{prefix}, this needs {' and '.join(actions)} for every file",
    )


def to_restore(old: str, new: str) -> Need:
    """To put back what has been under one prefix at another, or the same, in place of what is there."""
    return _refusing(
        lambda caller, info: (
            may_copy_whole(caller, info, old, new, _facts_of_put(True, {}))
            and allows_under(caller, info, "s3:DeleteObject", new)
        ),
        f"restoring to BUCKET/{new} needs the right to read, write and delete every file there",
    )


def to_own(what: str, *, changes: bool = True) -> Need:
    """For what S3 has no action for. It takes the bucket's owner, with a key that could change or read the policy."""
    action = "s3:PutBucketPolicy" if changes else "s3:GetBucketPolicy"
    return _refusing(
        lambda caller, info: caller.user == info.owner and allows(caller, info, action),
        f"only the owner of BUCKET, with a key to all of it, may {what}",
    )


def to_delete(key: str) -> Need:
    return to_do("s3:DeleteObject", key)


def to_list_keys(prefix: str, delimiter: str = "", action: str = "s3:ListBucket") -> Need:
    return to_do(action, None, None, {"s3:prefix": prefix} | ({"s3:delimiter": delimiter} if delimiter else {}))


def to_list(folder: str, *, deep: bool = False) -> Need:
    """`folder` has no slash at its end."""
    return to_list_keys(folder and f"{folder}/", "" if deep else "/")


class Permit:
    """A bucket's handle in a caller's hands, and the permissions that its next calls rely on."""

    __slots__ = ("_needs", "bucket", "caller")

    def __init__(self, caller: Caller, bucket: Bucket) -> None:
        self.caller = caller
        self.bucket = bucket
        self._needs: tuple[Need, ...] = ()
        bucket.guard = self._check_again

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
        self._needs = ()
        if not all(map(self.allows, needs)):
            await self.bucket.refresh()
            for need in needs:
                self.check(need)
        self._needs = needs

    def _check_again(self, info: BucketInfo) -> None:
        for need in self._needs:
            need(self.caller, info)
