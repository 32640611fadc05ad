"""Where a mirror goes."""

import re

import msgspec

from crushstore.errors import CrushstoreError
from crushstore.remote.credentials import Login

DEFAULT_REGION = "us-east-1"
FORMAT = 1


class Target(msgspec.Struct, frozen=True):
    login: Login
    bucket: str
    region: str = DEFAULT_REGION

    def __post_init__(self) -> None:
        if not re.fullmatch("[A-Za-z0-9_-]+", self.region):
            raise CrushstoreError(f"{self.region[:80]!r} is not the name of a region")

    @property
    def name(self) -> str:
        return f"{self.login.url}/{self.bucket}"


class Config(msgspec.Struct, frozen=True):
    """It holds the target's key, so only the cluster's hosts may read it."""

    format: int
    target: Target
    keep_deleted: bool


def decode_config(data: bytes) -> Config:
    config = msgspec.msgpack.decode(data, type=Config)
    if config.format != FORMAT:
        raise CrushstoreError("a newer release added this mirror. Upgrade crushstore on this host")
    return config


def split_address(address: str) -> tuple[str, str]:
    """The store's URL and the bucket."""
    found = re.fullmatch(r"(https?://[^/@]+)/([A-Za-z0-9][A-Za-z0-9._-]*)/?", address.strip())
    if not found:
        raise CrushstoreError("a mirror's address is a store and a whole bucket. Write it as https://HOST:PORT/BUCKET")
    return found[1], found[2]
