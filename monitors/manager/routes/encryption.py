"""Routes for the keys that the cluster holds."""

import msgspec
from fastapi import APIRouter, Request, Response

from crushstore.encryption import admin
from crushstore.encryption.keyring import KEY_BYTES
from monitors.manager.callers import OwnBucket, TheNamespace
from monitors.manager.replies import BYTES, Body, reply, returns

router = APIRouter(prefix="/api", tags=["Encryption"])

_THE_FILE = "the body"


class NewKeyName(Body):
    name: str


class Default(Body):
    key: str | None


class Keys(msgspec.Struct):
    enabled: bool
    generation: int
    keys: list[str]


@router.get("/encryption", responses=returns(Keys))
async def get_encryption(namespace: TheNamespace) -> Response:
    """Whether the cluster has a master key, and the named keys."""
    keyring = await admin.latest_keyring(namespace.client)
    return reply(Keys(True, len(keyring.secrets), [*keyring.names[1:]]) if keyring else Keys(False, 0, []))


@router.post("/encryption/recovery-file", responses=returns(None) | {200: {"description": "The file", **BYTES}})
async def make_recovery_file(namespace: TheNamespace) -> Response:
    """A new recovery file. It changes nothing, so it can be put somewhere safe before anything depends on it."""
    client = namespace.client
    text = admin.encode_recovery(client.map.cluster, client.environment.random.randbytes(KEY_BYTES))
    return Response(text, media_type="application/octet-stream")


@router.post("/encryption/enable", responses=returns(Keys), openapi_extra={"requestBody": BYTES})
async def enable_encryption(request: Request, namespace: TheNamespace) -> Response:
    """Make the cluster's master key. The body is the recovery file, which alone can stand in for that key."""
    recovery_key = admin.decode_recovery(await request.body(), _THE_FILE)
    await admin.check_not_enabled(namespace.client)
    await admin.start_keyring(namespace.client, recovery_key)
    return await get_encryption(namespace)


@router.post("/encryption/rotate", responses=returns(Keys), openapi_extra={"requestBody": BYTES})
async def rotate_encryption(request: Request, namespace: TheNamespace) -> Response:
    """Replace the master key. If it is lost, send the recovery file as the body."""
    text = await request.body()
    await admin.rotate(namespace.client, admin.decode_recovery(text, _THE_FILE) if text else None)
    return await get_encryption(namespace)


@router.post("/encryption/keys", responses=returns(Keys))
async def add_encryption_key(namespace: TheNamespace, body: NewKeyName) -> Response:
    """Add a key that uploads and buckets can name."""
    await admin.add_key(namespace.client, body.name)
    return await get_encryption(namespace)


@router.put("/buckets/{bucket}/encryption", responses=returns(None))
async def encrypt_bucket(_: TheNamespace, found: OwnBucket, body: Default) -> Response:
    """Encrypt what is written from now on. The cluster's own key has the empty name, and null stops it."""
    await found.encrypt(body.key)
    return reply(None)
