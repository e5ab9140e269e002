"""`tfthaw serve`"""

import sys
from typing import Annotated, Any

import typer
import typer.core

from tfthaw.cli import options
from tfthaw.cli.terminal import printable
from tfthaw.compile.int8 import TOLERANCE

# TensorFlow Serving's other flags, each with the reason that it changes nothing here.
_IGNORED = {
    flag: reason
    for reason, flags in {
        "models run on the CPU, in ONNX Runtime": "per_process_gpu_memory_fraction skip_initialize_tpu "
        "xla_cpu_compilation_enabled xla_gpu_compilation_enabled num_tflite_pools "
        "num_tflite_interpreters_per_pool remove_unused_fields_from_bundle_metagraph enable_profiler",
        "requests wait without holding a thread": "rest_api_num_threads grpc_max_threads",
        "versions load one at a time, beside the requests": "num_load_threads num_unload_threads",
        "a version that fails is tried again at each poll": "max_num_load_retries load_retry_interval_micros",
        "no files are cached": "flush_filesystem_caches",
        "one run of each warm-up record is enough": "num_request_iterations_for_warmup",
        "it is always on": "enable_grpc_healthcheck_service use_saved_model",
    }.items()
    for flag in flags.split()
}
# These are errors, unless they are false or empty.
_UNSUPPORTED = {
    "enable_per_model_batching_parameters",
    "mixed_precision",
    "platform_config_file",
    "prefer_tflite_model",
    "tensorflow_session_config_file",
    "thread_pool_factory_config_file",
    "use_alts_credentials",
    "use_tflite_model",
}
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


def _flag(name: str, metavar: str, text: str) -> Any:
    return typer.Option(f"--{name}", metavar=metavar, help=text, show_default=False)


def _switch(name: str, text: str) -> Any:
    return typer.Option(f"--{name}", metavar="[true|false]", help=text, show_default=False, parser=_truth)


