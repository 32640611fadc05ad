"""A bucket's default encryption."""

from crushstore.encryption.keyring import algorithm_and_key
from gateway.http import Response
from gateway.s3.body.payload import read_xml
from gateway.s3.documents import branch, leaf, leaves, xml_response
from gateway.s3.errors import S3Error, not_implemented
from gateway.s3.objects.server_keys import key_named
from gateway.s3.request import S3Request
from gateway.s3.settings import delete_document, set_document

_ROOT, _DEFAULT = "ServerSideEncryptionConfiguration", "ApplyServerSideEncryptionByDefault"
# On AWS it saves calls to KMS. Here no request makes one, so it is only kept, for tools that read it back.
_BUCKET_KEY = "bucket-key"


async def put_bucket_encryption(request: S3Request) -> Response:
    bucket = await request.settled_bucket("s3:PutEncryptionConfiguration")
    rule = (await read_xml(request, _ROOT)).only("Rule").child("Rule")
    blocked = rule.only(_DEFAULT, "BucketKeyEnabled", "BlockedEncryptionTypes").optional("BlockedEncryptionTypes")
    if blocked and set(blocked.texts("EncryptionType")) - {"NONE"}:
        raise not_implemented("Blocking a type of encryption")
    default = rule.child(_DEFAULT).only("SSEAlgorithm", "KMSMasterKeyID")
    key_name = key_named(default.child("SSEAlgorithm").value.strip(), default.text("KMSMasterKeyID") or None)
    await bucket.session.keys.number_of(key_name)
    await set_document(bucket, _BUCKET_KEY, b"" if rule.boolean("BucketKeyEnabled") else None, encryption=key_name)
    return Response()


async def get_bucket_encryption(request: S3Request) -> Response:
    settings = (await request.settled_bucket("s3:GetEncryptionConfiguration")).info.settings
    if settings.encryption is None:
        raise S3Error(f"{_ROOT}NotFoundError", "The bucket has no default encryption.")
    algorithm, key_id = algorithm_and_key(settings.encryption)
    default = branch(_DEFAULT, leaves(SSEAlgorithm=algorithm, KMSMasterKeyID=key_id))
    return xml_response(_ROOT, branch("Rule", default, leaf("BucketKeyEnabled", _BUCKET_KEY in settings.documents)))


async def delete_bucket_encryption(request: S3Request) -> Response:
    return await delete_document(request, "s3:PutEncryptionConfiguration", _BUCKET_KEY, encryption=None)
