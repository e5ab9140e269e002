"""`tfthaw.predict`"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any, Literal

from tfthaw.api.model import Model, load
from tfthaw.compile.calling.function import Function
from tfthaw.compile.int8 import TOLERANCE, Precision
from tfthaw.errors import InputError, MissingExtraError
from tfthaw.formats.model_files import Tags
from tfthaw.formats.storage import PathLike
from tfthaw.graph.naming.default_choice import Names
from tfthaw.media.files import Expected
from tfthaw.media.labels import Labels, Ranking


def predict(
    model: PathLike | Model | Function,
    tables: Any,
    output: PathLike | None = None,
    *,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    keep: str | Sequence[str] = (),
    pixels: str | None = None,
    size: Sequence[int | None] | None = None,
    rate: int | None = None,
    top: int | None = None,
    labels: Labels | None = None,
    skip_unreadable: bool = False,
    tags: Tags = None,
    checkpoint: PathLike | None = None,
    custom_layers: Mapping[str, Any] | None = None,
    signature: str | None = None,
    inputs: Names | None = None,
    outputs: Names | None = None,
    batch_size: int | None = None,
    threads: int | None = None,
    mmap: bool = False,
    precision: Precision = "float32",
    samples: Any = None,
    tolerance: float = TOLERANCE,
    on_report: Callable[[Any], object] | None = None,
    ray: bool | str = False,
    encoding: str = "utf-8",
    decimal_comma: bool = False,
    empty_rows: Literal["skip", "score"] | None = None,
    escape_formulas: bool = True,
    overwrite: bool = False,
    progress: Callable[[int, int | None], object] | None = None,
) -> Any:
    """Run a model on every row of an Arrow table, a pandas frame, or one or more files, folders or patterns.

    Columns feed the inputs or features of the same name; `columns` names others, or several to pack into a
    vector. The results have a row for each row, with the columns in `keep` and then the outputs. They come
    as a frame for a frame, and otherwise as an Arrow table. With `output` they are streamed to that file,
    and the number of rows is returned.

    Images and WAV files are rows too, and so are the lines of .txt files. `pixels` is the range that images
    get, such as "0..1", and `rate` the one that sounds are resampled to. `size` is the height and width
    where the input leaves them open. `top` and `labels`, a file or a list, put the best classes
    in place of scores.

    `ray` is True or a cluster's address. `threads` is then the number of CPUs for each worker.
    For `precision`, see `Model.compile`. `samples` are tables here, and `on_report` is given what int8 costs.
    """
    if ray and not (find_spec("ray") and find_spec("pandas") and find_spec("pyarrow")):
        raise MissingExtraError("ray", "Scoring on Ray")
    if not find_spec("pyarrow"):
        raise MissingExtraError("table", "Scoring a table")
    from tfthaw.tables.job import Job
    from tfthaw.tables.samples import calls_for
    from tfthaw.tables.scoring import Options

    job = Job(tables, output, encoding=encoding, overwrite=overwrite, escape_formulas=escape_formulas)
    mapped = {name: _names(names) for name, names in (columns or {}).items()}
    options = Options(
        mapped,
        _names(keep),
        batch_size,
        decimal_comma,
        empty_rows,
        expected=Expected(pixels, rate, size),
        skip_unreadable=skip_unreadable,
    )
    if isinstance(model, Function | Model) and (checkpoint or custom_layers):
        raise InputError("A loaded model has its weights and layers already. Pass its path to give others.")
    if isinstance(model, Function):
        if (tags, signature, inputs, outputs) != (None,) * 4:
            raise InputError(
                "A compiled function has its signature already. Pass the model to choose another."
            )
        if precision != "float32" or samples is not None:
            raise InputError(
                "A compiled function has its precision already. Pass the model to choose another."
            )
        function = model
    else:
        loaded = (
            model
            if isinstance(model, Model)
            else load(model, tags, checkpoint=checkpoint, custom_layers=custom_layers, mmap=mmap)
        )
        function = loaded.compile(
            signature,
            inputs=inputs,
            outputs=outputs,
            threads=1,
            precision=precision,
            samples=None if samples is None else partial(calls_for, samples, encoding, options),
            tolerance=tolerance,
        )
    if function.report and on_report:
        on_report(function.report)
    if top is not None or labels is not None:
        options = replace(options, ranking=Ranking(function.outputs, top, labels, encoding))
    return job.run(function, options, threads=threads, ray=ray, progress=progress)


def _names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(map(str, given))
