"""`tfthaw.load`, and the model that it returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfthaw.compile.int8 import TOLERANCE, Precision, Samples, wants_int8
from tfthaw.dtypes import Array
from tfthaw.formats.model_files import Tags
from tfthaw.formats.storage import PathLike, as_path
from tfthaw.garbage import collected_less_often
from tfthaw.graph.assets import Asset
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.signatures import Signature
from tfthaw.graph.variables import Variables
from tfthaw.loading import open_model
from tfthaw.proto import MetaGraphDef, SavedModel

if TYPE_CHECKING:
    from tfthaw.compile.calling.function import Function
    from tfthaw.compile.compiler import Compiler
    from tfthaw.compile.export import Exported
    from tfthaw.formats.checkpoint import Checkpoint
    from tfthaw.graph.naming.default_choice import Names
    from tfthaw.graph.saved_functions import SavedFunction
    from tfthaw.keras.custom import CustomLayer


def load(
    path: PathLike,
    tags: Tags = None,
    *,
    checkpoint: PathLike | None = None,
    custom_layers: Mapping[str, CustomLayer] | None = None,
    mmap: bool = False,
) -> Model:
    """Open a SavedModel, Hub module, graph, .meta file, or Keras or TensorFlow.js file, local or at a URL.

    `tags` chooses among several meta graphs; the default is the only one, or the one tagged `serve`.
    `checkpoint` names the values for a graph file, or other values than a model's own.
    `custom_layers` has a function for each Keras layer whose code is not in the file, by its class or name.
    `mmap` maps the weights instead of copying them, for a model larger than memory. Its files must then stay
    as they are: writing into one changes the answers, or ends the process.
    """
    with collected_less_often():
        return Model(open_model(path, tags, checkpoint, custom_layers, mmap))


def save_model(
    path: PathLike,
    graph: MetaGraphDef | MetaGraphDef.Builder | SavedModel | SavedModel.Builder,
    variables: Mapping[str, Any] | None = None,
    assets: Mapping[str, PathLike | bytes] | None = None,
    *,
    overwrite: bool = False,
    text: bool = False,
) -> Path:
    """Write a new SavedModel from a message or a builder, and return its folder.

    `variables` has the values by checkpoint key, and `assets` the bytes or the file by name.
    """
    from tfthaw.edit.assemble import assemble

    return assemble(as_path(path), graph, variables or {}, assets or {}, overwrite=overwrite, text=text)


class Model:
    """One meta graph with its variables and assets. Functions compiled from it share its state."""

    def __init__(self, bound: BoundModel) -> None:
        self._bound = bound
        self._earlier_tables: dict[str, Array] = {}  # changes made by functions compiled before an edit

    @property
    def path(self) -> Path:
        """The folder of a SavedModel or Hub module; otherwise the file."""
        return self._bound.path

    @property
    def tags(self) -> tuple[str, ...]:
        """The tags of the meta graph that was chosen."""
        return tuple(self._bound.meta_graph.meta_info_def.tags)

    @property
    def meta_graph(self) -> MetaGraphDef:
        """To change it, assign a message or a builder. Variables that still fit keep their values."""
        return self._bound.meta_graph

    @meta_graph.setter
    def meta_graph(self, meta_graph: MetaGraphDef | MetaGraphDef.Builder) -> None:
        from tfthaw.edit.model_changes import with_meta_graph

        self._switch_to(with_meta_graph(self._bound, MetaGraphDef.new_builder(meta_graph).build()))

    @property
    def signatures(self) -> Mapping[str, Signature]:
        """The inputs and outputs of each signature, by its name."""
        return self._bound.signatures

    @property
    def functions(self) -> Mapping[str, SavedFunction]:
        """The `tf.function`s of a TF2 SavedModel, by attribute path. `compile` takes these names too."""
        from tfthaw.graph.saved_functions import saved_functions

        return saved_functions(self.meta_graph)

    @property
    def variables(self) -> Variables:
        """By name. To change one, assign its `value`."""
        return self._bound.variables

    @property
    def assets(self) -> list[Asset]:
        """The files that the graph reads, each with the tensor that is fed its path."""
        return self._bound.assets

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The stored values, without any change made since loading."""
        return self._bound.checkpoint

    @cached_property
    def _compiler(self) -> Compiler:
        from tfthaw.compile.compiler import Compiler

        bound = self._bound
        if bound.saved.files or bound.assets:  # a copy that was under way may have reached the graph since
            bound.file.snapshot.check([bound.file.path])
        return Compiler(bound)

    def compile(
        self,
        signature: str | None = None,
        *,
        inputs: Names | None = None,
        outputs: Names | None = None,
        threads: int | None = None,
        providers: Sequence[Any] | None = None,
        precision: Precision = "float32",
        samples: Samples | None = None,
        tolerance: float = TOLERANCE,
    ) -> Function:
        """A function that computes a signature, a saved function, or the tensors `outputs` from `inputs`.

        Those are layers, keys or tensors, by name or by a unique ending. A mapping gives them keys.
        With `precision="int8"`, layers work on 8-bit integers as far as each float output's relative L2 error
        stays within `tolerance`. `samples` has the inputs of some calls. The result has a `report`.
        """
        with collected_less_often(), self._bound.reading_ahead():
            from tfthaw.compile.calling.function import Function
            from tfthaw.compile.entry import Request
            from tfthaw.runtime.sessions import CPU, Settings

            settings = Settings(threads, tuple(providers or [CPU]))
            is_int8, request = (
                wants_int8(precision, samples, tolerance),
                Request.of(signature, inputs, outputs),
            )
            if is_int8 and samples is not None:
                from tfthaw.compile.int8.search import calibrate

                recipe = calibrate(Function(self._compiler, request, settings), samples, tolerance)
                settings = replace(settings, int8=recipe)
            return Function(self._compiler, request, settings)

    def export_onnx(self, path: PathLike, signature: str | None = None, **options: Any) -> Exported:
        """Write an ONNX file, with the variables as they are now. The options are those of `convert`.

        `shapes` gives inputs' sizes, as numbers or names. With `state`, each variable that the signature
        assigns becomes an input and an output. With `features`, the features that it parses from tf.Example
        records become inputs in their place. `precision`, `samples` and `tolerance` are those of `compile`.
        """
        from tfthaw.compile.export import export_onnx

        return export_onnx(self._compiler, path, signature=signature, **options)

    def rename_signature(self, old: str, new: str) -> None:
        """Rename a signature, for both of TensorFlow's loaders."""
        from tfthaw.edit.model_changes import rename_signature

        rename_signature(self._bound, old, new)

    def drop_signature(self, name: str) -> None:
        """Remove a signature, for both of TensorFlow's loaders."""
        from tfthaw.edit.model_changes import drop_signature

        drop_signature(self._bound, name)

    def set_asset(self, name: str, content: PathLike | bytes, *, tensor: str | None = None) -> None:
        """Add or replace the asset `name`, with bytes or with a file's. `tensor` is to be fed its path."""
        from tfthaw.edit.model_changes import with_asset

        self._switch_to(with_asset(self._bound, name, content, tensor))

    def remove_asset(self, name: str) -> None:
        """Remove an asset that nothing reads."""
        from tfthaw.edit.model_changes import without_asset

        self._switch_to(without_asset(self._bound, name))

    def save(self, path: PathLike, *, overwrite: bool = False, text: bool | None = None) -> Path:
        """Write the model as it is now, in the form that it was loaded from, and return its folder or file.

        One that was built becomes a SavedModel. `text` chooses between saved_model.pbtxt and saved_model.pb.
        """
        from tfthaw.edit.object_form import save_built_model
        from tfthaw.edit.save import save_bound_model

        if self._bound.file.kind == "built":
            return save_built_model(self._bound, as_path(path), overwrite=overwrite, text=bool(text))
        return save_bound_model(self._bound, as_path(path), self._tables(), overwrite=overwrite, text=text)

    def _tables(self) -> dict[str, Array]:
        return self._earlier_tables | (self._compiler.changed_tables() if "_compiler" in vars(self) else {})

    def _switch_to(self, bound: BoundModel) -> None:
        """Functions compiled from now on see the edit. Those compiled before keep their graph and tables."""
        self._earlier_tables = self._tables()
        self._bound = bound
        vars(self).pop("_compiler", None)

    def __repr__(self) -> str:
        return f"<Model {str(self.path)!r}: signatures {list(self.signatures)}>"
