"""What the map says of encryption, and where a host keeps the master key, which is never in the map."""

from typing import Protocol

import msgspec

KEYRING_FORMAT = 1


class WrappedSecret(msgspec.Struct, frozen=True, array_like=True):
    under_master: bytes
    sender: bytes  # The public key that was agreed with the recovery key.
    under_recovery: bytes


class Keyring(msgspec.Struct, frozen=True):
    """Stored bytes name a secret and a key by position, so both lists only grow."""

    master: bytes  # Its id.
    recovery: bytes  # The recovery key's public half.
    secrets: tuple[WrappedSecret, ...]  # One for each generation.
    names: tuple[str, ...]
    format: int = KEYRING_FORMAT


class MasterKey(msgspec.Struct, frozen=True):
    generation: int
    key: bytes

    def __repr__(self) -> str:
        return f"MasterKey({self.generation})"


class MasterKeyStore(Protocol):
    """It holds more than one only during a rotation."""

    def load(self) -> list[MasterKey]: ...

    def save(self, keys: list[MasterKey]) -> None: ...


class MasterKeysInMemory:
    def __init__(self) -> None:
        self._keys: list[MasterKey] = []

    def load(self) -> list[MasterKey]:
        return list(self._keys)

    def save(self, keys: list[MasterKey]) -> None:
        self._keys = list(keys)
