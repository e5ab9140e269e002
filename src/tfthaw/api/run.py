"""`tfthaw.run`"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from tfthaw.api.model import Model, load
from tfthaw.errors import InputError, TfthawError
from tfthaw.formats import storage
from tfthaw.graph.naming.default_choice import Names, likeliest

if TYPE_CHECKING:
    from tfthaw.compile.calling.function import Function
    from tfthaw.media.labels import Labels

Sources: TypeAlias = "storage.PathLike | Sequence[storage.PathLike] | Mapping[str, Any]"


def run(
    model: storage.PathLike | Model | Function,
    sources: Sources = (),
    *,
    signature: str | None = None,
    inputs: Names | None = None,
    outputs: Names | None = None,
    sample: bool = False,
    pixels: str | None = None,
    size: Sequence[int | None] | None = None,
    rate: int | None = None,
    top: int | None = None,
    labels: Labels | None = None,
    columns: Mapping[str, Sequence[str]] | None = None,
    encoding: str = "utf-8",
    decimal_comma: bool = False,
    empty_rows: Literal["skip", "score"] | None = None,
) -> dict[str, Any]:
    """Make one prediction from files, as `tfthaw run` does, and return the outputs by key.

    `sources` are what its `--input` takes, or a dict: the inputs by name, or a TensorFlow Serving request.
    For images and sounds, the result has their names as `file`. `labels` is a file or a list.
    """
    if isinstance(model, Model) or not callable(model):
        loaded = model if isinstance(model, Model) else load(model)
        function = loaded.compile(**choice(loaded, sources, signature, inputs, outputs, sample))
    elif signature or inputs or outputs:
        raise InputError("A compiled function has its signature already. Pass the model to choose another.")
    else:
        function = model
    from tfthaw.api.run_inputs import InputReader, with_samples

    ranking = None
    if top is not None or labels is not None:
        from tfthaw.media.labels import Ranking

        ranking = Ranking(function.outputs, top, labels, encoding)
    reader = InputReader(function, columns or {}, encoding, decimal_comma, empty_rows, pixels, rate, size)
    values = reader.by_name(sources) if isinstance(sources, Mapping) else reader.values(_spelled(sources))
    files, calls = reader.calls(values)
    results = [function(with_samples(function, feeds) if sample else feeds) for feeds in calls]
    has_batch_axis = files is None or files.has_batch_axis
    results = [ranking(result, has_batch_axis) for result in results] if ranking else results
    names = {"file": np.array(files.names, object)} if files and "file" not in results[0] else {}
    if len(results) == 1:
        return names | results[0]
    return names | {
        key: _joined(key, [result[key] for result in results], has_batch_axis) for key in results[0]
    }


def choice(
    model: Model,
    sources: Sources,
    signature: str | None,
    inputs: Names | None,
    outputs: Names | None,
    sample: bool,
) -> dict[str, Any]:
    """What to compile. With nothing but made-up inputs, a model that has no default runs too."""
    signature = signature or signature_in(sources)
    if sample and not sources:
        signature, inputs, outputs = likeliest(model._bound, signature, inputs, outputs)
    return {"signature": signature, "inputs": inputs, "outputs": outputs}


def _spelled(sources: storage.PathLike | Sequence[storage.PathLike]) -> list[str]:
    return list(map(str, sources)) if isinstance(sources, list | tuple) else [str(sources)]


def _joined(key: str, values: list[Any], has_batch_axis: bool) -> Any:
    """A row for each file."""
    if not all(isinstance(value, np.ndarray) and value.shape == values[0].shape for value in values):
        raise InputError(f"The output {key!r} has another shape for each file. Use `tfthaw predict`.")
    return np.concatenate(values) if has_batch_axis and values[0].shape[:1] == (1,) else np.stack(values)


def signature_in(sources: Sources) -> str | None:
    """The one that a TensorFlow Serving request names."""
    bodies = [sources] if isinstance(sources, Mapping) else []
    for source in () if isinstance(sources, Mapping) else _spelled(sources):
        with suppress(TfthawError, ValueError, RecursionError):  # it is reported when the inputs are read
            is_file = source.lower().endswith(".json") and (os.path.exists(source) or "://" in source)
            text = storage.read_file(storage.as_path(source)) if is_file else source.encode()
            bodies += [json.loads(text)] if b'"signature_name"' in text else []
    names = [body.get("signature_name") for body in bodies if isinstance(body, Mapping)]
    return next((name for name in names if name and isinstance(name, str)), None)
