"""The first rows of some tables, as samples for int8."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from tfthaw.compile.calling.function import Function
from tfthaw.tables.job import Job
from tfthaw.tables.scoring import Options

MOST_CALLS = 256
MOST_ROWS = 16  # in one of them


class _Enough(Exception):
    pass


class _Recording(Function):
    def __init__(self, function: Function) -> None:
        vars(self).update(vars(function))
        self.calls: list[Any] = []

    def __call__(self, inputs: Any = None, /, **named: Any) -> dict[str, Any]:
        if len(self.calls) == MOST_CALLS:
            raise _Enough
        results = super().__call__(inputs, **named)
        self.calls.append(inputs)
        return results


def calls_for(tables: Any, encoding: str, options: Options, function: Function) -> list[Any]:
    """The inputs of the calls that scoring them would make."""
    if isinstance(tables, list) and all(isinstance(item, dict) for item in tables):
        return tables
    is_dense = all(spec.kind == "dense" for spec in function.inputs.values()) and not function.features
    options = replace(options, keep=(), batch_size=MOST_ROWS if is_dense else 1)  # others cannot be cut later
    job, recording = (
        Job(tables, None, encoding=encoding, overwrite=False, escape_formulas=False),
        _Recording(function),
    )
    with suppress(_Enough):
        job.run(recording, options, threads=1, ray=False, progress=None)
    return recording.calls
