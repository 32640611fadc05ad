"""One signed request, sent once."""

import ssl
from hashlib import sha256

import aiohttp
from yarl import URL

from crushstore.errors import CrushstoreError
from crushstore.mirror.store.requests import Answer, NoAnswerError
from crushstore.mirror.target import Target
from crushstore.remote.credentials import endpoint_of
from crushstore.wire.signing import UNSIGNED_PAYLOAD, signed_headers

_CONNECT_SECONDS, _SILENT_SECONDS = 10, 60
_SLOWEST_BYTES_PER_SECOND = 8 << 10


async def _only_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp would repeat a PUT on a broken connection unasked, and nobody would know that the first may yet land."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise NoAnswerError(str(error), was_sent=True) from None


class HttpTransport:
    def __init__(self, target: Target) -> None:
        login = self._login = target.login
        self._region = target.region
        self._endpoint = endpoint_of(login.url, insecure=login.insecure)
        tls = self._endpoint.secure and ssl.create_default_context(cadata=login.authority or None)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls or True),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            headers={"User-Agent": "crushstore"},
            auto_decompress=False,
            middlewares=(_only_once,),
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def exchange(self, method: str, path: str, query: str, headers: dict[str, str], body: bytes) -> Answer:
        login, headers = self._login, headers | {"host": self._endpoint.netloc}
        payload = UNSIGNED_PAYLOAD if "content-md5" in headers else sha256(body).hexdigest()
        keys = login.access_key, login.secret_key
        headers = signed_headers(method, path, headers, *keys, query=query, region=self._region, payload=payload)
        url = URL(f"{login.url}{path}{'?' * bool(query)}{query}", encoded=True)
        # Silence is timed only once the body is sent. This bounds a store that stops taking it.
        total = 2 * _SILENT_SECONDS + len(body) / _SLOWEST_BYTES_PER_SECOND if body else None
        timeout = aiohttp.ClientTimeout(total, sock_connect=_CONNECT_SECONDS, sock_read=_SILENT_SECONDS)
        try:
            async with self._session.request(
                method, url, headers=headers, data=body or None, allow_redirects=False, timeout=timeout
            ) as response:
                return Answer(response.status, response.headers, await response.read())
        except aiohttp.ClientConnectorCertificateError as error:
            raise CrushstoreError(
                f"the certificate of {login.url} is not trusted: {error.certificate_error}.\n"
                "If it is a cluster's own, get tls/ca.pem from that cluster's folder, and add --ca FILE."
            ) from None
        except aiohttp.ClientConnectorError as error:
            raise NoAnswerError(str(error.os_error) or type(error.os_error).__name__, was_sent=False) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise NoAnswerError(str(error) or "it was silent for too long", was_sent=True) from None
