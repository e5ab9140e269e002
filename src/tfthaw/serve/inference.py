"""What each kind of request computes, whichever protocol brought it. Errors are TensorFlow Serving's."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Generic, TypeVar

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import TfthawError
from tfthaw.formats.strings import object_array
from tfthaw.formats.tensors import OBJECT_BYTES, from_array, to_array
from tfthaw.proto import DataType, TensorProto, serving
from tfthaw.serve.endpoint import Arrays, Endpoint, dense_parts
from tfthaw.serve.servable import PREDICT_METHOD, Servable
from tfthaw.serve.status import StatusError, TooLargeError, invalid

T = TypeVar("T")

CLASSIFY_METHOD = "tensorflow/serving/classify"
REGRESS_METHOD = "tensorflow/serving/regress"


@dataclass(slots=True)
class Call:
    """One run. Without an endpoint it needs one for just `outputs`, which may take compiling."""

    servable: Servable
    signature: str
    endpoint: Endpoint | None
    feeds: Arrays
    outputs: Sequence[str] = ()  # if not all are wanted

    def may_compile(self) -> bool:
        if self.endpoint is None:
            return not self.servable.has_filtered(self.signature, self.outputs)
        return self.endpoint.may_compile(self.feeds)

    def run(self) -> Arrays:
        if self.endpoint is None:
            return self.servable.filtered(self.signature, self.outputs).run(self.feeds)
        try:
            return self.endpoint.run(self.feeds)
        except StatusError:
            if not self.outputs:
                raise
        return self.servable.filtered(self.signature, self.outputs).run(
            self.feeds
        )  # another one may have failed


@dataclass(slots=True)
class Job(Generic[T]):
    """A request that has been read: the calls that it needs, and what makes the reply of their results."""

    calls: list[Call]
    finish: Callable[[list[Arrays]], T]

    def then(self, convert: Callable[[T], Any]) -> "Job[Any]":
        return Job(self.calls, lambda results: convert(self.finish(results)))


def type_name(dtype: DType) -> str:
    """As TensorFlow's C++ messages spell it."""
    return DataType.Name(dtype.number).removeprefix("DT_").lower()


def response_spec(servable: Servable, signature: str = "") -> dict[str, Any]:
    return {"name": servable.name, "version": {"value": servable.version}, "signature_name": signature}


def check_method(servable: Servable, signature: str, kind: str, *methods: str) -> None:
    method = servable.signatures[signature].method_name
    if servable.options.enable_signature_method_name_check and method not in methods:
        code = serving.INTERNAL if kind == "prediction" else serving.INVALID_ARGUMENT
        raise StatusError(
            code, f"Expected {kind} signature method_name to be {' or '.join(methods)}. Was: {method}"
        )


def predict(servable: Servable, request: serving.PredictRequest) -> Job[serving.PredictResponse]:
    name = request.model_spec.signature_name or servable.default_signature
    if name not in servable.signatures:
        raise StatusError(serving.FAILED_PRECONDITION, f'Serving signature key "{name}" not found.')
    check_method(servable, name, "prediction", PREDICT_METHOD, CLASSIFY_METHOD, REGRESS_METHOD)
    wanted, declared = list(request.output_filter), servable.model.signatures.get(name)
    _check_filter(wanted, servable.signatures[name].outputs)
    is_partial = bool(wanted) and declared is not None and len(wanted) < len(declared.outputs)
    endpoint = servable.endpoints.get(name) if is_partial else servable.endpoint(name)
    if endpoint is None and declared is not None:
        inputs, outputs = dense_parts(declared.inputs), declared.outputs
    else:
        inputs, outputs = servable.endpoint(name).inputs, dict(servable.endpoint(name).function.outputs)
    check_inputs(request.inputs, inputs, declared.defaults if declared else ())
    limit = servable.options.max_request_bytes
    feeds = {key: _feed(key, tensor, inputs[key].dtype, limit) for key, tensor in request.inputs.items()}
    if is_partial and endpoint is not None and endpoint.function.changes_state:
        endpoint = None  # the outputs that are not wanted must not have their effects
    replied = dense_parts({key: outputs[key] for key in wanted or outputs if key in outputs})
    is_listed = not servable.options.enable_serialization_as_tensor_content

    def finish(results: list[Arrays]) -> serving.PredictResponse:
        response = serving.PredictResponse(model_spec=response_spec(servable, name))
        for key, spec in replied.items():
            array = results[0][key]
            dtype = spec.dtype if spec.dtype and spec.dtype.numpy == array.dtype else None
            response.outputs[key].CopyFrom(from_array(array, dtype, listed=is_listed))
        return response

    return Job([Call(servable, name, endpoint, feeds, wanted if is_partial else ())], finish)


