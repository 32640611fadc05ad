"""A feed's entries as S3's events, and the rules that choose among them. Pure."""

from urllib.parse import quote_plus

import msgspec

from crushstore.host.config import REGION
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.feed import Entry
from crushstore.wire.dates import iso_time

_CREATED = {"PostObject": "Post", "CopyObject": "Copy", "CompleteMultipartUpload": "CompleteMultipartUpload"}
_UPDATED = {
    "PutObjectTagging": "ObjectTagging:Put",
    "DeleteObjectTagging": "ObjectTagging:Delete",
    "PutObjectAcl": "ObjectAcl:Put",
    "PutObjectRetention": "ObjectRetention:Put",
}
_REMOVED = [
    f"{kind}:{how}" for kind in ("ObjectRemoved", "LifecycleExpiration") for how in ("Delete", "DeleteMarkerCreated")
]
_NAMES = [*(f"ObjectCreated:{how}" for how in ("Put", *_CREATED.values())), *_REMOVED, *_UPDATED.values()]
_FAMILIES = ("ObjectCreated", "ObjectRemoved", "LifecycleExpiration", "ObjectTagging")
EVENTS = frozenset(f"s3:{name}" for name in (*_NAMES, *(f"{family}:*" for family in _FAMILIES)))


class Rule(msgspec.Struct, frozen=True, array_like=True):
    id: str
    webhook: str
    events: tuple[str, ...]  # Of `EVENTS`.
    prefix: str = ""
    suffix: str = ""

    def takes(self, name: str) -> bool:
        return f"s3:{name}" in self.events or f"s3:{name.partition(':')[0]}:*" in self.events

    def overlaps(self, other: Rule) -> bool:
        """Whether one event could match both, which S3 refuses."""
        return (
            (self.prefix.startswith(other.prefix) or other.prefix.startswith(self.prefix))
            and (self.suffix.endswith(other.suffix) or other.suffix.endswith(self.suffix))
            and any(self.takes(name) and other.takes(name) for name in _NAMES)
        )


def name_of(entry: Entry) -> str | None:
    """None for a change that S3 has no event for, such as a `chmod`."""
    operation = entry.actor.operation if entry.actor else ""
    if not entry.key or entry.whole:
        return None
    if entry.gone:
        kind = "LifecycleExpiration" if entry.action == "expire" else "ObjectRemoved"
        return f"{kind}:{'DeleteMarkerCreated' if entry.marker else 'Delete'}"
    if entry.action == "update":
        return _UPDATED.get(operation)
    return f"ObjectCreated:{'Copy' if entry.other else _CREATED.get(operation, 'Put')}"


def message_of(entry: Entry, info: BucketInfo, rules: list[Rule]) -> bytes | None:
    """What to send for an entry, if a rule wants it."""
    name, key, actor = name_of(entry), entry.key, entry.actor
    wanting = (rule for rule in rules if key.startswith(rule.prefix) and key.endswith(rule.suffix))
    if not (rule := name and next((rule for rule in wanting if rule.takes(name)), None)):
        return None
    file: dict[str, object] = {"key": quote_plus(key, safe="/")}
    if not entry.gone:
        file |= {"size": entry.size, "eTag": entry.etag}
    if entry.version:
        file["versionId"] = entry.version
    file["sequencer"] = f"{entry.era:016X}{entry.sequence:016X}"
    bucket = {"name": info.name, "ownerIdentity": {"principalId": info.owner}, "arn": f"arn:aws:s3:::{info.name}"}
    record = {
        "eventVersion": "2.1",
        "eventSource": "aws:s3",
        "awsRegion": REGION,
        "eventTime": iso_time(entry.time_ns // 10**6 * 10**6),
        "eventName": name,
        "userIdentity": {"principalId": (actor.user or "anonymous") if actor else "cluster"},
        "requestParameters": {"sourceIPAddress": actor.address if actor else ""},
        "responseElements": {},
        "s3": {"s3SchemaVersion": "1.0", "configurationId": rule.id, "bucket": bucket, "object": file},
    }
    return msgspec.json.encode({"Records": [record]})