def _truth(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise typer.BadParameter(f"{text!r} is neither true nor false.")
    return _TRUTH[text.lower()]


Text = str | None
Switch = object  # a bool or None; Typer would let a bool take no value


def serve(
    model: Annotated[
        Text, typer.Argument(metavar="[MODEL]", help="A model, or a folder of numbered versions.")
    ] = None,
    model_name: Annotated[Text, _flag("model_name", "NAME", "Its name in requests; 'default'.")] = None,
    model_base_path: Annotated[
        Text, _flag("model_base_path", "DIR", "A folder of numbered versions, local or at a URL.")
    ] = None,
    model_config_file: Annotated[
        Text, _flag("model_config_file", "FILE", "Several models, with version policies and labels.")
    ] = None,
    host: Annotated[Text, _flag("host", "ADDRESS", "Where to listen; 127.0.0.1. For all, 0.0.0.0.")] = None,
    port: Annotated[int | None, _flag("port", "N", "The port for gRPC; 8500. 0 is off.")] = None,
    rest_api_port: Annotated[
        int | None, _flag("rest_api_port", "N", "The port for REST; 8501 with MODEL, or else off.")
    ] = None,
    file_system_poll_wait_seconds: Annotated[
        float | None,
        _flag("file_system_poll_wait_seconds", "S", "How often to look for versions; 1. 0 is once."),
    ] = None,
    model_config_file_poll_wait_seconds: Annotated[
        float | None,
        _flag("model_config_file_poll_wait_seconds", "S", "How often to read the config; 0 is once."),
    ] = None,
    allow_version_labels_for_unavailable_models: Annotated[
        Switch, _switch("allow_version_labels_for_unavailable_models", "Let a new label precede its version.")
    ] = None,
    allow_reload_config: Annotated[
        Switch, _switch("allow_reload_config", "Let any gRPC client replace the config.")
    ] = None,
    saved_model_tags: Annotated[
        Text,
        typer.Option("--saved_model_tags", "--tags", metavar="A,B", help="The tag set of the meta graph."),
    ] = None,
    custom_layers: options.CustomLayers = None,
    checkpoint: Annotated[Text, _flag("checkpoint", "PATH", "The values for MODEL, if not its own.")] = None,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    precision: options.Precision = "float32",
    samples: options.Samples = None,
    tolerance: options.Tolerance = TOLERANCE,
    enable_model_warmup: Annotated[
        Switch, _switch("enable_model_warmup", "Run each version before it is served; true.")
    ] = None,
    enable_signature_method_name_check: Annotated[
        Switch,
        _switch("enable_signature_method_name_check", "Hold a request's kind against the signature's."),
    ] = None,
    enable_batching: Annotated[Switch, _switch("enable_batching", "Run waiting requests as one.")] = None,
    batching_parameters_file: Annotated[
        Text, _flag("batching_parameters_file", "FILE", "The sizes and times of batches.")
    ] = None,
    tensorflow_intra_op_parallelism: Annotated[
        int | None, _flag("tensorflow_intra_op_parallelism", "N", "Threads within one call.")
    ] = None,
    tensorflow_inter_op_parallelism: Annotated[
        int | None, _flag("tensorflow_inter_op_parallelism", "N", "Calls that run at once.")
    ] = None,
    tensorflow_session_parallelism: Annotated[
        int | None, _flag("tensorflow_session_parallelism", "N", "Both of those.")
    ] = None,
    rest_api_timeout_in_ms: Annotated[
        int | None, _flag("rest_api_timeout_in_ms", "MS", "The time that a request may take; 30000.")
    ] = None,
    max_request_bytes: Annotated[
        int | None, _flag("max_request_bytes", "N", "The size of a request; 128 MiB.")
    ] = None,
    max_queued_requests: Annotated[
        int | None, _flag("max_queued_requests", "N", "Requests that may wait or run; 1024.")
    ] = None,
    rest_api_enable_cors_support: Annotated[
        Switch, _switch("rest_api_enable_cors_support", "Let any web page call the REST API.")
    ] = None,
    monitoring_config_file: Annotated[
        Text, _flag("monitoring_config_file", "FILE", "Moves the Prometheus metrics, or turns them off.")
    ] = None,
    ssl_config_file: Annotated[Text, _flag("ssl_config_file", "FILE", "Keys for TLS on gRPC.")] = None,
    grpc_socket_path: Annotated[Text, _flag("grpc_socket_path", "PATH", "A Unix socket for gRPC.")] = None,
    grpc_channel_arguments: Annotated[
        Text, _flag("grpc_channel_arguments", "K=V,K=V", "Options for gRPC's server.")
    ] = None,
    enable_serialization_as_tensor_content: Annotated[
        Switch, _switch("enable_serialization_as_tensor_content", "Reply in tensor_content, which is faster.")
    ] = None,
) -> None:
    """Serve models to TensorFlow Serving's clients, over REST and gRPC.

    It takes the flags, model folders and config files of tensorflow_model_server.

    Examples:
      tfthaw serve model
      tfthaw serve --model_name=iris --model_base_path=models/iris --rest_api_port=8501
      tfthaw serve --model_config_file=models.config --host=0.0.0.0 --enable_batching
    """
    given = {name: value for name, value in locals().items() if value is not None}

    import logging
    import os

    from tfthaw.serve.example_request import example_command
    from tfthaw.serve.options import Options
    from tfthaw.serve.server import Listening, run
    from tfthaw.serve.service import Service
    from tfthaw.serve.status import log

    class OneLine(logging.Formatter):
        def formatMessage(self, record: logging.LogRecord) -> str:
            return printable(super().formatMessage(record))

    def announce(service: Service, listening: Listening) -> None:
        if listening.grpc_port:
            log.info("Serving gRPC at %s:%d", listening.host, listening.grpc_port)
        if listening.rest_port:
            log.info("Serving REST at http://%s:%d", listening.host, listening.rest_port)
            servables = (s for model in service.repository.models.values() for s in model.available.values())
            if servable := next(servables, None):
                command = example_command(servable, f"http://{listening.own_host}:{listening.rest_port}")
                print(f"Try:\n  {printable(command)}", flush=True)

    if both := given.pop("tensorflow_session_parallelism", 0):
        given |= {"tensorflow_intra_op_parallelism": both, "tensorflow_inter_op_parallelism": both}
    for name in given.keys() & {"saved_model_tags", "inputs", "outputs"}:
        given[name] = options.split_commas(given[name])
    given["custom_layers"] = options.custom_layers_in(given.get("custom_layers"))
    given["samples"] = options.samples_in(given.get("samples"))
    settings = Options(**given)
    handler = logging.StreamHandler()
    handler.setFormatter(OneLine("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        run(settings, announce)
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
    os._exit(0)  # Python would wait for a version that is loading, and for calls that have timed out


class Command(typer.core.TyperCommand):
    """Reads flags as TensorFlow does, where a switch may have a value, and sorts out the others."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        switches = {
            name for option in self.params if option.metavar == "[true|false]" for name in option.opts
        }
        kept = []
        for position, argument in enumerate(args):
            flag, has_value, value = argument.partition("=")
            name = flag.removeprefix("--") if flag.startswith("--") else ""
            if name in _UNSUPPORTED and (not has_value or _TRUTH.get(value.lower(), bool(value))):
                ctx.fail(f"tfthaw does not support {flag}, and would not behave as it asks.")
            elif name in _IGNORED:
                print(f"tfthaw: {flag} is ignored: {_IGNORED[name]}.", file=sys.stderr)
            elif name not in _UNSUPPORTED and not _is_ignored_value(args, position):
                kept.append(f"{flag}=true" if argument in switches else argument)
        return super().parse_args(ctx, kept)


def _is_ignored_value(args: list[str], position: int) -> bool:
    """The 4 in `--grpc_max_threads 4`."""
    is_number = args[position].replace(".", "", 1).isdecimal()
    return is_number and position > 0 and args[position - 1].removeprefix("--") in _IGNORED
