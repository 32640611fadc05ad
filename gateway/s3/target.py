"""Which bucket and key a request names, in either addressing style."""

from urllib.parse import unquote_to_bytes

from gateway.s3.errors import S3Error

MAX_KEY_BYTES = 1024
MAX_PARAMETERS = 100


def unquote(text: str) -> str:
    if "%" not in text and text.isascii():
        return text
    try:
        return unquote_to_bytes(text.encode("latin-1")).decode()
    except UnicodeError:
        raise S3Error("InvalidURI", "Couldn't parse the specified URI.") from None


def parse_query(text: str) -> dict[str, str]:
    pairs = [pair.replace("+", " ").partition("=") for pair in text.split("&", MAX_PARAMETERS) if pair]
    query = {unquote(name): unquote(value) for name, _, value in pairs}
    if len(query) != len(pairs) or len(pairs) > MAX_PARAMETERS:
        raise S3Error("InvalidArgument", f"A query may have {MAX_PARAMETERS} parameters, and none of them twice.")
    return query


def check_key(key: str) -> str:
    if len(key) > MAX_KEY_BYTES // 4 and len(key.encode()) > MAX_KEY_BYTES:
        raise S3Error("KeyTooLongError", f"A key may take {MAX_KEY_BYTES} bytes.")
    return key


def bucket_of_host(host: str, domains: tuple[str, ...]) -> str:
    """The bucket in `BUCKET.DOMAIN:PORT`, or nothing."""
    name = host.partition(":")[0].lower()
    if name not in domains:
        for domain in domains:
            if name.endswith(f".{domain}"):
                return name[: -len(domain) - 1]
    return ""
