"""The REST API on Granian, through its own interface, RSGI, which takes less time for a request than ASGI."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from granian.constants import HTTPModes, Interfaces
from granian.http import HTTP1Settings
from granian.rsgi import RSGIProtocolClosed, RSGIProtocolError, RSGIReadError
from granian.server.embed.asyncio import Server

from tfthaw.serve.rest import LARGE_REPLY_BYTES, Exchange, Headers

HEADER_SECONDS = 75  # also how long a connection may be idle: longer than load balancers keep theirs
DISCARD_SECONDS = 5
BACKLOG = 4096
_NO_BACKPRESSURE = 2**20  # the service has limits of its own, and answers in TensorFlow Serving's form
_PIECE_BYTES = 2**18
_SHORT_DIGITS = 4  # in the length of a body that is read in one piece
_GONE = (RSGIProtocolClosed, RSGIProtocolError, RSGIReadError)


class _Exchange:
    __slots__ = ("_protocol", "_reader", "header", "is_read", "method", "path")

    def __init__(self, scope: Any, protocol: Any) -> None:
        self.method: str = scope.method
        self.path: str = scope.path
        self.header: Callable[[str], str | None] = scope.headers.get
        self._protocol = protocol
        length = self.header("content-length")
        is_short = length and len(length) <= _SHORT_DIGITS and not self.header("transfer-encoding")
        self._reader = None if is_short else protocol.reader()  # it needs a second read to find the end
        self.is_read = self.method == "GET"

    async def read(self) -> tuple[bytes, bool]:
        try:
            if self._reader is None:
                piece, self.is_read = await self._protocol.read(), True
            else:
                piece, self.is_read = await self._reader.read()
        except _GONE:
            raise ConnectionError from None
        return piece, self.is_read

    async def discard_the_rest(self) -> None:
        """Most clients send all of a body before they read. If we hung up, they would not see the error."""
        with suppress(ConnectionError, TimeoutError):
            async with asyncio.timeout(DISCARD_SECONDS):
                while not self.is_read:
                    await self.read()

    async def reply(self, status: int, headers: Headers, body: bytes) -> None:
        try:
            if len(body) <= LARGE_REPLY_BYTES:
                self._protocol.write_bytes(status, headers, body)
                return
            writer = self._protocol.writer(status, [*headers, ("content-length", str(len(body)))])
            for start in range(0, len(body), _PIECE_BYTES):
                await writer.write_bytes(body[start : start + _PIECE_BYTES])
        except _GONE:
            raise ConnectionError from None


def http_server(handle: Callable[[Exchange], Awaitable[None]], address: str, port: int) -> Server:
    async def app(scope: Any, protocol: Any) -> None:
        await handle(exchange := _Exchange(scope, protocol))
        if not exchange.is_read:
            await exchange.discard_the_rest()

    return Server(
        app,
        address,
        port,
        interface=Interfaces.RSGI,
        http=HTTPModes.http1,
        http1_settings=HTTP1Settings(header_read_timeout=HEADER_SECONDS * 1000),
        websockets=False,
        backlog=BACKLOG,
        backpressure=_NO_BACKPRESSURE,
        log_enabled=False,
    )