def _check_filter(wanted: Sequence[str], outputs: Collection[str]) -> None:
    for position, key in enumerate(wanted):
        if key not in outputs:
            raise invalid(
                f"output tensor alias not found in signature: {key} "
                f"Outputs expected to be in the set {_set(outputs)}."
            )
        if key in wanted[:position]:
            raise invalid(f"duplicate output tensor alias: {key}")


def check_inputs(given: Collection[str], inputs: Collection[str], defaults: Collection[str]) -> None:
    extra = [key for key in given if key not in inputs]
    missing = [key for key in inputs if key not in given and key not in defaults]
    if extra and len(given) == len(inputs):
        raise invalid(
            f"input tensor alias not found in signature: {extra[0]}. "
            f"Inputs expected to be in the set {_set(inputs)}."
        )
    if extra or missing:
        raise invalid(
            f"input size does not match signature: {len(given)}!={len(inputs)} "
            f"len({_set(given)}) != len({_set(inputs)}). "
            f"Sent extra: {_set(extra)}. Missing but required: {_set(missing)}."
        )


def _set(names: Collection[str]) -> str:
    return f"{{{','.join(sorted(names))}}}"


def _feed(key: str, tensor: TensorProto, wanted: DType | None, limit: int) -> Array:
    try:
        dtype = dtypes.from_number(tensor.dtype)
        if wanted is not None and dtype is not wanted:
            raise invalid(f"Expects input {key} to be {type_name(wanted)} but {type_name(dtype)} is provided")
        # A tensor may list one value for any shape.
        longest = len(tensor.string_val[-1]) if tensor.string_val else 0
        count = prod([dim.size or 1 for dim in tensor.tensor_shape.dim[:100]])
        if (count - len(tensor.string_val)) * (dtype.itemsize or OBJECT_BYTES + longest) > limit:
            raise TooLargeError(limit)
        return to_array(tensor)
    except StatusError:
        raise
    except TfthawError as error:
        raise invalid(f"tensor parsing error: {key}: {error}") from None


def serialized_examples(given: serving.Input, limit: int) -> Array:
    """A context comes before each example, so that the example's own features override it."""
    kind = given.WhichOneof("kind")
    context = given.example_list_with_context.context.SerializeToString()
    examples = getattr(given, kind).examples if kind else []
    if not examples:
        raise invalid("Input is empty.")
    if len(examples) * (len(context) + OBJECT_BYTES) > limit:
        raise TooLargeError(limit)
    return object_array([context + example.SerializeToString() for example in examples])


def _example_call(servable: Servable, name: str, examples: Array, method: str) -> Call:
    if name not in servable.signatures:
        raise invalid(f"No signature was found with the name: {name}")
    signature = servable.signatures[name]
    kind, keys = (
        ("regression", ["outputs"]) if method == REGRESS_METHOD else ("classification", ["classes", "scores"])
    )
    check_method(servable, name, kind, method)
    if len(signature.inputs) != 1:
        raise invalid("Expected one input Tensor.")
    if not 1 <= len(signature.outputs) <= len(keys):
        raise invalid(f"Expected {'one or two output Tensors' if keys[1:] else 'one output Tensor'}.")
    if "inputs" not in signature.inputs:
        raise invalid(
            f"No {kind} inputs found in SignatureDef: it has {_set(signature.inputs)}, not {{inputs}}."
        )
    if not any(key in signature.outputs for key in keys):
        raise invalid(
            f"No {kind} outputs found in SignatureDef: it has {_set(signature.outputs)}, not {_set(keys)}."
        )
    endpoint = servable.endpoint(name)
    if (dtype := endpoint.input_dtypes.get("inputs", dtypes.variant)) is not dtypes.string:
        raise invalid(f"Expects input inputs to be {type_name(dtype)} but string is provided")
    return Call(servable, name, endpoint, {"inputs": examples})


def _checked(outputs: Arrays, key: str, dtype: DType, count: int) -> Array:
    array = outputs[key]
    if array.dtype != dtype.numpy:
        raise invalid(f"Expected {key} Tensor of {DataType.Name(dtype.number)}. Got: {array.dtype}")
    if len(array) != count:
        raise invalid(f"Expected {key} output batch size of {count}. Got: {len(array)}")
    return array


def _regressions(outputs: Arrays, count: int) -> Array:
    shape = list(outputs["outputs"].shape)
    if not shape or shape[1:] not in ([], [1]):
        raise invalid(
            f"Expected output Tensor shape to be either [batch_size] or [batch_size, 1] but got {shape}"
        )
    return _checked(outputs, "outputs", dtypes.float32, count).reshape(-1)


