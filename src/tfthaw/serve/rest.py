"""TensorFlow Serving's REST API, for any HTTP server that can fill an `Exchange`."""

import asyncio
import gzip
import re
import zlib
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from io import BytesIO
from typing import NamedTuple, Protocol

from tfthaw.proto import serving
from tfthaw.serve import inference, json_replies, json_requests, json_text
from tfthaw.serve.config import MAX_VERSION, read_config
from tfthaw.serve.deadlines import MAX_CALL_SECONDS, Deadlines
from tfthaw.serve.metrics import DEFAULT_PATH
from tfthaw.serve.servable import PREDICT_METHOD, Servable
from tfthaw.serve.service import SMALL_BYTES, Service, Ticket, failure
from tfthaw.serve.status import StatusError, TooLargeError, invalid

Headers = list[tuple[str, str]]

LIVE_PATH, READY_PATH = "/healthz", "/readyz"
CONNECTION_BYTES = 2**13  # about what a request takes before any of its body has come
LARGE_REPLY_BYTES = 2**20

_MODEL = r"/v1/models(?:/([^/:]+))?(?:/versions/([0-9]+)|/labels/([^/:]+))?"
_ROUTES = {
    "POST": re.compile(_MODEL + r":(classify|regress|predict)", re.IGNORECASE),
    "GET": re.compile(_MODEL + r"(?:/(metadata))?", re.IGNORECASE),
}
_APIS = {"": "GetModelStatus", "metadata": "GetModelMetadata"}
_HTTP_STATUS = {
    serving.CANCELLED: 499,
    serving.INVALID_ARGUMENT: 400,
    serving.FAILED_PRECONDITION: 400,
    serving.NOT_FOUND: 404,
    serving.RESOURCE_EXHAUSTED: 429,
    serving.UNIMPLEMENTED: 501,
    serving.UNAVAILABLE: 503,
    serving.DEADLINE_EXCEEDED: 504,
}
_CORS = [
    ("access-control-allow-origin", "*"),
    ("access-control-allow-methods", "POST, GET"),
    ("access-control-allow-headers", "Content-Type"),
]


class Exchange(Protocol):
    """One request and its reply. If the client has gone, its methods raise ConnectionError."""

    method: str
    path: str  # with its escapes undone

    def header(self, name: str) -> str | None: ...

    async def read(self) -> tuple[bytes, bool]:
        """The next piece of the body, and whether it is the last."""

    async def reply(self, status: int, headers: Headers, body: bytes) -> None:
        """For a body of more than LARGE_REPLY_BYTES, this waits until the client has taken most of it."""


class _Route(NamedTuple):
    api: str
    name: str
    version: int | None
    label: str | None


@lru_cache(256)
def _route(method: str, path: str) -> _Route:
    match = _ROUTES[method].fullmatch(path) if method in _ROUTES else None
    if match is None:
        code = serving.INVALID_ARGUMENT if path.lower().startswith("/v1/") else serving.NOT_FOUND
        raise StatusError(code, f"Malformed request: {method} {path}")
    name, version, label, verb = match.groups("")
    if not name:
        raise invalid("Missing model name in request.")
    if version and (len(version) > 100 or int(version) > MAX_VERSION):
        raise invalid(f"Failed to convert version: {version} to numeric.")
    return _Route(
        _APIS.get(verb.lower(), verb.capitalize()), name, int(version) if version else None, label or None
    )


def _route_with_odd_name(method: str, path: str, names: Iterable[str]) -> _Route:
    """A client escapes a slash or a colon in a name, but the path that we get no longer shows that."""
    for name in names:
        if ("/" in name or ":" in name) and path.startswith(start := f"/v1/models/{name}"):
            return _route(method, f"/v1/models/_{path.removeprefix(start)}")._replace(name=name)
    return _route(method, path)


