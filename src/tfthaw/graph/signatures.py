"""What a model offers to its callers: named inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.formats.meta_graphs import collection_messages
from tfthaw.formats.tensors import to_array, to_shape
from tfthaw.proto import MetaGraphDef, SignatureDef, Signatures, TensorBinding, TensorInfo, TypeSpecProto
from tfthaw.proto import Signature as BundleSignature

DEFAULT_SIGNATURE = "serving_default"
INIT_OP_SIGNATURE = "__saved_model_init_op"
TRAIN_OP_SIGNATURE = "__saved_model_train_op"
PREDICT = "tensorflow/serving/predict"
PSEUDO_SIGNATURES = (INIT_OP_SIGNATURE, TRAIN_OP_SIGNATURE)


@dataclass(frozen=True)
class TensorSpec:
    """An input or output of a signature.

    `names` are the graph's tensors: one if dense; indices, values and dense shape if sparse; flat values,
    then row splits from the outermost, if ragged. "composite" is any other extension type.
    """

    dtype: DType | None  # None where the file does not say
    shape: tuple[int | None, ...] | None
    kind: Literal["dense", "sparse", "ragged", "composite"]
    names: tuple[str, ...]

    def __repr__(self) -> str:
        kind = "" if self.kind == "dense" else f"{self.kind} "
        shape = "[...]" if self.shape is None else list(self.shape)
        return f"<{kind}{self.dtype or 'unknown'}{shape} {', '.join(self.names)}>"


@dataclass(frozen=True)
class Signature:
    """Inputs and outputs by key, in the keys' sorted order."""

    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    proto: SignatureDef = field(repr=False)

    @property
    def method_name(self) -> str:
        return self.proto.method_name

    @cached_property
    def defaults(self) -> dict[str, Array]:
        """The values of the inputs that a caller may leave out."""
        return {key: to_array(tensor) for key, tensor in sorted(self.proto.defaults.items())}


def read_signatures(meta_graph: MetaGraphDef) -> dict[str, Signature]:
    protos = meta_graph.signature_def or _session_bundle_signatures(meta_graph)
    return {
        name: Signature(read_specs(protos[name].inputs), read_specs(protos[name].outputs), protos[name])
        for name in sorted(protos)
        if name not in PSEUDO_SIGNATURES
    }


def tensor_names(signature: SignatureDef) -> list[str]:
    """Every tensor that a signature feeds or fetches."""
    return [
        name
        for infos in (signature.inputs, signature.outputs)
        for info in infos.values()
        for name in _spec(info).names
    ]


def read_specs(infos: Mapping[str, TensorInfo]) -> dict[str, TensorSpec]:
    return {key: _spec(infos[key]) for key in sorted(infos)}


def _spec(info: TensorInfo) -> TensorSpec:
    if info.HasField("composite_tensor"):
        return _composite_spec(info.composite_tensor)
    dtype = dtypes.from_number(info.dtype) if info.dtype else None
    shape = to_shape(info.tensor_shape) if info.HasField("tensor_shape") else None
    if info.HasField("coo_sparse"):
        sparse = info.coo_sparse
        names = (sparse.indices_tensor_name, sparse.values_tensor_name, sparse.dense_shape_tensor_name)
        return TensorSpec(dtype, shape, "sparse", names)
    return TensorSpec(dtype, shape, "dense", (info.name,))


def _composite_spec(composite: TensorInfo.CompositeTensor) -> TensorSpec:
    parts = [_spec(component) for component in composite.components]
    names = tuple(name for part in parts for name in part.names)
    state = composite.type_spec.type_state.tuple_value.values
    has_shape = bool(state) and state[0].HasField("tensor_shape_value")
    shape = to_shape(state[0].tensor_shape_value) if has_shape else None
    kind = composite.type_spec.type_spec_class
    if kind == TypeSpecProto.SPARSE_TENSOR_SPEC and len(parts) == len(names) == 3:
        return TensorSpec(parts[1].dtype, shape, "sparse", names)
    if kind == TypeSpecProto.RAGGED_TENSOR_SPEC and names:
        return TensorSpec(parts[0].dtype, shape, "ragged", names)
    return TensorSpec(None, shape, "composite", names)


def _session_bundle_signatures(meta_graph: MetaGraphDef) -> dict[str, SignatureDef]:
    """The signatures of a SessionBundle, under the names that TensorFlow Serving gave them."""
    found: dict[str, tuple[dict[str, TensorBinding], dict[str, TensorBinding]]] = {}
    for bundle in collection_messages(meta_graph, "serving_signatures", Signatures):
        named = bundle.named_signatures
        for name, signature in [(DEFAULT_SIGNATURE, bundle.default_signature), *named.items()]:
            if bindings := _bindings(signature):
                found[name] = bindings
        if "inputs" in named and "outputs" in named:
            name = f"{DEFAULT_SIGNATURE}_from_named" if DEFAULT_SIGNATURE in found else DEFAULT_SIGNATURE
            found[name] = (
                dict(named["inputs"].generic_signature.map),
                dict(named["outputs"].generic_signature.map),
            )
    if not found:
        return {}
    placeholders = {f"{node.name}:0": node for node in meta_graph.graph_def.node if node.op == "Placeholder"}

    def infos(bindings: dict[str, TensorBinding]) -> dict[str, TensorInfo]:
        result = {key: TensorInfo(name=b.tensor_name) for key, b in bindings.items() if b.tensor_name}
        for info in result.values():
            if info.name in placeholders and "dtype" in (attrs := placeholders[info.name].attr):
                info.dtype = attrs["dtype"].type
        return result

    return {name: SignatureDef(inputs=infos(ins), outputs=infos(outs)) for name, (ins, outs) in found.items()}


def _bindings(signature: BundleSignature) -> tuple[dict[str, TensorBinding], dict[str, TensorBinding]] | None:
    if signature.HasField("regression_signature"):
        regression = signature.regression_signature
        return {"inputs": regression.input}, {"outputs": regression.output}
    if signature.HasField("classification_signature"):
        classifier = signature.classification_signature
        return {"inputs": classifier.input}, {"classes": classifier.classes, "scores": classifier.scores}
    return None
