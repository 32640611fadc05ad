"""The actions that a policy can name, and the ACL permission that also allows each."""

BUCKET_PERMISSIONS = {
    "s3:ListBucket": "READ",
    "s3:ListBucketVersions": "READ",
    "s3:ListBucketMultipartUploads": "READ",
    "s3:PutObject": "WRITE",
    "s3:DeleteObject": "WRITE",
    "s3:GetBucketAcl": "READ_ACP",
    "s3:PutBucketAcl": "WRITE_ACP",
}
# Whoever may write a file by the bucket's ACL may also give it an ACL and tags as it is made.
NEW_FILE_PERMISSIONS = BUCKET_PERMISSIONS | {"s3:PutObjectAcl": "WRITE", "s3:PutObjectTagging": "WRITE"}
FILE_PERMISSIONS = {
    "s3:GetObject": "READ",
    "s3:GetObjectVersion": "READ",
    "s3:GetObjectAttributes": "READ",
    "s3:GetObjectVersionAttributes": "READ",
    "s3:GetObjectAcl": "READ_ACP",
    "s3:GetObjectVersionAcl": "READ_ACP",
    "s3:PutObjectAcl": "WRITE_ACP",
    "s3:PutObjectVersionAcl": "WRITE_ACP",
}
# No policy can take these from the bucket's owner, who could otherwise never undo it.
POLICY_ACTIONS = frozenset({"s3:GetBucketPolicy", "s3:PutBucketPolicy", "s3:DeleteBucketPolicy"})

_READ_AND_WRITTEN = """
    AccelerateConfiguration AnalyticsConfiguration BucketCORS BucketLogging BucketNotification
    BucketObjectLockConfiguration BucketOwnershipControls BucketPublicAccessBlock BucketRequestPayment BucketTagging
    BucketVersioning BucketWebsite EncryptionConfiguration IntelligentTieringConfiguration InventoryConfiguration
    LifecycleConfiguration MetricsConfiguration ObjectLegalHold ObjectRetention ObjectTagging ObjectVersionTagging
    ReplicationConfiguration
"""
_OTHERS = """
    AbortMultipartUpload BypassGovernanceRetention CreateBucket DeleteBucket DeleteBucketWebsite DeleteObjectTagging
    DeleteObjectVersion DeleteObjectVersionTagging GetBucketLocation GetBucketPolicyStatus GetObjectTorrent
    GetObjectVersionForReplication GetObjectVersionTorrent ListAllMyBuckets ListMultipartUploadParts
    ObjectOwnerOverrideToBucketOwner ReplicateDelete ReplicateObject ReplicateTags RestoreObject
"""
# Some name features that the gateway lacks, so that a policy written for AWS still loads.
ACTIONS = frozenset(
    action.lower()
    for action in (
        *BUCKET_PERMISSIONS,
        *FILE_PERMISSIONS,
        *POLICY_ACTIONS,
        *(f"s3:{verb}{noun}" for verb in ("Get", "Put") for noun in _READ_AND_WRITTEN.split()),
        *(f"s3:{name}" for name in _OTHERS.split()),
    )
)
