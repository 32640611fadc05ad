"""A bucket's access settings, parsed once for each generation."""

import msgspec

from crushstore.access.acl import ACL, load_grants
from crushstore.access.policy import Policy
from crushstore.namespace.model.bucket_records import BucketInfo

# Names of the bucket's documents.
POLICY = "policy"
OWNERSHIP = "ownership"
PUBLIC_ACCESS_BLOCK = "public-access-block"
TEAM = "team"  # There from the first share on, so that files stay the team's after the last is revoked.

OWNER_ENFORCED = "BucketOwnerEnforced"
OWNER_PREFERRED = "BucketOwnerPreferred"
OBJECT_WRITER = "ObjectWriter"
CACHED_BUCKETS = 256


class PublicAccessBlock(msgspec.Struct, frozen=True, rename="pascal"):
    block_public_acls: bool = False
    ignore_public_acls: bool = False
    block_public_policy: bool = False
    restrict_public_buckets: bool = False


class Rules:
    def __init__(self, info: BucketInfo) -> None:
        documents = self.documents = info.settings.documents
        self.policy = Policy(documents[POLICY], info.name) if POLICY in documents else None
        self.team = TEAM in documents
        self.grants = load_grants(documents.get(ACL), info.owner)
        self.ownership = documents.get(OWNERSHIP, b"").decode() or OBJECT_WRITER
        self.block = msgspec.json.decode(documents.get(PUBLIC_ACCESS_BLOCK, b"{}"), type=PublicAccessBlock)


_cache: dict[tuple[int, int], Rules] = {}


def rules_of(info: BucketInfo) -> Rules:
    rules = _cache.get((info.id, info.generation))
    documents = info.settings.documents
    if rules is None or (rules.documents is not documents and rules.documents != documents):
        if len(_cache) >= CACHED_BUCKETS:
            del _cache[next(iter(_cache))]
        rules = _cache[info.id, info.generation] = Rules(info)
    rules.documents = documents
    return rules
