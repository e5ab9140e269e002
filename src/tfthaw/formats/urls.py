"""From a URL to a path that shows no secret.

A web address's password and query leave its text and travel in the path's options. So names and suffixes work
as on a disk, a signature also reaches the files beside the one it was given for, and no message can show it.
"""

from __future__ import annotations

import re
from base64 import b64encode
from dataclasses import dataclass, field
from string import punctuation
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote_to_bytes

from tfthaw.errors import URL_USER, DeniedError, InputError, MissingExtraError, StorageError, TfthawError

if TYPE_CHECKING:
    from aiohttp import ClientHandlerType, ClientRequest, ClientResponse

RETRY_DELAYS = (0.1, 0.4, 1.5)  # seconds
MAX_RETRY_AFTER = 10  # seconds that a server may ask to wait for

_BUSY = (408, 429, 500, 502, 503, 504)
_WEB_ADDRESS = re.compile(r"(?P<chain>(?:[^?]*?::)?)(?P<scheme>https?)(?P<rest>://.*)", re.DOTALL | re.I)


def remote_path(url: str, options: dict[str, Any]) -> Any:
    """A `UPath`, with its driver loaded."""
    try:
        from upath import UPath

        if web := _WEB_ADDRESS.fullmatch(url):
            scheme = web["scheme"].lower()
            address, web_options = _web_options(scheme + web["rest"], options)
            url, options = web["chain"] + address, {scheme: web_options} if web["chain"] else web_options
        path = UPath(url, **options)
        if not web and (user := URL_USER.search(str(path))) and ":" in user[1]:
            raise InputError(f"{url} cannot hold credentials. Set them where its driver looks for them.")
        path.fs  # noqa: B018  # so that a missing driver is reported here
        return path
    except ImportError as error:
        failure: TfthawError = MissingExtraError("remote", f"Opening {url} ({error})")
    except ValueError as error:
        failure = InputError(f"{url}: {error}. Give a local path, or a URL that fsspec knows.")
    raise failure  # here, it has no cause that could show the URL


def _web_options(url: str, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    from yarl import URL

    client = options.get("client_kwargs") or {}
    steps = tuple(client.get("middlewares", ()))
    if any(isinstance(step, _WebRequests) for step in steps):
        return url, options
    user = URL_USER.match(url, url.index(":"))
    address, _, query = (url.replace(f"{user[1]}@", "", 1) if user else url).partition("?")
    requests = _WebRequests(str(URL(address).origin()), user[1] if user else "", query.partition("#")[0])
    options = {**options, "client_kwargs": {**client, "middlewares": (*steps, requests)}}
    # fsspec keeps each driver for ever, and finds it again by the repr of its options, which hides these.
    return address, {**options, "skip_instance_cache": True} if user or query else options


@dataclass(frozen=True)
class _WebRequests:
    """aiohttp middleware that adds the secrets, tries again, and keeps a failure from passing for absence."""

    origin: str
    user: str = field(repr=False)  # with its password
    query: str = field(repr=False)

    async def __call__(self, request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
        import asyncio

        from aiohttp import ClientError, ClientSSLError

        shown = request.url.with_query(None)
        self._sign(request)
        delays = list(RETRY_DELAYS if request.method == "GET" else ())  # a GET follows a HEAD that fails
        while True:
            status, asked = 0, ""
            try:
                response = await send(request)
                if (status := response.status) == 206:
                    await response.read()  # so that a part that breaks off is fetched again
                if status < 400 or status == 404:
                    return response
                response.release()
                reason = f"the server answered {status} {response.reason}"
                is_passing, asked = status in _BUSY, response.headers.get("Retry-After", "")
            except (ClientError, OSError) as error:
                reason, is_passing = str(error) or type(error).__name__, not isinstance(error, ClientSSLError)
            if not (is_passing and delays):
                advice = "Try again later" if is_passing else "Check the address, and your access to it"
                failure = DeniedError if status == 403 else StorageError
                raise failure(f"{shown} cannot be reached: {reason}. {advice}.")
            wanted = min(float(asked), MAX_RETRY_AFTER) if asked.isdecimal() else 0
            await asyncio.sleep(max(delays.pop(0), wanted))

    def _sign(self, request: ClientRequest) -> None:
        from yarl import URL

        if str(request.url.origin()) != self.origin:  # a redirect takes no secret to another host
            return
        if self.user:
            credentials = unquote_to_bytes(self.user if ":" in self.user else f"{self.user}:")
            request.headers["Authorization"] = f"Basic {b64encode(credentials).decode()}"
        if self.query and not request.url.raw_query_string:
            query = quote(self.query, safe=punctuation)  # a signature covers the exact spelling
            request.url = URL(f"{request.url}?{query}", encoded=True)
