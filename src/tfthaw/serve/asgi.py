"""The REST API as an ASGI app."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from tfthaw.serve.rest import Headers, Rest
from tfthaw.serve.service import Service

Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]


class _Exchange:
    def __init__(self, scope: Event, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
        self._headers: dict[bytes, bytes] = dict(scope["headers"])
        self._receive, self._send = receive, send

    def header(self, name: str) -> str | None:
        return self._headers.get(name.encode(), b"").decode("latin-1")

    async def read(self) -> tuple[bytes, bool]:
        event = await self._receive()
        if event["type"] == "http.disconnect":
            raise ConnectionError
        return event.get("body", b""), not event.get("more_body")

    async def reply(self, status: int, headers: Headers, body: bytes) -> None:
        fields = [
            (name.encode(), value.encode()) for name, value in [*headers, ("content-length", str(len(body)))]
        ]
        await self._send({"type": "http.response.start", "status": status, "headers": fields})
        await self._send({"type": "http.response.body", "body": body})


class App:
    def __init__(self, service: Service) -> None:
        self._service, self._rest = service, Rest(service)

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._rest.handle(_Exchange(scope, receive, send))
        elif scope["type"] == "lifespan":
            while (await receive())["type"] == "lifespan.startup":
                await send({"type": "lifespan.startup.complete"})
            self.close()
            await send({"type": "lifespan.shutdown.complete"})

    def close(self) -> None:
        """Stop polling for versions, and end the threads. A server that sends lifespan events does this."""
        self._service.close()
