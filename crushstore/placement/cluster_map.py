"""The cluster map: what every daemon and client needs to find data. Treat it, and its dicts, as immutable."""

from typing import Literal

import msgspec

from crushstore.errors import OUTDATED_MESSAGE, CrushstoreError
from crushstore.placement.features import KNOWN_FEATURES
from crushstore.placement.keys import Keyring

FIRST_FORMAT = 1
FOREVER_SECONDS = 1 << 32

Fullness = Literal["ok", "near_full", "no_backfill", "full"]


class Address(msgspec.Struct, frozen=True, array_like=True):
    """Where a daemon listens: `socket` is a name in its host's run folder, `endpoint` is for other hosts."""

    host: str
    socket: str
    endpoint: str = ""


class Osd(msgspec.Struct, frozen=True, omit_defaults=True):
    id: int
    address: Address
    disk: str  # The id written in its folder.
    drive: str  # The device under that folder, unique within the host.
    weight: int  # In thousandths; 1000 is a TiB by default.
    rack: str = ""
    up: bool = False
    inside: bool = True  # "In": CRUSH gives it data.
    boot: int = 0  # Chosen at random by the running process.
    fullness: Fullness = "ok"
    drained: bool = False  # Out by the operator's wish, so it stays out when it boots.

    @property
    def host(self) -> str:
        return self.address.host


class EtcdMember(msgspec.Struct, frozen=True, array_like=True):
    url: str
    certificate: str  # Self-signed. The other members trust exactly these.


class Settings(msgspec.Struct, frozen=True):
    copies: int = 3
    min_copies: int = 2
    heal_after_seconds: int = 300
    maintenance: bool = False
    scrub_interval_seconds: int = 7 * 24 * 3600
    garbage_delay_seconds: int = 60
    shard_split_bytes: int = 1 << 30
    coding: str = "auto"
    pack_after_seconds: int = 3600


class ClusterMap(msgspec.Struct, frozen=True):
    cluster: str
    epoch: int
    pg_bits: int
    terms: list[int]  # For each PG, the epoch that started its term.
    osds: dict[int, Osd]
    settings: Settings = Settings()
    monitors: tuple[Address, ...] = ()
    # The members of PGs whose data is not where it is wanted, primary first.
    pinned: dict[int, tuple[int, ...]] = {}
    # The balancer's exceptions to CRUSH: pairs of (instead of, use).
    moves: dict[int, tuple[tuple[int, int], ...]] = {}
    # PGs whose loss was accepted, with that epoch: whatever the primary holds becomes the PG.
    reborn: dict[int, int] = {}
    # Ids of clients that no OSD may serve.
    barred: tuple[int, ...] = ()
    # The etcd member beside each monitor, by host. Empty while the map is in the embedded file.
    etcd: dict[str, EtcdMember] = {}
    # The hosts that may open links to others, each with the id of its TLS key.
    hosts: dict[str, str] = {}
    # Those of them whose token allowed a monitor, until it is added.
    invited: tuple[str, ...] = ()
    # What `min_copies` rises to once every PG has that many copies, or 0.
    next_min_copies: int = 0
    # Ids are never reused, so a removed OSD's folder cannot be mistaken for a new one's.
    next_osd: int = 0
    # The names of the features in use: see `features`. It only grows.
    features: tuple[str, ...] = ()
    # The epoch of the first loss that images take notice of, or 0. The first release left zeros for earlier ones.
    first_noticed_loss: int = 0
    keyring: Keyring | None = None
    # One more for each feature. Release 0.1.0 drops `features` from a map that it passes on, but keeps this.
    # While a drive is filling up, the longest that any bucket's trash keeps a file.
    trash_seconds: int = FOREVER_SECONDS
    format: int = FIRST_FORMAT


def with_features(cluster_map: ClusterMap, features: tuple[str, ...]) -> ClusterMap:
    return msgspec.structs.replace(cluster_map, features=features, format=FIRST_FORMAT + len(features))


def as_known(cluster_map: ClusterMap, known: tuple[str, ...]) -> ClusterMap:
    """Drop the features whose fields this program has dropped, so that others can tell that the map is partial."""
    features = tuple(feature for feature in cluster_map.features if feature in known)
    return cluster_map if features == cluster_map.features else msgspec.structs.replace(cluster_map, features=features)


def is_partial(cluster_map: ClusterMap) -> bool:
    """Whether it came through a program that does not know all of its features."""
    return cluster_map.format > FIRST_FORMAT + len(cluster_map.features)


def encode_map(cluster_map: ClusterMap) -> bytes:
    return msgspec.msgpack.encode(cluster_map)


def decode_map(data: bytes) -> ClusterMap:
    cluster_map = msgspec.msgpack.decode(data, type=ClusterMap)
    if cluster_map.format > FIRST_FORMAT + len(KNOWN_FEATURES):
        raise CrushstoreError(f"the cluster map has format {cluster_map.format}. {OUTDATED_MESSAGE}")
    return cluster_map
