"""Calls to monitors. Each keeps the master key in a file of its own, and hands it to the cluster's hosts."""

import asyncio
from collections.abc import Sequence

import msgspec

from crushstore.encryption.keyring import master_id
from crushstore.environment import Environment
from crushstore.errors import CrushstoreError, MethodError, UnavailableError
from crushstore.placement.cluster_map import Address
from crushstore.placement.keys import Keyring, MasterKey
from crushstore.tasks import ignore
from crushstore.wire.asking import ask_once
from crushstore.wire.call import Call
from crushstore.wire.messages import Failure, Reply

_ANSWER_SECONDS = 5


class GetMasterKey(Call[MasterKey | None]):
    id: bytes


class KeepMasterKey(Call[None]):
    master: MasterKey


class SetKeyring(Call[int]):
    """Refused unless the map's keyring is under the master key `replaces`. The map's names stay."""

    keyring: Keyring
    replaces: bytes


class AddKeyName(Call[int]):
    name: str


async def ask_one(environment: Environment, monitor: Address, call: GetMasterKey | KeepMasterKey) -> MasterKey | None:
    """These calls are about one monitor's own file, so no other can answer for it."""
    try:
        answer = await ask_once(environment.network, monitor, type(call).__name__, call, _ANSWER_SECONDS)
    except TimeoutError:
        answer = None
    match answer:
        case Reply(result=result):
            master: MasterKey | None = msgspec.msgpack.decode(result, type=MasterKey | None)
            return master
        case Failure(code=code, message=message):
            raise MethodError(code, message)
    raise UnavailableError(f"the monitor on {monitor.host} does not answer")


def held_here(environment: Environment, wanted: bytes) -> MasterKey | None:
    return next((master for master in environment.master_keys.load() if master_id(master) == wanted), None)


async def held_by(environment: Environment, monitors: Sequence[Address], wanted: bytes) -> MasterKey | None:
    """From whichever has it first."""
    asking = [asyncio.ensure_future(ask_one(environment, monitor, GetMasterKey(wanted))) for monitor in monitors]
    try:
        for answer in asyncio.as_completed(asking):
            try:
                master = await answer
            except CrushstoreError:
                continue
            if master and master_id(master) == wanted:
                return master
        return None
    finally:
        for task in asking:
            ignore(task)
            task.cancel()