def _classes(outputs: Arrays, count: int) -> tuple[Array, Array]:
    """The labels and the scores. Either may be missing from the signature, and is then blank."""
    found = {}
    for key, dtype in (("classes", dtypes.string), ("scores", dtypes.float32)):
        if key in outputs:
            if len(shape := outputs[key].shape) != 2:
                raise invalid(f"Expected Tensor shape: [batch_size num_classes] but got {list(shape)}")
            found[key] = _checked(outputs, key, dtype, count)
    if len({array.shape for array in found.values()}) > 1:
        widths = " vs. ".join(str(array.shape[1]) for array in found.values())
        raise invalid(f"Tensors class and score should match in dim_size(1). Got {widths}")
    return found.get("classes", np.full(shape, b"", object)), found.get("scores", np.zeros(shape, np.float32))


def regress(servable: Servable, signature: str, examples: Array) -> Job[Array]:
    call = _example_call(servable, signature, examples, REGRESS_METHOD)
    return Job([call], lambda results: _regressions(results[0], len(examples)))


def classify(servable: Servable, signature: str, examples: Array) -> Job[tuple[Array, Array]]:
    call = _example_call(servable, signature, examples, CLASSIFY_METHOD)
    return Job([call], lambda results: _classes(results[0], len(examples)))


def _regression_result(values: Array) -> dict[str, Any]:
    return {"regressions": [{"value": value} for value in values.tolist()]}


def _classification_result(classes: tuple[Array, Array]) -> dict[str, Any]:
    return {
        "classifications": [
            {
                "classes": [
                    {"label": label.decode(errors="replace"), "score": score}
                    for label, score in zip(*row, strict=True)
                ]
            }
            for row in zip(*(array.tolist() for array in classes), strict=True)
        ]
    }


def regress_message(
    servable: Servable, request: serving.RegressionRequest
) -> Job[serving.RegressionResponse]:
    name = request.model_spec.signature_name or servable.default_signature
    job = regress(servable, name, serialized_examples(request.input, servable.options.max_request_bytes))
    spec = response_spec(servable, name)
    return job.then(
        lambda values: serving.RegressionResponse(model_spec=spec, result=_regression_result(values))
    )


def classify_message(
    servable: Servable, request: serving.ClassificationRequest
) -> Job[serving.ClassificationResponse]:
    name = request.model_spec.signature_name or servable.default_signature
    job = classify(servable, name, serialized_examples(request.input, servable.options.max_request_bytes))
    spec = response_spec(servable, name)
    return job.then(
        lambda classes: serving.ClassificationResponse(
            model_spec=spec, result=_classification_result(classes)
        )
    )


def multi_inference(
    servable: Servable, request: serving.MultiInferenceRequest
) -> Job[serving.MultiInferenceResponse]:
    examples = serialized_examples(request.input, servable.options.max_request_bytes)
    jobs: dict[str, Job[dict[str, Any]]] = {}
    for task in request.tasks:
        name = task.model_spec.signature_name or servable.default_signature
        if task.model_spec.name != request.tasks[0].model_spec.name:
            raise invalid("All ModelSpecs in a MultiInferenceRequest must access the same model name.")
        if name in jobs:
            raise invalid(f"Duplicate evaluation of signature: {name}")
        if name not in servable.signatures:
            raise invalid(f"Requested signature not found in model graph: {name}")
        if task.method_name == CLASSIFY_METHOD:
            jobs[name] = classify(servable, name, examples).then(
                lambda classes: {"classification_result": _classification_result(classes)}
            )
        elif task.method_name == REGRESS_METHOD:
            jobs[name] = regress(servable, name, examples).then(
                lambda values: {"regression_result": _regression_result(values)}
            )
        else:
            raise StatusError(serving.UNIMPLEMENTED, f"Unsupported signature method_name: {task.method_name}")

    def finish(results: list[Arrays]) -> serving.MultiInferenceResponse:
        return serving.MultiInferenceResponse(
            results=[
                {"model_spec": response_spec(servable, name), **job.finish([outputs])}
                for (name, job), outputs in zip(jobs.items(), results, strict=True)
            ]
        )

    return Job([job.calls[0] for job in jobs.values()], finish)


def metadata(servable: Servable) -> serving.SignatureDefMap:
    """TensorFlow Serving lists the init op among the signatures."""
    return serving.SignatureDefMap(
        signature_def={**servable.model.meta_graph.signature_def, **servable.signatures}
    )
