"""Access control lists. A bucket or file that has none stored gives its owner full control."""

import msgspec

ACL = "acl"  # The name of the bucket's document and of the file's attribute.
EVERYONE = "http://acs.amazonaws.com/groups/global/AllUsers"
SIGNED_IN = "http://acs.amazonaws.com/groups/global/AuthenticatedUsers"
LOG_DELIVERY = "http://acs.amazonaws.com/groups/s3/LogDelivery"
GROUPS = (EVERYONE, SIGNED_IN, LOG_DELIVERY)
PERMISSIONS = ("READ", "WRITE", "READ_ACP", "WRITE_ACP", "FULL_CONTROL")


class Grant(msgspec.Struct, frozen=True, array_like=True):
    grantee: str  # A user's name, or a group's URI.
    permission: str
    group: bool = False

    @property
    def public(self) -> bool:
        return self.group and self.grantee in (EVERYONE, SIGNED_IN)

    def covers(self, user: str | None) -> bool:
        if self.group:
            return self.grantee == EVERYONE or (self.grantee == SIGNED_IN and user is not None)
        return self.grantee == user


Grants = tuple[Grant, ...]
_decode = msgspec.msgpack.Decoder(Grants).decode


def private(owner: str) -> Grants:
    return (Grant(owner, "FULL_CONTROL"),)


def load_grants(stored: bytes | None, owner: str) -> Grants:
    return private(owner) if stored is None else _decode(stored)


def store_grants(grants: Grants, owner: str) -> bytes | None:
    return None if grants == private(owner) else msgspec.msgpack.encode(grants)
