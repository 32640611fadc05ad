"""A small HTTP/1.1 server on httptools. An application is `async def (Request) -> Response`."""

from gateway.http.messages import Application, ClientGoneError, Request, Response

__all__ = ["Application", "ClientGoneError", "Request", "Response"]
