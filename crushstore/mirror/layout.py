"""How files lie in a mirror. Pure.

A file is an ordinary object under its own key, with as much in S3's headers as they can say. One more header holds its
label, which says everything exactly. What S3 has no room for lies under `OWN`.
"""

import re
from base64 import b64decode, b64encode
from hashlib import sha256
from urllib.parse import quote, urlencode

import msgspec
from msgspec.structs import replace

from crushstore.errors import CrushstoreError
from crushstore.mirror.store.protocol import Headers, Stored
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.file.content_types import content_type_of
from crushstore.namespace.model.file.metadata import HEADER_ATTRIBUTES, shown_metadata
from crushstore.namespace.model.records import ACL_ATTRIBUTE, Details, Head, Posix, Seal

FORMAT = 1
OWN = ".crushstore-mirror/"
FILES = f"{OWN}files/"  # Those whose keys S3 would refuse or change.
LABELS = f"{OWN}labels/"  # Those that fit in no header.
NAMES = f"{OWN}names/"  # Of each file that has hard links.
TOP = ""  # The key that stands for the bucket's top folder.

METADATA = "x-amz-meta-"
# With "attrs" in its name, a crushstore drops it if the object's bytes are changed there.
LABEL_HEADER = f"{METADATA}crushstore-attrs"
ENCRYPT = {"x-amz-server-side-encryption": "AES256"}

MAX_KEY_BYTES = 1024
MAX_METADATA_BYTES = 2 << 10
MAX_TAGS = 10
_STORED_HEADER_BYTES = 512  # Each. A request's headers may take 8 KiB in all.
_TAGGING_BYTES = 2 << 10
_ELSEWHERE = "@"
_DOTS = re.compile(r"(?:\A|/)\.\.?(?:/|\Z)")
_NAME = re.compile(r"[a-z0-9._-]+")
_VALUE = re.compile(r"[!-~]+(?: [!-~]+)*")  # What passes through HTTP and its signature unchanged.
_TAG = re.compile(r"(?!aws:)[\w +=.:/@-]*")


class Label(msgspec.Struct, array_like=True, omit_defaults=True):
    format: int
    size: int
    etag: str
    modified_ns: int = 0
    owner: str = ""
    content_type: str = ""
    attributes: dict[str, bytes] = {}
    metadata: dict[str, str] = {}
    posix: Posix | None = None
    tags: dict[str, str] = {}
    link: int = 0  # The same for all names of a file that has hard links.
    key: str | None = None  # If the object has another.
    ciphertext: bool = False  # The bytes are sealed with a customer's key, and carried as they are.
    sealed: bool = False  # It was encrypted, or its bucket was.

    @property
    def link_target(self) -> bytes:
        """As in s3fs, it is the object's bytes."""
        return self.posix.target if self.posix and not self.size else b""

    @property
    def content(self) -> tuple[int, str, bytes]:
        return self.size, self.etag, self.link_target

    def details(self, info: BucketInfo, now_ns: int) -> Details:
        """For a file that is restored into that bucket."""
        posix = self.posix and replace(self.posix, ctime_ns=now_ns)
        details = Details(self.owner or info.owner, self.ciphertext, self.content_type, self.attributes, self.metadata)
        details.posix, details.tags = posix, self.tags
        details.seal = Seal(info.settings.encryption or "") if self.sealed else None
        return details


def digest(data: bytes) -> str:
    return sha256(data).hexdigest()


def object_key(key: str) -> str:
    is_odd = key == TOP or f"{key}/".startswith(OWN) or len(key.encode()) > MAX_KEY_BYTES or _DOTS.search(key)
    return FILES + digest(key.encode()) if is_odd else key


def labels_of(at: str) -> str:
    return f"{LABELS}{digest(at.encode())}/"


def names_of(file_id: int) -> str:
    return f"{NAMES}{file_id:016x}/"


def content_of(head: Head) -> tuple[int, str, bytes]:
    return label_of(TOP, head).content


def _in_order[Name: (str, bytes), Value](pairs: dict[Name, Value]) -> dict[Name, Value]:
    """Equal labels must encode alike, since a digest names one."""
    return {name: pairs[name] for name in sorted(pairs)}


