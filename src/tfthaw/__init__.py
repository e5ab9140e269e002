"""Open, inspect, build, edit, run, serve and convert TensorFlow model files without TensorFlow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tfthaw.errors import (
    ExecutionError,
    FormatError,
    InputError,
    LimitError,
    MissingExtraError,
    MissingKeyError,
    NotFoundError,
    TfthawError,
    UnsupportedError,
    WriteError,
)
from tfthaw.garbage import collected_less_often

if TYPE_CHECKING:
    from tfthaw.api.convert import convert
    from tfthaw.api.graph_builder import GraphBuilder
    from tfthaw.api.measure import compare, profile
    from tfthaw.api.model import Model, load, save_model
    from tfthaw.api.predict import predict
    from tfthaw.api.run import run
    from tfthaw.compile.calling.composite import RaggedTensor, SparseTensor
    from tfthaw.compile.calling.function import Function
    from tfthaw.compile.custom_ops import register_op, unregister_op
    from tfthaw.edit.average import average
    from tfthaw.edit.editing import edit_copy
    from tfthaw.formats.checkpoint import Checkpoint, load_checkpoint
    from tfthaw.formats.ckpt.object_builder import ObjectGraphBuilder
    from tfthaw.formats.ckpt.writer import save_checkpoint
    from tfthaw.inspect.difference import diff
    from tfthaw.inspect.summary import summarize
    from tfthaw.inspect.survey import survey
    from tfthaw.inspect.verification import VerificationError, verify

# Each name loads on first use, so that a job pays only for the libraries that it needs.
_HOMES: dict[str, str] = {
    "average": "tfthaw.edit.average",
    "edit_copy": "tfthaw.edit.editing",
    "convert": "tfthaw.api.convert",
    "compare": "tfthaw.api.measure",
    "profile": "tfthaw.api.measure",
    "predict": "tfthaw.api.predict",
    "run": "tfthaw.api.run",
    "save_model": "tfthaw.api.model",
    "Function": "tfthaw.compile.calling.function",
    "RaggedTensor": "tfthaw.compile.calling.composite",
    "SparseTensor": "tfthaw.compile.calling.composite",
    "register_op": "tfthaw.compile.custom_ops",
    "unregister_op": "tfthaw.compile.custom_ops",
    "diff": "tfthaw.inspect.difference",
    "summarize": "tfthaw.inspect.summary",
    "survey": "tfthaw.inspect.survey",
    "verify": "tfthaw.inspect.verification",
    "VerificationError": "tfthaw.inspect.verification",
    "ObjectGraphBuilder": "tfthaw.formats.ckpt.object_builder",
    "save_checkpoint": "tfthaw.formats.ckpt.writer",
    "GraphBuilder": "tfthaw.api.graph_builder",
    "Model": "tfthaw.api.model",
    "load": "tfthaw.api.model",
    "load_checkpoint": "tfthaw.formats.checkpoint",
    "Checkpoint": "tfthaw.formats.checkpoint",
}

__all__ = [
    "Checkpoint",
    "ExecutionError",
    "FormatError",
    "Function",
    "GraphBuilder",
    "InputError",
    "LimitError",
    "MissingExtraError",
    "MissingKeyError",
    "Model",
    "NotFoundError",
    "ObjectGraphBuilder",
    "RaggedTensor",
    "SparseTensor",
    "TfthawError",
    "UnsupportedError",
    "VerificationError",
    "WriteError",
    "average",
    "compare",
    "convert",
    "diff",
    "edit_copy",
    "load",
    "load_checkpoint",
    "predict",
    "profile",
    "register_op",
    "run",
    "save_checkpoint",
    "save_model",
    "summarize",
    "survey",
    "unregister_op",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfthaw' has no attribute {name!r}")
    with collected_less_often():
        value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return __all__
