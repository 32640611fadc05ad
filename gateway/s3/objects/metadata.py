"""The headers that are stored with a file and come back with it."""

from base64 import b64encode
from urllib.parse import quote

from crushstore.namespace.model.file.metadata import HEADER_ATTRIBUTES, POSIX_NAMES, shown_metadata
from crushstore.namespace.model.records import Details
from gateway.s3.errors import S3Error

MAX_METADATA_BYTES = 2 << 10
MAX_STORED_HEADER_BYTES = 8 << 10
PREFIX = "x-amz-meta-"
STORED_HEADERS = {name: name.title() for name in HEADER_ATTRIBUTES}


def _text(value: str) -> str:
    """Clients send UTF-8 or, as Python's own do, Latin-1."""
    try:
        return value.encode("latin-1").decode()
    except UnicodeError:
        return value


def header_value(text: str) -> str:
    """As AWS does, wrap what is not plain ASCII in an RFC 2047 word."""
    return text if text.isascii() and text.isprintable() else f"=?UTF-8?B?{b64encode(text.encode()).decode()}?="


def take_metadata(headers: dict[str, str], details: Details) -> None:
    details.metadata = {name[len(PREFIX) :]: _text(value) for name, value in headers.items() if name.startswith(PREFIX)}
    # What a file shows of its POSIX fields must fit when it is uploaded again.
    counted = {name: value for name, value in details.metadata.items() if name not in POSIX_NAMES or len(value) > 40}
    if sum(len(f"{name}{value}".encode()) for name, value in counted.items()) > MAX_METADATA_BYTES:
        raise S3Error("MetadataTooLarge", f"Metadata may take {MAX_METADATA_BYTES} bytes.")
    stored = {name: headers[name] for name in STORED_HEADERS.keys() & headers.keys()}
    if "aws-chunked" in stored.get("content-encoding", ""):
        codings = stored["content-encoding"].split(",")
        stored["content-encoding"] = ",".join(each for each in codings if each.strip() != "aws-chunked").strip()
    if sum(map(len, stored.values())) > MAX_STORED_HEADER_BYTES:
        raise S3Error("MetadataTooLarge", f"The stored headers may take {MAX_STORED_HEADER_BYTES} bytes.")
    details.attributes |= {name: value.encode("latin-1") for name, value in stored.items() if value}


def content_type_in(headers: dict[str, str]) -> str:
    text = headers.get("content-type", "")
    if len(text) > MAX_METADATA_BYTES:
        raise S3Error("MetadataTooLarge", f"Content-Type may take {MAX_METADATA_BYTES} bytes.")
    return text if text.isascii() else _text(text)


def copy_metadata(source: Details, details: Details) -> None:
    details.content_type, details.metadata, details.posix = source.content_type, source.metadata, source.posix
    details.attributes |= {name: source.attributes[name] for name in STORED_HEADERS.keys() & source.attributes.keys()}


def metadata_headers(details: Details) -> dict[str, str]:
    stored = details.attributes
    headers = {STORED_HEADERS[name]: stored[name].decode("latin-1") for name in STORED_HEADERS.keys() & stored.keys()}
    # Native clients can store any name.
    for name, value in shown_metadata(details).items():
        headers[PREFIX + quote(name.lower(), safe="!#$%&'*+^`|")] = header_value(value)
    return headers
