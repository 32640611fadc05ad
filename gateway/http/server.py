"""Accepts connections, keeps their number bounded, drops those that stall, and counts requests."""

import asyncio
import heapq
import socket
import ssl
import time
from bisect import bisect_left

from crushstore.host.gateway_counters import LATENCY_BOUNDS_SECONDS, OperationCounters
from crushstore.wire.dates import http_date
from gateway.http.connection import Connection
from gateway.http.limits import STALLED_SECONDS, Limits
from gateway.http.messages import Application, Request

TLS_HANDSHAKE_SECONDS = 10
BACKLOG = 4096


class Server:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.closing = False
        self.connections: set[Connection] = set()
        self.operations: dict[str, OperationCounters] = {}
        self.standing_headers = ""
        self._listeners: list[asyncio.Server] = []
        self._tick()

    async def listen(self, listening: socket.socket, application: Application, tls: ssl.SSLContext | None) -> None:
        listener = await asyncio.get_running_loop().create_server(
            lambda: Connection(self, application),
            sock=listening,
            backlog=BACKLOG,
            ssl=tls,
            ssl_handshake_timeout=TLS_HANDSHAKE_SECONDS if tls else None,
        )
        self._listeners.append(listener)

    def admit(self, connection: Connection) -> bool:
        """When full, make room at the cost of the clients that have kept us waiting longest."""
        if len(self.connections) >= self.limits.connections:
            stalled = (
                c for c in self.connections if c.waits_for_client and (c.idle or c.stalled_seconds > STALLED_SECONDS)
            )
            for victim in heapq.nsmallest(self.limits.connections // 32 + 1, stalled, key=lambda c: c.patience):
                victim.abort()
                self.forget(victim)
        if len(self.connections) >= self.limits.connections:
            return False
        self.connections.add(connection)
        return True

    def forget(self, connection: Connection) -> None:
        self.connections.discard(connection)

    def count(self, request: Request, status: int, sent_bytes: int, seconds: float) -> None:
        counters = self.operations.get(request.operation)
        if counters is None:
            counters = self.operations[request.operation] = OperationCounters()
        statuses = counters.statuses
        statuses[status] = statuses.get(status, 0) + 1
        counters.latencies[bisect_left(LATENCY_BOUNDS_SECONDS, seconds)] += 1
        counters.seconds += seconds
        counters.received_bytes += request.received_bytes
        counters.sent_bytes += sent_bytes

    def _tick(self) -> None:
        # One timer for all connections: a timer for each request would cost more than parsing it.
        self._timer = asyncio.get_running_loop().call_later(self.limits.tick_seconds, self._tick)
        self.standing_headers = f"Server: crushstore\r\nDate: {http_date(int(time.time()))}\r\n"
        for connection in list(self.connections):
            connection.tick(self.limits.tick_seconds)

    async def close(self, grace_seconds: float) -> None:
        """Stop accepting, and let the requests that are running finish."""
        self.closing = True
        for listener in self._listeners:
            listener.close()
        deadline = time.monotonic() + grace_seconds
        # A busy client's next request may be on its way. It gets an answer that says to reconnect.
        await asyncio.sleep(0.05 if self.connections else 0)
        while any(not connection.idle for connection in self.connections) and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        for connection in list(self.connections):
            connection.abort()
        self._timer.cancel()
