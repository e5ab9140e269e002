"""TensorFlow Serving's gRPC services, and gRPC's own for health."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from tfthaw.errors import InputError, TfthawError
from tfthaw.proto import serving
from tfthaw.serve import inference
from tfthaw.serve.config import read_config, sources_of_config
from tfthaw.serve.deadlines import MAX_CALL_SECONDS, Deadlines
from tfthaw.serve.options import Options
from tfthaw.serve.servable import Servable
from tfthaw.serve.service import SMALL_BYTES, Service, Ticket, failure
from tfthaw.serve.status import StatusError, invalid, log, public_error

M = TypeVar("M", bound=Message)
Method = Callable[[bytes, Ticket], Awaitable[bytes]]

WATCH_SECONDS = 0.2
PREDICTION_SERVICE = "tensorflow.serving.PredictionService"
MODEL_SERVICE = "tensorflow.serving.ModelService"

_CODES = {code.value[0]: code for code in grpc.StatusCode}
_Health = serving.HealthCheckResponse


def grpc_server(service: Service) -> grpc.aio.Server:
    options, methods = service.options, _Methods(service)
    server = grpc.aio.server(
        options=list(_channel_arguments(options).items()),
        maximum_concurrent_rpcs=2 * options.max_queued_requests + 16,  # the service's own refusal comes first
    )
    services: dict[str, dict[str, Method]] = {
        PREDICTION_SERVICE: {
            "Predict": methods.inference(serving.PredictRequest, inference.predict),
            "Classify": methods.inference(serving.ClassificationRequest, inference.classify_message),
            "Regress": methods.inference(serving.RegressionRequest, inference.regress_message),
            "MultiInference": methods.inference(serving.MultiInferenceRequest, inference.multi_inference),
            "GetModelMetadata": methods.metadata,
        },
        MODEL_SERVICE: {"GetModelStatus": methods.status, "HandleReloadConfigRequest": methods.reload},
    }
    for name, named in services.items():
        handlers = {api: _handler(service, api, method) for api, method in named.items()}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, handlers)])
    codec = serving.HealthCheckRequest.FromString, _Health.SerializeToString
    health = {
        "Check": grpc.unary_unary_rpc_method_handler(methods.check_health, *codec),
        "Watch": grpc.unary_stream_rpc_method_handler(methods.watch_health, *codec),
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("grpc.health.v1.Health", health)])
    return server


def _channel_arguments(options: Options) -> dict[str, int | str]:
    arguments: dict[str, int | str] = {
        "grpc.max_receive_message_length": min(options.max_request_bytes, 2**31 - 1),
        "grpc.max_send_message_length": -1,
        "grpc.so_reuseport": 0,  # a second server on the port must fail, not take half of the requests
    }
    for item in filter(None, (options.grpc_channel_arguments or "").split(",")):
        key, equals, value = item.strip().partition("=")
        if not equals:
            raise InputError(f"--grpc_channel_arguments takes KEY=VALUE pairs, not {item!r}.")
        arguments[key] = int(value) if value.removeprefix("-").isdecimal() else value
    return arguments


def credentials(options: Options) -> grpc.ServerCredentials | None:
    if not options.ssl_config_file:
        return None
    config = read_config(serving.SSLConfig, options.ssl_config_file)
    if not (config.server_key and config.server_cert) or (config.client_verify and not config.custom_ca):
        raise InputError(
            f"{options.ssl_config_file} needs server_key and server_cert, and custom_ca with client_verify."
        )
    pair = config.server_key.encode(), config.server_cert.encode()
    return grpc.ssl_server_credentials([pair], config.custom_ca.encode() or None, config.client_verify)


def _handler(service: Service, api: str, method: Method) -> Any:
    deadlines = Deadlines(MAX_CALL_SECONDS)

    async def handle(data: bytes, context: Any) -> bytes | None:
        ticket, error = service.admit("GRPC", api), None
        try:
            service.hold(ticket, len(data))
            task = deadlines.start()
            try:
                return await method(data, ticket)
            finally:
                deadlines.stop(task)
        except asyncio.CancelledError:
            error = StatusError(serving.CANCELLED, "The client has gone, or its deadline has passed.")
            raise
        except Exception as raised:
            error = failure(raised)
            context.set_code(_CODES[error.code])
            context.set_details(error.message)
            return b""
        finally:
            service.release(ticket, error)

    return grpc.unary_unary_rpc_method_handler(handle)


def _parse(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise invalid(f"The message is not a {kind.__name__}.") from None


def _choice(spec: serving.ModelSpec, ticket: Ticket) -> tuple[str, int | None, str | None]:
    ticket.model, chosen = spec.name, spec.WhichOneof("version_choice")
    version = spec.version.value if chosen == "version" else None
    return spec.name, version, spec.version_label if chosen == "version_label" else None


class _Methods:
    def __init__(self, service: Service) -> None:
        self._service, self._repository = service, service.repository

    def inference(self, kind: type[M], job: Callable[[Servable, M], inference.Job[Any]]) -> Method:
        def read(data: bytes, ticket: Ticket) -> inference.Job[bytes]:
            request: Any = _parse(kind, data)
            holders = request.tasks[:1] if kind is serving.MultiInferenceRequest else [request]
            if not holders or not holders[0].HasField("model_spec"):
                raise invalid("Missing ModelSpec")
            servable = self._repository.find(*_choice(holders[0].model_spec, ticket))
            return job(servable, request).then(lambda response: response.SerializeToString())

        async def method(data: bytes, ticket: Ticket) -> bytes:
            return await self._service.execute(ticket, lambda: read(data, ticket), len(data) <= SMALL_BYTES)

        return method

    async def metadata(self, data: bytes, ticket: Ticket) -> bytes:
        request = _parse(serving.GetModelMetadataRequest, data)
        if not request.metadata_field:
            raise invalid("GetModelMetadataRequest must specify at least one metadata_field")
        for field in request.metadata_field:
            if field != "signature_def":
                raise invalid(f"Metadata field {field} is not supported")
        servable = self._repository.find(*_choice(request.model_spec, ticket))
        response = serving.GetModelMetadataResponse(model_spec=inference.response_spec(servable))
        response.metadata["signature_def"].Pack(inference.metadata(servable))
        return response.SerializeToString()

    async def status(self, data: bytes, ticket: Ticket) -> bytes:
        request = _parse(serving.GetModelStatusRequest, data)
        if not request.HasField("model_spec"):
            raise invalid("Missing ModelSpec")
        return self._repository.status(*_choice(request.model_spec, ticket)).SerializeToString()

    async def reload(self, data: bytes, ticket: Ticket) -> bytes:
        if not self._service.options.allow_reload_config:
            raise StatusError(
                serving.PERMISSION_DENIED, "The server was started without --allow_reload_config."
            )
        config = _parse(serving.ReloadConfigRequest, data).config
        try:
            await asyncio.to_thread(
                lambda: self._repository.configure(sources_of_config(config), must_load=True)
            )
        except TfthawError as error:
            log.error("The last good config stays in force. %s", error)
            raise public_error(error) from None
        return serving.ReloadConfigResponse(status={}).SerializeToString()

    def _health(self, name: str) -> int:
        if name in ("", PREDICTION_SERVICE, MODEL_SERVICE, "PredictionService", "ModelService"):
            return _Health.SERVING if self._service.is_ready else _Health.NOT_SERVING
        return _Health.SERVICE_UNKNOWN

    async def check_health(self, request: serving.HealthCheckRequest, context: Any) -> _Health:
        if (status := self._health(request.service)) == _Health.SERVICE_UNKNOWN:
            context.set_code(grpc.StatusCode.NOT_FOUND)
        return _Health(status=status)

    async def watch_health(self, request: serving.HealthCheckRequest, context: Any) -> AsyncIterator[_Health]:
        sent, is_last = None, False
        while not is_last:
            is_last = self._service.is_stopping
            if (status := self._health(request.service)) != sent:
                sent = status
                yield _Health(status=status)
            await asyncio.sleep(WATCH_SECONDS)
