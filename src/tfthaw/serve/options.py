"""What a server is told at its start. Where TensorFlow Serving has a flag, the name and default are its."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from tfthaw.compile.int8 import TOLERANCE, Precision, Samples, wants_int8
from tfthaw.errors import InputError

if TYPE_CHECKING:
    from tfthaw.formats.storage import PathLike


@dataclass(frozen=True)
class Options:
    model: PathLike | None = None
    model_name: str = "default"
    model_base_path: PathLike | None = None
    model_config_file: PathLike | None = None
    model_config_file_poll_wait_seconds: float = 0
    file_system_poll_wait_seconds: float = 1
    allow_version_labels_for_unavailable_models: bool = False
    allow_reload_config: bool = False
    allow_state: bool = True

    saved_model_tags: list[str] | None = None
    checkpoint: PathLike | None = None
    custom_layers: Mapping[str, Any] | None = None
    inputs: list[str] | None = None
    outputs: list[str] | None = None
    precision: Precision = "float32"
    samples: Samples | None = None
    tolerance: float = TOLERANCE
    enable_model_warmup: bool = True
    enable_signature_method_name_check: bool = False
    tensorflow_intra_op_parallelism: int = 0
    tensorflow_inter_op_parallelism: int = 0
    enable_batching: bool = False
    batching_parameters_file: PathLike | None = None

    host: str = "127.0.0.1"
    port: int | None = None
    rest_api_port: int | None = None
    rest_api_timeout_in_ms: int = 30_000
    rest_api_enable_cors_support: bool = False
    monitoring_config_file: PathLike | None = None
    ssl_config_file: PathLike | None = None
    grpc_socket_path: str | None = None
    grpc_channel_arguments: str | None = None
    enable_serialization_as_tensor_content: bool = False
    max_request_bytes: int = 2**27
    max_queued_requests: int = 1024

    def __post_init__(self) -> None:
        if self.model and (self.model_base_path or self.model_config_file):
            raise InputError("Give MODEL, --model_base_path or --model_config_file, not several of them.")
        if not (self.model or self.model_base_path or self.model_config_file):
            raise InputError(
                "There is nothing to serve. Give MODEL, --model_base_path or --model_config_file."
            )
        if self.checkpoint and not self.model:
            raise InputError("--checkpoint goes with MODEL.")
        if self.batching_parameters_file and not self.enable_batching:
            raise InputError("--batching_parameters_file needs --enable_batching.")
        wants_int8(self.precision, self.samples, self.tolerance)
        for field in fields(self):
            value, least = getattr(self, field.name), int(field.name.startswith("max_"))
            if isinstance(value, int | float) and not value >= least:
                raise InputError(f"--{field.name} must be at least {least}, not {value}.")
