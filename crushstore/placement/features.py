"""The stored forms and calls that are newer than the first release.

Old code skips a field that it does not know, and writes the record back without it. So a new form is written only
once the map lists its feature, which happens by itself when every daemon knows it, and is never undone. From then on
older programs are refused. Reading a new form needs no check.

A client asks `Feature.X in client.map.features`, and a method `Feature.X in stored.features`.
"""

from collections.abc import Collection
from enum import StrEnum

from crushstore.errors import NOT_UPGRADED, MethodError


class Feature(StrEnum):
    """The values are stored in the map, so a released one never changes or goes."""

    ENCRYPTION = "encryption"  # The keyring, sealed runs and bodies, and a bucket's default key.
    FEED = "feed"  # Entries that tell of changes, their consumers, and the log of users and buckets.
    FOLDERS = "folders"  # Buckets whose keys are placed by folder, with hints and a table of prefixes.
    GATE = "gate"  # Every program says which features it knows.
    EDITS = "edits"  # Punched holes, sparse puts, checks for room, and versions that count shared bytes once.
    IMAGE_LOSS = "image-loss"  # Images that know what they lost, backups of their catalog, and digests of snapshots.
    PACKING = "packing"  # Stubs, fragments, and values that are compressed.
    TEAMS = "teams"  # Groups, further keys, shares, and users who may not make buckets.
    UNDO = "undo"  # Claims on chunks, the trash and snapshots.


# What this code knows, and what a new cluster uses from its first map.
KNOWN_FEATURES: tuple[str, ...] = tuple(sorted(feature.value for feature in Feature))


def require_feature(in_use: Collection[str], feature: Feature, what: str) -> None:
    """Refuse `what`, such as "a snapshot", while part of the cluster would not understand it."""
    if feature not in in_use:
        raise MethodError(
            NOT_UPGRADED,
            f"{what} needs the feature '{feature}', which turns on once every daemon runs a release that has it. "
            "Upgrade crushstore on each host and run: crushstore restart. To see which are left: crushstore status",
        )
