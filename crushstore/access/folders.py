"""Judging what is done to a folder as a whole, so that nobody need visit each of its files."""

from crushstore.access.conditions import Facts
from crushstore.access.decision import Caller, allows_under
from crushstore.access.rules import OWNER_ENFORCED, rules_of
from crushstore.namespace.model.bucket_records import BucketInfo


def may_copy_whole(caller: Caller, info: BucketInfo, old: str, new: str, facts: Facts) -> bool:
    """Whether the caller may copy any file at all from one folder to the other. `facts` are those of the put.

    False says nothing of the files that are there. Each keeps its owner and ACL, so this opens no other user's file.
    """
    rules = rules_of(info)
    if rules.ownership != OWNER_ENFORCED and old != new:
        # A file may have grants, and a denial that is about its old path may be all that holds them in check.
        if rules.block.block_public_acls and not rules.block.ignore_public_acls:
            return False
        has_denials = rules.policy and not all(each.allows for each in rules.policy.statements)
        if has_denials and not allows_under(caller, info, "s3:PutObjectAcl", new, facts):
            return False
    return all(
        allows_under(caller, info, action, old, own_files_only=True)
        for action in ("s3:GetObject", "s3:GetObjectTagging")
    ) and all(allows_under(caller, info, action, new, facts) for action in ("s3:PutObject", "s3:PutObjectTagging"))


def may_move_whole(caller: Caller, info: BucketInfo, old: str, new: str, facts: Facts) -> bool:
    return allows_under(caller, info, "s3:DeleteObject", old) and may_copy_whole(caller, info, old, new, facts)
