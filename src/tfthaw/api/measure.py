"""`tfthaw.compare` and `tfthaw.profile`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from tfthaw.api.model import Model, load
from tfthaw.compile.calling.function import Function
from tfthaw.errors import InputError
from tfthaw.formats import storage
from tfthaw.formats.model_files import Tags
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.naming.default_choice import Names, likeliest
from tfthaw.loading import open_model_file

if TYPE_CHECKING:
    from tfthaw.keras.custom import CustomLayer
    from tfthaw.measure.comparison import Comparison
    from tfthaw.measure.profiling import Profile
    from tfthaw.measure.sides import OnnxSide, Side

Runnable: TypeAlias = "storage.PathLike | Model | Function"


def compare(
    a: Runnable | Mapping[str, Any],
    b: Runnable | Mapping[str, Any] | None = None,
    feeds: Any = None,
    *,
    tensorflow: storage.PathLike | None = None,
    batch: int | None = None,
    tolerance: float | None = None,
    pairs: Mapping[str, str] | None = None,
    signature: str | None = None,
    inputs: Names | None = None,
    outputs: Names | None = None,
    tags: Tags = None,
    checkpoint: storage.PathLike | None = None,
    custom_layers: Mapping[str, CustomLayer] | None = None,
) -> Comparison:
    """Run both sides on `feeds`, or on made-up inputs, and measure the error of each output.

    A side is a model, a compiled function, an .onnx file, or recorded outputs in a file or a dict.
    In place of `b`, `tensorflow` names a Python interpreter that has TensorFlow. `pairs` maps `a`'s inputs
    and outputs to their names in `b`. The rest are as for `load` and `compile`; `checkpoint` is for `a`.
    """
    from tfthaw.measure.comparison import compare_sides
    from tfthaw.measure.sides import RECORDED_SUFFIXES, FunctionSide, OnnxSide, Recorded

    if (b is None) == (tensorflow is None):
        raise InputError("Give either a second side, or with --tensorflow a Python that has TensorFlow.")

    def side(given: Runnable | Mapping[str, Any], weights: storage.PathLike | None) -> Side:
        if isinstance(given, Mapping):
            return Recorded("the given outputs", given)
        if not isinstance(given, Model | Function):
            path = storage.as_path(given)
            if path.suffix.lower() == ".onnx":
                return OnnxSide(path)
            if path.suffix.lower() in RECORDED_SUFFIXES and (recorded := Recorded.read(path)):
                return recorded
            given = _load_for_tags(path, tags, weights, custom_layers)
        if isinstance(given, Model):
            given = _compiled(
                given, signature if given.signatures or given.functions else None, inputs, outputs
            )
        return FunctionSide(given)

    first = side(a, checkpoint)
    if b is not None:
        second = side(b, None)
    elif isinstance(first, FunctionSide) and tensorflow is not None:
        second = _in_tensorflow(tensorflow, first.function, a, checkpoint)
    else:
        raise InputError(f"TensorFlow cannot run {first.label}. Give the model that it came from.")
    lead = next((item.function for item in (first, second) if isinstance(item, FunctionSide)), None)
    lead = lead or next(
        (_with_inputs_of(item) for item in (first, second) if isinstance(item, OnnxSide)), None
    )
    feeds = feeds(lead) if callable(feeds) and lead else feeds
    return compare_sides(first, second, lead, feeds, batch, tolerance, pairs or {})


def profile(
    model: Runnable,
    feeds: Any = None,
    *,
    batch: int = 1,
    calls: int | None = None,
    threads: int | None = None,
    signature: str | None = None,
    inputs: Names | None = None,
    outputs: Names | None = None,
    tags: Tags = None,
    checkpoint: storage.PathLike | None = None,
    custom_layers: Mapping[str, CustomLayer] | None = None,
) -> Profile:
    """Time a model or a compiled function by layer, op and node, on `feeds` or on `batch` made-up rows.

    By default it times 3 to 50 `calls`. The rest are as for `load` and `Model.compile`.
    """
    from tfthaw.measure.profiling import profile_function

    if not isinstance(model, Model | Function):
        model = load(model, tags, checkpoint=checkpoint, custom_layers=custom_layers)
    function = _compiled(model, signature, inputs, outputs, threads) if isinstance(model, Model) else model
    feeds = feeds(function) if callable(feeds) else feeds
    return profile_function(function, function.sample_inputs(batch) if feeds is None else feeds, calls)


def _compiled(
    model: Model,
    signature: str | None,
    inputs: Names | None,
    outputs: Names | None,
    threads: int | None = None,
) -> Function:
    """A graph without a signature stands for the inputs and outputs that `show` lists."""
    if not model.signatures:
        signature, inputs, outputs = likeliest(model._bound, signature, inputs, outputs)
    return model.compile(signature, inputs=inputs, outputs=outputs, threads=threads)


def _load_for_tags(
    path: storage.PathLike,
    tags: Tags,
    checkpoint: storage.PathLike | None,
    custom_layers: Mapping[str, CustomLayer] | None,
) -> Model:
    """Tags are for the side that has any."""
    file = open_model_file(path, checkpoint, custom_layers)
    is_tagged = file.kind != "built" and any(file.tag_sets)
    return Model(BoundModel(file, tags if is_tagged else None, None if file.kind == "built" else checkpoint))


def _in_tensorflow(
    python: storage.PathLike, function: Function, given: object, checkpoint: storage.PathLike | None
) -> Side:
    """It gets the model's own files if it can open them, and if they still are the model."""
    from tfthaw.measure.tensorflow_side import TensorFlowSide

    bound = function.origin.compiler.model
    if origin := bound.file.origin:
        is_stored = "TensorFlow.js" not in origin.container and not bound.revision.count
        is_stored = is_stored and not (isinstance(given, Model | Function) and bound.path.suffix == ".json")
    else:
        is_stored = not isinstance(given, Model | Function) and not (checkpoint and bound.file.is_folder)
    save = (
        None
        if is_stored and storage.is_local(bound.path)
        else (given if isinstance(given, Model) else Model(bound)).save
    )
    return TensorFlowSide(
        python, function, save, storage.as_path(checkpoint).absolute() if checkpoint else None
    )


def _with_inputs_of(side: OnnxSide) -> Function:
    """A function that takes what the file does, to read and make up inputs for."""
    from tfthaw.api.graph_builder import GraphBuilder

    graph = GraphBuilder()
    fed = {name: graph.input(name, *kind) for name, kind in side.types.items()}
    graph.signature({"nothing": graph.constant(0)}, fed)
    return graph.build().compile()
