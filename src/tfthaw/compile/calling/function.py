"""A compiled function: named arrays in, named arrays out."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tfthaw.compile.calling.composite import RaggedTensor, SparseTensor
from tfthaw.compile.calling.feeds import describe, to_arrays
from tfthaw.compile.entry import Request
from tfthaw.dtypes import Array
from tfthaw.graph.signatures import Signature, TensorSpec
from tfthaw.runtime.plan import Run, prepare
from tfthaw.runtime.sessions import Settings

if TYPE_CHECKING:
    from tfthaw.compile.calling.examples import ExampleInputs
    from tfthaw.compile.compiler import Compiler, Lowered, Parameters
    from tfthaw.ops.parsing.columns import FeatureSpec

KEPT_VARIANTS = 16


@dataclass(frozen=True)
class _NotFinite:
    """The key of a slower variant, which also pools NaN as TensorFlow does."""

    shapes: Any


Key: TypeAlias = tuple[Any, ...] | _NotFinite | None


@dataclass(slots=True)
class _Variant:
    run: Run
    lowered: Lowered
    revision: int  # of the model's variables, when the constants were last found to be current
    uses_state: bool


@dataclass(slots=True)
class Origin:
    """What a function was made from."""

    compiler: Compiler
    request: Request
    settings: Settings
    signatures: Mapping[str, Signature]  # as they were then
    lowered: Lowered  # for the declared shapes


class Function:
    """Call it with a dict of inputs, with keyword arguments, or with its only input. Threads may share it."""

    def __init__(self, compiler: Compiler, request: Request, settings: Settings) -> None:
        self._compiler, self._settings = compiler, settings
        self._entry = entry = compiler.entry(request)
        self._revision = compiler.model.revision
        self._lock = compiler.resources.lock
        self._variants: dict[Hashable, _Variant] = {}
        self._has_unknown_rank = any(shape is None for _, shape in entry.parameters)
        self._output_keys = list(entry.outputs)
        self._has_dense_outputs = all(spec.kind == "dense" for spec in entry.outputs.values())
        self._ready_forms = _ready_forms(entry.inputs)
        if self._has_unknown_rank:  # it is compiled for the ranks that calls bring, but refused now
            lowered = compiler.lower(entry, entry.parameters, settings, compiler.resources.volatile)
        else:
            lowered = self._compile(None, entry.parameters).lowered
        self.origin = Origin(compiler, request, settings, compiler.model.signatures, lowered)
        floats = [position for position, (dtype, _) in enumerate(entry.parameters) if dtype.is_float]
        self._must_be_finite = floats if lowered.needs_finite_inputs or self._has_unknown_rank else []
        self.changes_state = bool(lowered.lowering.written)
        """Whether a call assigns variables or tables."""
        self._examples: ExampleInputs | None = None
        if any(dtype.kind == "string" for dtype, _ in entry.parameters):
            from tfthaw.compile.calling import examples

            self._examples = examples.ExampleInputs(entry, lowered.block)

    @property
    def features(self) -> Mapping[str, Mapping[str, FeatureSpec]]:
        """For each input that takes tf.Example records, the features that it also takes in their place."""
        return self._examples.features if self._examples else {}

    @property
    def inputs(self) -> Mapping[str, TensorSpec]:
        """The dtype and shape of each input, by its key."""
        return self._entry.inputs

    @property
    def outputs(self) -> Mapping[str, TensorSpec]:
        """The dtype and shape of each output, by its key."""
        return self._entry.outputs

    @property
    def defaults(self) -> Mapping[str, Array]:
        """The values of the inputs that a call may leave out."""
        return self._entry.defaults

    def __call__(self, inputs: Any = None, /, **named: Any) -> dict[str, Any]:
        feeds = named if inputs is None else {**inputs, **named} if named else inputs
        arrays = self._if_ready(feeds)
        key: Key = None
        if arrays is None:
            arrays = to_arrays(self._entry, self._examples.convert(feeds) if self._examples else feeds)
            key = self._variant_key(arrays)
        for position in self._must_be_finite:
            if not np.isfinite(arrays[position]).all():
                key = _NotFinite(key)
                break
        variant = self._variants.get(key)
        if variant is None or variant.uses_state or variant.revision != self._revision.count:
            results = self._run_with_care(key, arrays)
        else:
            results = variant.run(*arrays)
        if self._has_dense_outputs:
            return dict(zip(self._output_keys, results, strict=True))
        return _assemble(self._entry.outputs, results)

    def _if_ready(self, feeds: Any) -> list[Array] | None:
        """The arrays, if they need no conversion. For a small model this check is much of a call's time."""
        if self._ready_forms is None or type(feeds) is not dict or len(feeds) != len(self._ready_forms):
            return None
        arrays = []
        for key, dtype, rank, sizes in self._ready_forms:
            array = feeds.get(key)
            if type(array) is not np.ndarray or array.dtype != dtype or array.ndim != rank or not array.size:
                return None
            if dtype.hasobject and set(map(type, array.ravel().tolist())) != {bytes}:
                return None
            shape = array.shape
            for axis, size in sizes:
                if shape[axis] != size:
                    return None
            arrays.append(array)
        return arrays

    def _variant_key(self, arrays: Sequence[Array]) -> tuple[Any, ...] | None:
        """The shapes to compile for, where the declared ones will not do."""
        if not all(array.size for array in arrays):
            # ONNX Runtime rejects many empty tensors. Compiling for them works around it.
            return tuple(
                array.shape if not array.size else self._general(i, array) for i, array in enumerate(arrays)
            )
        return tuple(map(self._general, range(len(arrays)), arrays)) if self._has_unknown_rank else None

    def _general(self, position: int, array: Array) -> tuple[int | None, ...]:
        return self._entry.parameters[position][1] or (None,) * array.ndim

    def _run_with_care(self, key: Key, arrays: Sequence[Array]) -> Sequence[Array]:
        with self._lock:
            variant = self._variants.get(key)
            if variant is None or not self._is_current(variant):
                declared = self._entry.parameters
                shapes = key.shapes if isinstance(key, _NotFinite) else key
                parameters = (
                    [(d, s) for (d, _), s in zip(declared, shapes, strict=True)] if shapes else declared
                )
                variant = self._compile(key, parameters)
                if key is None:
                    self.origin.lowered = variant.lowered
            if variant.uses_state:
                return variant.run(*arrays)
        return variant.run(*arrays)

    def _is_current(self, variant: _Variant) -> bool:
        if variant.revision != self._revision.count:
            frozen = list(variant.lowered.lowering.frozen.items())
            if any(variable.version != version for variable, (version, _) in frozen):
                return False
            variant.revision = self._revision.count
        return True

    def _compile(self, key: Hashable, parameters: Parameters) -> _Variant:
        lowered = self._compiler.lower(
            self._entry,
            parameters,
            self._settings,
            self._compiler.resources.volatile,
            not isinstance(key, _NotFinite),
        )
        lowering = lowered.lowering
        uses_state = bool(lowering.written or lowering.used & lowering.volatile)
        if len(self._variants) >= KEPT_VARIANTS:
            del self._variants[next(iter(self._variants))]
        # The first call looks at the variables again: one may have been set while this was compiled.
        variant = self._variants[key] = _Variant(
            prepare(lowered.block, self._settings), lowered, -1, uses_state
        )
        return variant

    def __reduce__(self) -> tuple[Any, ...]:
        from tfthaw.compile.calling.pickling import reduce_function

        return reduce_function(self)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{k}: {describe(s)}" for k, s in side.items()) for side in (self.inputs, self.outputs)
        )
        return f"<Function ({inputs}) -> ({outputs})>"


def _ready_forms(
    inputs: Mapping[str, TensorSpec],
) -> list[tuple[str, Any, int, list[tuple[int, int]]]] | None:
    """For each input its key, dtype, rank and fixed sizes. None if some input always needs a closer look."""
    forms = []
    for key, spec in inputs.items():
        if spec.kind != "dense" or spec.shape is None or spec.dtype is None:
            return None
        if not spec.dtype.itemsize and spec.dtype.kind != "string":
            return None
        sizes = [(axis, size) for axis, size in enumerate(spec.shape) if size is not None]
        forms.append((key, np.dtype(spec.dtype.numpy), len(spec.shape), sizes))
    return forms


def _assemble(outputs: Mapping[str, TensorSpec], arrays: Sequence[Array]) -> dict[str, Any]:
    remaining = iter(arrays)
    results: dict[str, Any] = {}
    for key, spec in outputs.items():
        first, *others = (next(remaining) for _ in spec.names)
        if spec.kind == "sparse":
            results[key] = SparseTensor(first, *others)
        else:
            results[key] = RaggedTensor(first, tuple(others)) if spec.kind == "ragged" else first
    return results
