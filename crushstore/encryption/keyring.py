"""The cluster's secrets as the map carries them: each under the master key, and under the recovery key. Pure.

The map has only the recovery key's public half, so a rotation needs no recovery file and leaves the old one good.
"""

from random import Random

from msgspec.structs import replace

from crushstore.encryption.segments import Cipher, derive
from crushstore.errors import CrushstoreError
from crushstore.placement.keys import KEYRING_FORMAT, Keyring, MasterKey, WrappedSecret

KEY_BYTES = 32
DEFAULT_KEY = ""  # The name of the key of SSE-S3.
MAX_KEYS = 1 << 10
MAX_GENERATIONS = 1000
OWN_ALGORITHM, NAMED_ALGORITHM = "AES256", "aws:kms"


def algorithm_and_key(key_name: str) -> tuple[str, str | None]:
    """As S3's headers and a policy's conditions name a key."""
    return (OWN_ALGORITHM, None) if key_name == DEFAULT_KEY else (NAMED_ALGORITHM, key_name)


def master_id(master: MasterKey) -> bytes:
    return derive(master.key, b"id")[:16]


def public_half(private: bytes) -> bytes:
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

    return X25519PrivateKey.from_private_bytes(private).public_key().public_bytes_raw()


def _agreed(private: bytes, public: bytes) -> Cipher:
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

    shared = X25519PrivateKey.from_private_bytes(private).exchange(X25519PublicKey.from_public_bytes(public))
    return Cipher(derive(shared, b"recovery"))


def _wrapping(master: MasterKey) -> Cipher:
    return Cipher(derive(master.key, b"wrap"))


def _readable(keyring: Keyring) -> Keyring:
    if keyring.format != KEYRING_FORMAT:
        raise CrushstoreError(f"the cluster's keys have format {keyring.format}. This release reads {KEYRING_FORMAT}")
    return keyring


def secrets_by_master(keyring: Keyring, master: MasterKey) -> list[bytes]:
    cipher = _wrapping(master)
    return [bytes(cipher.open(secret.under_master)) for secret in _readable(keyring).secrets]


def secrets_by_recovery(keyring: Keyring, recovery_key: bytes) -> list[bytes]:
    if public_half(recovery_key) != _readable(keyring).recovery:
        raise CrushstoreError("that recovery file is not the one that `encryption enable` wrote for this cluster")
    return [bytes(_agreed(recovery_key, secret.sender).open(secret.under_recovery)) for secret in keyring.secrets]


def empty_keyring(recovery_key: bytes) -> Keyring:
    return Keyring(b"", public_half(recovery_key), (), (DEFAULT_KEY,))


def next_generation(keyring: Keyring, secrets: list[bytes], random: Random) -> tuple[Keyring, MasterKey]:
    """A new secret for new bytes, and a new master key over all the secrets."""
    if len(secrets) >= MAX_GENERATIONS:
        raise CrushstoreError(f"the keys can be rotated {MAX_GENERATIONS} times")
    master = MasterKey(len(secrets) + 1, random.randbytes(KEY_BYTES))
    secret, sender, cipher = random.randbytes(KEY_BYTES), random.randbytes(KEY_BYTES), _wrapping(master)
    new = WrappedSecret(b"", public_half(sender), bytes(_agreed(sender, keyring.recovery).seal(secret, random)))
    wrapped = tuple(
        replace(old, under_master=bytes(cipher.seal(plain, random)))
        for old, plain in zip((*keyring.secrets, new), (*secrets, secret), strict=True)
    )
    return replace(keyring, master=master_id(master), secrets=wrapped), master
