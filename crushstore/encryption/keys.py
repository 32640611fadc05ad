"""The keys that one client seals and opens with. It keeps the secrets in memory alone."""

import asyncio
from collections.abc import Callable

from crushstore.admin.calls import GetEpoch
from crushstore.client import Client
from crushstore.encryption.calls import held_by, held_here
from crushstore.encryption.keyring import MAX_KEYS, secrets_by_master
from crushstore.encryption.segments import Cipher, derive
from crushstore.errors import MethodError
from crushstore.placement.keys import Keyring

NOT_ENABLED = "EncryptionNotEnabled"
UNKNOWN_KEY = "UnknownEncryptionKey"
KEY_MISSING = "MasterKeyMissing"


class Keys:
    """A key's number is its generation and the place of its name in the keyring. It is never 0."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._secrets: list[bytes] = []
        self._fetching = asyncio.Lock()

    async def keyring(self, is_new_enough: Callable[[Keyring], bool] = bool) -> Keyring:
        """The one in hand if it will do, and else the latest."""
        keyring = self._client.map.keyring
        if keyring is None or not is_new_enough(keyring):
            await self._client.ask_monitor(GetEpoch())
            keyring = self._client.map.keyring
        if keyring is None:
            raise MethodError(
                NOT_ENABLED,
                "this cluster has no master key yet. Its administrator can make one with: "
                "crushstore encryption enable --recovery-file FILE",
            )
        return keyring

    async def secrets(self, generation: int) -> list[bytes]:
        """At least so many."""
        if len(self._secrets) < generation:
            async with self._fetching:
                if len(self._secrets) < generation:
                    await self._fetch(await self.keyring(lambda keyring: len(keyring.secrets) >= generation))
                if len(self._secrets) < generation:
                    raise MethodError(KEY_MISSING, f"the cluster's map has no generation {generation} of its keys")
        return self._secrets

    async def _fetch(self, keyring: Keyring) -> None:
        environment = self._client.environment
        while not (
            master := held_here(environment, keyring.master)
            or await held_by(environment, self._client.map.monitors, keyring.master)
        ):
            # The monitors let go of a master key once it is rotated.
            tried, keyring = keyring, await self.keyring(lambda _: False)
            if keyring.master == tried.master:
                raise MethodError(
                    KEY_MISSING,
                    "no monitor that is up has the master key. If its file is lost, run: "
                    "crushstore encryption rotate --recovery-file FILE",
                )
        self._secrets = secrets_by_master(keyring, master)

    async def number_of(self, name: str) -> int:
        """For new bytes."""
        keyring = await self.keyring(lambda keyring: name in keyring.names)
        if name not in keyring.names:
            raise MethodError(
                UNKNOWN_KEY, f"there is no key named {name[:80]!r}. To make one: crushstore encryption key add NAME"
            )
        await self.secrets(len(keyring.secrets))
        return len(keyring.secrets) * MAX_KEYS + keyring.names.index(name)

    async def cipher(self, number: int, salt: bytes) -> Cipher:
        """Each salt has a key of its own, so no key ever seals enough for two random nonces to meet."""
        generation, place = divmod(number, MAX_KEYS)
        named = derive((await self.secrets(generation))[generation - 1], b"key %d" % place)
        return Cipher(derive(named, salt))