def label_of(key: str, head: Head, *, sealed: bool = False) -> Label:
    """ACLs and retention are the cluster's own. No restore can keep a `ctime`, and every rename changes it."""
    details = head.details
    return Label(
        FORMAT,
        head.size,
        head.etag,
        head.modified_ns,
        details.owner,
        details.content_type,
        _in_order({name: value for name, value in details.attributes.items() if name != ACL_ATTRIBUTE}),
        _in_order(details.metadata),
        details.posix and replace(details.posix, ctime_ns=0, xattrs=_in_order(details.posix.xattrs)),
        _in_order(details.tags),
        head.file_id if head.links else 0,
        None if object_key(key) == key else key,
        details.encrypted,
        details.seal is not None or (sealed and not details.encrypted),
    )


def label_from(stored: Stored) -> Label:
    """For an object that someone else put there."""
    headers = stored.headers
    attributes = {name: headers[name].encode(errors="surrogateescape") for name in HEADER_ATTRIBUTES if name in headers}
    texts = {name: text.encode(errors="surrogateescape").decode(errors="replace") for name, text in headers.items()}
    metadata = {name.removeprefix(METADATA): text for name, text in texts.items() if name.startswith(METADATA)}
    return Label(FORMAT, stored.size, "", 0, "", texts.get("content-type", ""), attributes, metadata)


def _metadata_bytes(name: str, value: str) -> int:
    return len(METADATA) + len(name) + len(value)


def _plain_headers(key: str, head: Head, room: int) -> Headers:
    details = head.details
    stored = {
        name: details.attributes[name].decode("latin-1") for name in HEADER_ATTRIBUTES if name in details.attributes
    }
    stored["content-type"] = content_type_of(key, head)
    headers = {
        name: text for name, text in stored.items() if len(text) <= _STORED_HEADER_BYTES and _VALUE.fullmatch(text)
    }
    for name, value in shown_metadata(details).items():
        size = _metadata_bytes(name, value)
        if size <= room and _NAME.fullmatch(name.lower()) and _VALUE.fullmatch(value):
            headers[METADATA + name.lower()] = value
            room -= size
    tags = [
        (name, value)
        for name, value in details.tags.items()
        if 0 < len(name) <= 128 and len(value) <= 256 and _TAG.fullmatch(name) and _TAG.fullmatch(value)
    ]
    if 0 < len(tagging := urlencode(tags[:MAX_TAGS], quote_via=quote)) <= _TAGGING_BYTES:
        headers["x-amz-tagging"] = tagging
    return headers


def headers_of(key: str, head: Head, label: Label) -> tuple[Headers, bytes | None]:
    """With the encoded label, if it must be stored at `label_key` first."""
    encoded = msgspec.msgpack.encode(label)
    inline, pointer = b64encode(encoded).decode(), _ELSEWHERE + digest(encoded)
    room = MAX_METADATA_BYTES - len(LABEL_HEADER)
    headers = _plain_headers(key, head, room - len(pointer)) | (ENCRYPT if label.sealed else {})
    room -= sum(len(name) + len(value) for name, value in headers.items() if name.startswith(METADATA))
    fits = len(inline) <= room
    return headers | {LABEL_HEADER: inline if fits else pointer}, None if fits else encoded


def label_key(at: str, headers: Headers) -> str | None:
    """Where an object's label is, if not in its header."""
    text = headers.get(LABEL_HEADER, "")
    return labels_of(at) + text[1:] if re.fullmatch(_ELSEWHERE + "[0-9a-f]{64}", text) else None


def inline_label(headers: Headers) -> bytes:
    try:
        return b64decode(headers.get(LABEL_HEADER, ""))
    except ValueError:
        return b""


def require_known(found_format: int) -> None:
    if found_format > FORMAT:
        raise CrushstoreError("a newer release wrote this mirror. Upgrade crushstore on this host")


def decode_label(data: bytes) -> Label | None:
    try:
        label = msgspec.msgpack.decode(data, type=Label)
    except msgspec.DecodeError, UnicodeError:
        return None
    require_known(label.format)
    return label
