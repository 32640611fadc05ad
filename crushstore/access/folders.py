"""Judging a folder's rename as a whole, so that nobody need visit each of its files."""

from crushstore.access.conditions import Facts
from crushstore.access.decision import Caller, allows
from crushstore.access.policy import ARN_PREFIX, principals_of
from crushstore.access.rules import OWNER_ENFORCED, rules_of
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.records import Details, Head


def may_move_whole(caller: Caller, info: BucketInfo, old: str, new: str, facts: Facts) -> bool:
    """Whether the caller may move any file at all from one folder to the other. `facts` are those of the put.

    False says nothing of the files that are there. Each keeps its owner and ACL, so a move opens no other user's file.
    """
    rules, statements = rules_of(info), []
    if rules.policy:
        statements, principals, known = rules.policy.statements, principals_of(caller.identity), caller.facts()
        folders = [f"{ARN_PREFIX}{info.name}/{folder}" for folder in (old, new)]
        if not all(each.is_alike_under(principals, folder, known) for each in statements for folder in folders):
            return False
    any_file = Head(0, 1, "", Details(info.owner))
    if rules.ownership != OWNER_ENFORCED:
        # A file may have grants, and a denial that is about its old path may be all that holds them in check.
        if rules.block.block_public_acls and not rules.block.ignore_public_acls:
            return False
        if not all(each.allows for each in statements) and not allows(
            caller, info, "s3:PutObjectAcl", new, None, facts
        ):
            return False
    return (
        allows(caller, info, "s3:DeleteObject", old)
        and all(allows(caller, info, action, old, any_file) for action in ("s3:GetObject", "s3:GetObjectTagging"))
        and all(allows(caller, info, action, new, None, facts) for action in ("s3:PutObject", "s3:PutObjectTagging"))
    )
