"""A file's POSIX fields as the metadata that rclone and s3fs use, and what a change of its bytes outdates. Pure."""

import re
import stat
from datetime import datetime
from decimal import Decimal

from msgspec.structs import replace

from crushstore.namespace.model.records import Details, Posix

POSIX_NAMES = frozenset(("mode", "uid", "gid", "atime", "mtime", "rdev"))
# S3's headers that stay with a file, among its attributes.
HEADER_ATTRIBUTES = ("cache-control", "content-disposition", "content-encoding", "content-language", "expires")
_TARGET_BYTES = 4095
_DEVICES = (stat.S_IFCHR, stat.S_IFBLK)
_FILE_TYPES = (stat.S_IFREG, stat.S_IFLNK, stat.S_IFIFO, stat.S_IFSOCK, *_DEVICES)
# Tools keep a file's time, size or digest under names such as mtime, md5chksum, s3cmd-attrs and large_file_sha1.
_ABOUT_BYTES = re.compile(
    r"(?<![a-z])(?:[acm]time|modtime|(?:last)?modified|(?:content)?(?:md5|sha|crc|xxh|blake)(?:hash|sum)?"
    r"|(?:check|chk|ck)sum|(?:file|content)?(?:hash|size|length)|digest|etag|attrs)(?![a-z])",
    re.IGNORECASE,
)


def _number(text: str, base: int = 10) -> int | None:
    try:
        number = int(text, base)
    except ValueError:
        return None
    return number if 0 <= number < 0xFFFFFFFF else None


def _mode(text: str, is_folder: bool) -> int | None:
    """rclone writes octal and s3fs decimal. Only one of the two readings gives a type that fits."""
    types = (stat.S_IFDIR,) if is_folder else _FILE_TYPES
    if re.fullmatch("0?[0-7]{3}", text):
        return types[0] | int(text, 8)
    modes = (_number(text, base) for base in (8, 10))
    return next((mode for mode in modes if mode and mode & ~0o7777 in types), None)


def _time_ns(text: str) -> int | None:
    if re.fullmatch(r"-?[0-9]{1,10}(\.[0-9]{1,18})?", text):
        time_ns = int(Decimal(text).scaleb(9))
    elif re.fullmatch(r"[0-9-]{10}T[0-9:.]+(Z|[+-][0-9:]{5})", text):
        try:
            time_ns = round(datetime.fromisoformat(text).timestamp() * 10**6) * 1000
        except ValueError:
            return None
    else:
        return None
    return time_ns if abs(time_ns) < 1 << 63 else None


def _given(metadata: dict[str, str], is_folder: bool) -> dict[str, int]:
    """The fields of `Posix` that the metadata names in a form that can be read."""
    found = {
        "mode": _mode(metadata.get("mode", ""), is_folder),
        "uid": _number(metadata.get("uid", "")),
        "gid": _number(metadata.get("gid", "")),
        "atime_ns": _time_ns(metadata.get("atime", "")),
        "mtime_ns": _time_ns(metadata.get("mtime", "")),
        "device": _number(metadata.get("rdev", ""), 16),
    }
    if found["mode"] is None and found["gid"] is None:
        found["uid"] = None  # Alone, it is more likely an application's own idea of a user.
    return {name: value for name, value in found.items() if value is not None}


def with_metadata(posix: Posix, metadata: dict[str, str], *, trusted: bool = False) -> Posix:
    """Overlay what the metadata says, but keep the file's type. Only the `trusted` make a program run as another."""
    is_folder = stat.S_ISDIR(posix.mode)
    given = _given(metadata, is_folder) if metadata else {}
    mode = given.pop("mode", posix.mode)
    permissions = stat.S_IMODE(mode if stat.S_IFMT(mode) == stat.S_IFMT(posix.mode) else posix.mode)
    if not trusted and not is_folder:
        permissions &= ~(stat.S_ISUID | stat.S_ISGID)
    return replace(posix, mode=stat.S_IFMT(posix.mode) | permissions, **given)


def posix_in(
    metadata: dict[str, str], is_folder: bool, now_ns: int, body: bytes | None, *, trusted: bool
) -> Posix | None:
    """The whole of a new file's fields, if its metadata has them. A link or a special file is known by its `body`."""
    given = _given(metadata, is_folder)
    kind, target = stat.S_IFMT(given.get("mode", 0)), b""
    if kind == stat.S_IFLNK:
        if not body or len(body) > _TARGET_BYTES or 0 in body:
            return None
        target = body
    elif kind in (stat.S_IFREG, stat.S_IFDIR):
        if "uid" not in given or "gid" not in given:
            return None
    elif not kind or body != b"" or (kind in _DEVICES and not trusted):
        return None
    return with_metadata(Posix(kind, 0, 0, now_ns, now_ns, now_ns, target=target), metadata, trusted=trusted)


def inherited(old: Posix | None, metadata: dict[str, str], now_ns: int) -> Posix | None:
    """For a file with no fields of its own that replaces `old`. Otherwise a private file would become readable."""
    if old is None or stat.S_IFMT(old.mode) not in (stat.S_IFREG, stat.S_IFDIR):
        return None
    return with_metadata(Posix(old.mode, old.uid, old.gid, now_ns, now_ns, now_ns), metadata)


def _seconds(time_ns: int) -> str:
    return f"{Decimal(time_ns).scaleb(-9).normalize():f}"


def shown_metadata(details: Details) -> dict[str, str]:
    """The metadata with the POSIX fields. What a client wrote stays as written, unless a mount has changed it."""
    posix, metadata = details.posix, details.metadata
    if posix is None:
        return metadata
    fields = {
        "mode": ("mode", f"0{posix.mode:o}"),  # With the zero, both rclone and s3fs read it as octal.
        "uid": ("uid", str(posix.uid)),
        "gid": ("gid", str(posix.gid)),
        "atime": ("atime_ns", _seconds(posix.atime_ns)),
        "mtime": ("mtime_ns", _seconds(posix.mtime_ns)),
    } | ({"rdev": ("device", f"{posix.device:x}")} if posix.device else {})
    given = _given(metadata, stat.S_ISDIR(posix.mode))
    return metadata | {
        name: text
        for name, (field, text) in fields.items()
        if name not in metadata or given.get(field, getattr(posix, field)) != getattr(posix, field)
    }


def still_true(metadata: dict[str, str]) -> dict[str, str]:
    """What is left of the metadata once the file's bytes have changed."""
    return {name: value for name, value in metadata.items() if not _ABOUT_BYTES.search(name)}
