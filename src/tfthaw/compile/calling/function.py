"""A compiled function: named arrays in, named arrays out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import countOf
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from tfthaw.compile.calling.composite import RaggedTensor, SparseTensor
from tfthaw.compile.calling.feeds import describe, merged, to_arrays
from tfthaw.compile.compiler import Compiler, Lowered, Origin, Parameters
from tfthaw.compile.entry import Entry, Request
from tfthaw.compile.int8 import apply_recipe
from tfthaw.dtypes import Array
from tfthaw.errors import TfthawError
from tfthaw.graph.signatures import TensorSpec
from tfthaw.locks import new_lock
from tfthaw.onnx.ir import nodes_freed_with
from tfthaw.runtime.plan import prepare
from tfthaw.runtime.sessions import Settings

if TYPE_CHECKING:
    from tfthaw.compile.calling.examples import ExampleInputs
    from tfthaw.compile.int8.report import Int8Report
    from tfthaw.ops.parsing.columns import FeatureSpec

Ranks: TypeAlias = tuple[int, ...] | None  # of the inputs; None stands for the declared shapes


class _Variant:
    """The function, compiled for some shapes and for the values that its constant variables have now."""

    def __init__(self, compiler: Compiler, entry: Entry, parameters: Parameters, settings: Settings) -> None:
        with nodes_freed_with(self):
            self.lowered = compiler.lower(entry, parameters, settings, compiler.resources.volatile)
            if settings.int8 and not apply_recipe(self.lowered, settings.int8):
                settings = replace(settings, int8=None)
            self.run = prepare(self.lowered.block, settings)
        lowering = self.lowered.lowering
        self.uses_state = bool(lowering.written or lowering.used & lowering.volatile)
        # Of the model's variables, when the constants were last found to be current. The first call looks
        # again: one may have been set while this was compiled.
        self.revision = -1


class Function:
    """Call it with a dict of inputs, with keyword arguments, or with its only input. Threads may share it."""

    def __init__(self, compiler: Compiler, request: Request, settings: Settings) -> None:
        self._compiler, self._settings = compiler, settings
        self._entry = entry = compiler.entry(request)
        self._revision = compiler.model.revision
        self._compiling = new_lock()
        self._variants: dict[Ranks, _Variant] = {}
        self._usual_ranks: Ranks = None  # those of the first call that succeeded
        self._has_unknown_rank = any(shape is None for _, shape in entry.parameters)
        self._output_keys = list(entry.outputs)
        self._has_dense_outputs = all(spec.kind == "dense" for spec in entry.outputs.values())
        self._ready_forms = _ready_forms(entry.inputs)
        if self._has_unknown_rank:  # it is compiled for the ranks that calls bring, but refused now
            with nodes_freed_with(self):
                lowered = compiler.lower(entry, entry.parameters, settings, compiler.resources.volatile)
        else:
            lowered = self._compile(None).lowered
        self.origin = Origin(compiler, request, settings, compiler.model.signatures, lowered)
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

    @property
    def report(self) -> Int8Report | None:
        """What `precision="int8"` was measured to cost and gain. None in float32."""
        return self._settings.int8.report if self._settings.int8 else None

    def sample_inputs(self, batch: int = 1) -> dict[str, Any]:
        """Made-up inputs that the function accepts, the same each time. `batch` is for a free first axis.

        It calls the function to try them, and undoes any change of state.
        """
        from tfthaw.compile.sampling import sample_inputs

        return sample_inputs(self, batch)

    def _for_trials(self) -> Function:
        """A twin whose calls do not settle which ranks this function is tuned for."""
        twin = object.__new__(Function)
        vars(twin).update(vars(self))
        return twin if self._has_unknown_rank else self

    def __call__(self, inputs: Any = None, /, **named: Any) -> dict[str, Any]:
        feeds = named if inputs is None else merged(self._entry, inputs, named) if named else inputs
        arrays = self._if_ready(feeds)
        if arrays is None:
            arrays = self._arrays(feeds)
        variant = self._variants.get(None)
        if self._has_unknown_rank:
            results = self._run_for_ranks(arrays)
        elif variant is None or variant.uses_state or variant.revision != self._revision.count:
            results = self._run_with_care(None, arrays)
        else:
            results = variant.run(*arrays)
        if self._has_dense_outputs:
            return dict(zip(self._output_keys, results, strict=True))
        return assemble(self._entry.outputs, results)

    def _arrays(self, feeds: Any) -> list[Array]:
        return to_arrays(self._entry, self._examples.convert(feeds) if self._examples else feeds)

    def _if_ready(self, feeds: Any) -> list[Array] | None:
        """The arrays, if they need no conversion. For a small model this check is much of a call's time."""
        if self._ready_forms is None or type(feeds) is not dict or len(feeds) != len(self._ready_forms):
            return None
        arrays = []
        for key, dtype, rank, sizes in self._ready_forms:
            array = feeds.get(key)
            if type(array) is not np.ndarray or array.dtype != dtype or array.ndim != rank:
                return None
            if dtype.hasobject and countOf(map(type, array.flat), bytes) != array.size:
                return None
            shape = array.shape
            for axis, size in sizes:
                if shape[axis] != size:
                    return None
            arrays.append(array)
        return arrays

    def _run_for_ranks(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """The first ranks that work get a variant of their own. All others share the general one."""
        ranks = tuple(array.ndim for array in arrays)
        results = self._run_with_care(ranks if self._usual_ranks in (None, ranks) else None, arrays)
        self._usual_ranks = self._usual_ranks or ranks
        return results

    def _run_with_care(self, ranks: Ranks, arrays: Sequence[Array]) -> Sequence[Array]:
        variant = self._current_variant(ranks)
        if not variant.uses_state:
            return variant.run(*arrays)
        with self._compiler.resources.lock:  # the call before this one may have outdated the variant
            return self._current_variant(ranks).run(*arrays)

    def _current_variant(self, ranks: Ranks) -> _Variant:
        if variant := self._if_current(ranks):
            return variant
        with self._compiling:
            if variant := self._if_current(ranks):
                return variant
            variant = self._compile(ranks)
            if ranks is None:
                self.origin.lowered = variant.lowered
            return variant

    def _if_current(self, ranks: Ranks) -> _Variant | None:
        variant, revision = self._variants.get(ranks), self._revision.count
        if variant is not None and variant.revision != revision:
            frozen = list(variant.lowered.lowering.frozen.items())
            if any(variable.version != version for variable, (version, _) in frozen):
                return None
            variant.revision = revision
        return variant

    def _parameters(self, ranks: Ranks) -> Parameters:
        if ranks is None:
            return self._entry.parameters
        pairs = zip(self._entry.parameters, ranks, strict=True)
        return [(dtype, shape or (None,) * rank) for (dtype, shape), rank in pairs]

    def _lowered_for(self, arrays: Sequence[Array], entry: Entry | None = None) -> Lowered:
        """A block of the caller's own, like the one that runs these arrays."""
        parameters, compiler = self._parameters(tuple(array.ndim for array in arrays)), self._compiler
        return compiler.lower(entry or self._entry, parameters, self._settings, compiler.resources.volatile)

    def _compile(self, ranks: Ranks) -> _Variant:
        settings = self._settings
        if ranks is None and self._has_unknown_rank:
            settings = replace(settings, packs_weights=False)
        variant = _Variant(self._compiler, self._entry, self._parameters(ranks), settings)
        kept = {key: other for key, other in self._variants.items() if key in (None, self._usual_ranks)}
        self._variants = {**kept, ranks: variant}
        return variant

    def __reduce__(self) -> tuple[Any, ...]:
        from tfthaw.compile.calling.pickling import pack

        return _restored, pack(self.origin)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{k}: {describe(s)}" for k, s in side.items()) for side in (self.inputs, self.outputs)
        )
        return f"<Function ({inputs}) -> ({outputs})>"


class _Unusable(Function):
    """Fails when it is used. A process pool would hang on an error in unpickling a task."""

    def __init__(self, error: TfthawError) -> None:
        self._error = error

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise type(self._error)(*self._error.args)

    def __repr__(self) -> str:
        return f"<Function that cannot run: {self._error}>"


def _restored(*packed: Any) -> Function:
    from tfthaw.compile.calling.pickling import restore

    try:
        return restore(Function, *packed)
    except TfthawError as error:
        message = (
            f"A function from another process cannot run here. {error} A large model's files must be at the "
            "same path or URL for every worker, and stay as they were when it was compiled."
        )
        return _Unusable(type(error)(message))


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


def assemble(outputs: Mapping[str, TensorSpec], arrays: Sequence[Array]) -> dict[str, Any]:
    remaining = iter(arrays)
    results: dict[str, Any] = {}
    for key, spec in outputs.items():
        first, *others = (next(remaining) for _ in spec.names)
        if spec.kind == "sparse":
            results[key] = SparseTensor(first, *others)
        else:
            results[key] = RaggedTensor(first, tuple(others)) if spec.kind == "ragged" else first
    return results
