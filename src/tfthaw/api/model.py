"""`tfthaw.load`, and the model that it returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfthaw.formats.model_files import Tags
from tfthaw.formats.storage import PathLike
from tfthaw.graph.assets import Asset
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.signatures import Signature
from tfthaw.graph.variables import Variables
from tfthaw.proto import MetaGraphDef

if TYPE_CHECKING:
    from tfthaw.compile.compiler import Compiler
    from tfthaw.formats.checkpoint import Checkpoint


def load(path: PathLike, tags: Tags = None, *, checkpoint: PathLike | None = None) -> Model:
    """Open a SavedModel, a Hub module, a graph (.pb, .pbtxt) or a .meta file, local or at a URL.

    `tags` chooses among several meta graphs; the default is the only one, or the one tagged `serve`.
    `checkpoint` names the values for a graph file, or other values than a model's own.
    """
    return Model(BoundModel(path, tags, checkpoint))


class Model:
    """One meta graph with its variables and assets. Functions compiled from it share its state."""

    def __init__(self, bound: BoundModel) -> None:
        self._bound = bound

    @property
    def path(self) -> Path:
        return self._bound.path

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(self._bound.meta_graph.meta_info_def.tags)

    @property
    def meta_graph(self) -> MetaGraphDef:
        return self._bound.meta_graph

    @property
    def signatures(self) -> Mapping[str, Signature]:
        return self._bound.signatures

    @property
    def variables(self) -> Variables:
        return self._bound.variables

    @property
    def assets(self) -> list[Asset]:
        return self._bound.assets

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The stored values, without any change made since loading."""
        return self._bound.checkpoint

    @cached_property
    def _compiler(self) -> Compiler:
        from tfthaw.compile.compiler import Compiler

        return Compiler(self._bound)

    def compile(
        self,
        signature: str | None = None,
        *,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        threads: int | None = None,
        providers: Sequence[Any] | None = None,
    ) -> Any:
        """A function that computes a signature, or the tensors `outputs` from the tensors `inputs`."""
        return self._compiler.function(
            signature, inputs=inputs, outputs=outputs, threads=threads, providers=providers
        )

    def __repr__(self) -> str:
        return f"<Model {str(self.path)!r}: signatures {list(self.signatures)}>"
