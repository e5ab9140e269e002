"""One version of a model, loaded and compiled."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from tfthaw.api.model import Model, load
from tfthaw.compile.calling.function import Function
from tfthaw.errors import FormatError, InputError, NotFoundError, TfthawError
from tfthaw.formats import storage
from tfthaw.formats.shapes import from_shape
from tfthaw.graph.naming.default_choice import HUB_DEFAULT_SIGNATURE, likely_outputs
from tfthaw.graph.signatures import DEFAULT_SIGNATURE, TensorSpec
from tfthaw.proto import SignatureDef, TensorInfo, serving
from tfthaw.serve.endpoint import Endpoint
from tfthaw.serve.options import Options
from tfthaw.serve.status import StatusError, log, public_error

PREDICT_METHOD = "tensorflow/serving/predict"
MAX_FILTERED_ENDPOINTS = 8


def open_model(path: Path, options: Options) -> Model:
    """Every version that is served is opened here."""
    return load(
        path, options.saved_model_tags, checkpoint=options.checkpoint, custom_layers=options.custom_layers
    )


def compile_function(
    model: Model,
    options: Options,
    signature: str | None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    *,
    is_main: bool = False,
) -> Function:
    """Every function that is served is compiled here, or from the `origin` of one that was.

    The samples for int8 are inputs of the signature that `is_main`, so the others stay in float32.
    """
    threads = options.tensorflow_intra_op_parallelism or 1
    compiled = partial(model.compile, signature, inputs=inputs, outputs=outputs, threads=threads)
    if not is_main:
        return compiled()
    function = compiled(precision=options.precision, samples=options.samples, tolerance=options.tolerance)
    for line in str(function.report or "").splitlines():
        log.info("%s", line)
    return function


class Servable:
    def __init__(self, name: str, version: int, path: Path, options: Options) -> None:
        self.name, self.version, self.path, self.options = name, version, path, options
        self._explain = partial(public_error, paths=[path], name=f"{name}/{version}")
        self.model = model = open_model(path, options)
        self._asset_sizes = self._measure_assets()
        self._endpoints: dict[str, Endpoint] = {}
        self._refusals: dict[str, StatusError] = {}
        self._filtered: dict[tuple[str, frozenset[str]], Endpoint] = {}
        self.signatures: dict[str, SignatureDef] = {}
        self.default_signature = DEFAULT_SIGNATURE
        if options.outputs or not (model.signatures or model.functions):
            outputs = options.outputs or likely_outputs(model._bound) or None
            self._add(
                DEFAULT_SIGNATURE,
                compile_function(model, options, None, options.inputs, outputs, is_main=True),
            )
        else:
            self._compile_all(list(model.signatures or model.functions))
        if any(endpoint.function.changes_state for endpoint in self._endpoints.values()):
            for endpoint in self._endpoints.values():
                endpoint.may_be_quick = False  # it may have to wait for the state, or be compiled again

    def _compile_all(self, names: list[str]) -> None:
        """The version is broken if files are damaged or missing, or if its main signature cannot run."""
        if self.options.model and DEFAULT_SIGNATURE not in names:
            usual = [name for name in (HUB_DEFAULT_SIGNATURE, "__call__") if name in names]
            self.default_signature = names[0] if len(names) == 1 else [*usual, DEFAULT_SIGNATURE][0]
        self.signatures = {name: signature.proto for name, signature in self.model.signatures.items()}
        if self.options.precision == "int8" and self.default_signature not in names and len(names) > 1:
            raise InputError(f"int8 is for the signature '{self.default_signature}', which {self} lacks.")
        failures = {}
        for name in names:
            try:
                is_main = name == self.default_signature or len(names) == 1
                self._add(name, compile_function(self.model, self.options, name, is_main=is_main))
            except TfthawError as error:
                if name == self.default_signature or isinstance(error, FormatError | NotFoundError):
                    raise
                failures[name] = error
        if len(failures) == len(names):
            raise failures[names[0]]
        for name, failure in failures.items():
            log.warning("%s cannot serve the signature '%s': %s", str(self), name, str(failure))
            self._refusals[name] = self._explain(failure)

    def _add(self, name: str, function: Function) -> None:
        if name not in self.signatures:
            inputs, outputs = _tensor_infos(function.inputs), _tensor_infos(function.outputs)
            self.signatures[name] = SignatureDef(inputs=inputs, outputs=outputs, method_name=PREDICT_METHOD)
        if function.changes_state and not self.options.allow_state:
            self._refusals[name] = StatusError(
                serving.FAILED_PRECONDITION,
                f"The signature '{name}' changes state, of which each worker would have its own. "
                "Run one worker, and create its app with allow_state=True.",
            )
        else:
            self._endpoints[name] = Endpoint(function, self._explain)

    @property
    def endpoints(self) -> Mapping[str, Endpoint]:
        """Those of the signatures that can run."""
        return self._endpoints

    def endpoint(self, signature: str) -> Endpoint:
        if signature not in self._endpoints:
            refusal = self._refusals[signature]
            raise StatusError(refusal.code, refusal.message)  # one that is raised again grows its traceback
        return self._endpoints[signature]

    def has_filtered(self, signature: str, outputs: Sequence[str]) -> bool:
        return (signature, frozenset(outputs)) in self._filtered

    def filtered(self, signature: str, outputs: Sequence[str]) -> Endpoint:
        """An endpoint that computes only these outputs. This may compile one."""
        key = signature, frozenset(outputs)
        if (endpoint := self._filtered.get(key)) is not None:
            return endpoint
        try:
            function = compile_function(self.model, self.options, signature, None, outputs)
        except TfthawError as error:
            raise self._explain(error) from None
        if function.changes_state and not self.options.allow_state:
            return self.endpoint(signature)
        endpoint = Endpoint(function, self._explain)
        self._filtered = dict([*self._filtered.items(), (key, endpoint)][-MAX_FILTERED_ENDPOINTS:])
        return endpoint

    def was_incomplete(self) -> bool:
        """A vocabulary that is half copied has no checksum to fail. It shows only when it has grown."""
        sizes = self._measure_assets()
        return any(sizes.get(path, 0) > size for path, size in self._asset_sizes.items())

    def _measure_assets(self) -> dict[Path, int]:
        paths = [asset.path for asset in self.model.assets if asset.path and storage.is_local(asset.path)]
        return {path: path.stat().st_size for path in paths if path.is_file()}

    def __str__(self) -> str:
        return f"{self.name} version {self.version}"


def _tensor_infos(specs: Mapping[str, TensorSpec]) -> dict[str, TensorInfo]:
    return {
        key: TensorInfo(
            name=spec.names[0],
            dtype=spec.dtype.number if spec.dtype else 0,
            tensor_shape=from_shape(spec.shape),
        )
        for key, spec in specs.items()
    }