class Rest:
    def __init__(self, service: Service) -> None:
        self._service, options = service, service.options
        self._limit = options.max_request_bytes
        self._deadlines = Deadlines(options.rest_api_timeout_in_ms / 1000 or MAX_CALL_SECONDS)
        self._has_cors = options.rest_api_enable_cors_support
        self._headers = [("content-type", "application/json"), *_CORS * self._has_cors]
        self._metrics_path = metrics_path(options.monitoring_config_file)

    async def handle(self, exchange: Exchange) -> None:
        ticket, error = self._service.admit("REST"), None
        try:
            try:
                task = self._deadlines.start()
                try:
                    headers, body = await self._respond(exchange, ticket)
                finally:
                    self._deadlines.stop(task)
                if len(body) > LARGE_REPLY_BYTES:
                    self._service.hold(ticket, len(body))
            except ConnectionError:
                raise
            except Exception as raised:
                error = failure(raised)
                status = 413 if isinstance(error, TooLargeError) else _HTTP_STATUS.get(error.code, 500)
                await exchange.reply(status, self._headers, json_replies.document({"error": error.message}))
            else:
                if len(body) > LARGE_REPLY_BYTES:
                    await asyncio.wait_for(exchange.reply(200, headers, body), self._deadlines.seconds)
                else:
                    await exchange.reply(200, headers, body)
        except (ConnectionError, TimeoutError):
            error = error or StatusError(
                serving.CANCELLED, "The client has gone, or does not read the reply."
            )
        finally:
            self._service.release(ticket, error)

    async def _respond(self, exchange: Exchange, ticket: Ticket) -> tuple[Headers, bytes]:
        service, method, path = self._service, exchange.method, exchange.path
        if method != "POST":
            if path == self._metrics_path:
                return [("content-type", "text/plain; version=0.0.4; charset=utf-8")], service.metrics_text()
            if path == READY_PATH and not service.is_ready:
                raise StatusError(serving.UNAVAILABLE, "Not every model has a version to serve.")
            if path in (LIVE_PATH, READY_PATH) or (method == "OPTIONS" and self._has_cors):
                return self._headers, b"{}"
        try:
            api, name, version, label = _route(method, path)
        except StatusError:
            api, name, version, label = _route_with_odd_name(method, path, service.repository.models)
        ticket.api, ticket.model = api, name
        if api == "GetModelStatus":
            status = service.repository.status(name, version, label)
            return self._headers, json_replies.document(json_replies.message_fields(status))
        if api == "GetModelMetadata":
            return self._headers, _metadata(service.repository.find(name, version, label))
        body = await self._read_body(exchange, ticket)
        read = partial(_READERS[api], service.repository.find(name, version, label))
        if (encoding := exchange.header("content-encoding")) and encoding != "identity":
            job = service.execute(ticket, lambda: read(_unpacked(body, encoding, self._limit)), False)
        else:
            job = service.execute(ticket, partial(read, body), len(body) <= SMALL_BYTES)
        return self._headers, await job

    async def _read_body(self, exchange: Exchange, ticket: Ticket) -> bytes:
        """Bytes count as held when they have come, so a slow client cannot reserve the room of others."""
        announced = exchange.header("content-length")
        if announced and announced.isdecimal() and int(announced) > self._limit:
            raise TooLargeError(self._limit)
        self._service.hold(ticket, CONNECTION_BYTES)
        pieces, size, is_last = [], 0, False
        while not is_last:
            piece, is_last = await exchange.read()
            if (size := size + len(piece)) > self._limit:
                raise TooLargeError(self._limit)
            self._service.hold(ticket, len(piece))
            pieces.append(piece)
        return b"".join(pieces)


def metrics_path(monitoring_config_file: object) -> str | None:
    if not monitoring_config_file:
        return DEFAULT_PATH
    config = read_config(serving.MonitoringConfig, str(monitoring_config_file)).prometheus_config
    return (config.path or DEFAULT_PATH) if config.enable else None


def _unpacked(body: bytes, encoding: str, limit: int) -> bytes:
    if "gzip" not in encoding.lower():
        raise invalid(f"Unsupported Content-Encoding: {encoding}. Use gzip.")
    try:
        text = gzip.GzipFile(fileobj=BytesIO(body)).read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise invalid(f"The body is not valid gzip: {error}") from None
    if len(text) > limit:
        raise TooLargeError(limit)
    return text


def _metadata(servable: Servable) -> bytes:
    spec = serving.ModelSpec(**inference.response_spec(servable))
    signatures = json_replies.message_fields(inference.metadata(servable))
    return json_replies.document(
        {"model_spec": json_replies.message_fields(spec), "metadata": {"signature_def": signatures}}
    )


def _predict(servable: Servable, body: bytes) -> inference.Job[bytes]:
    request = json_text.parse(body)
    name = json_requests.signature_name(request) or servable.default_signature
    if name not in servable.signatures:
        raise invalid(f'Serving signature name: "{name}" not found in signature def')
    inference.check_method(
        servable, name, "prediction", PREDICT_METHOD, inference.CLASSIFY_METHOD, inference.REGRESS_METHOD
    )
    endpoint = servable.endpoint(name)
    feeds = json_requests.predict_feeds(request, endpoint.input_dtypes, endpoint.function.defaults)
    write = json_replies.predictions if "instances" in request else json_replies.columns
    return inference.Job([inference.Call(servable, name, endpoint, feeds)], lambda results: write(results[0]))


def _with_examples(api: str, servable: Servable, body: bytes) -> inference.Job[bytes]:
    request = json_text.parse(body)
    name = json_requests.signature_name(request) or servable.default_signature
    examples = inference.serialized_examples(
        json_requests.example_input(request), servable.options.max_request_bytes
    )
    if api == "Regress":
        return inference.regress(servable, name, examples).then(json_replies.regressions)
    return inference.classify(servable, name, examples).then(json_replies.classifications)


_READERS: dict[str, Callable[[Servable, bytes], inference.Job[bytes]]] = {
    "Predict": _predict,
    "Classify": partial(_with_examples, "Classify"),
    "Regress": partial(_with_examples, "Regress"),
}
