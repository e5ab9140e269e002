"""The graph builder: inputs, variables, ops, tables and signatures, gathered into one meta graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.builder import control
from tfthaw.builder.arguments import DTypeLike, to_dtype, to_literal, to_shape
from tfthaw.builder.inference import Inference
from tfthaw.builder.nodes import Body, bind, first_dtype, signature_of
from tfthaw.builder.tensors import Table, Tensor, Variable
from tfthaw.dtypes import Array
from tfthaw.errors import InputError
from tfthaw.formats import storage
from tfthaw.formats.attrs import from_python
from tfthaw.formats.meta_graphs import ancestors, node_name, spelled_as_node
from tfthaw.formats.model_files import ModelFile, built_file
from tfthaw.formats.shapes import Shape, from_shape
from tfthaw.formats.tensors import from_array
from tfthaw.graph.assets import asset_bytes, asset_path
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.nodes import Node
from tfthaw.graph.signatures import PREDICT, PSEUDO_SIGNATURES
from tfthaw.onnx.builder import constant, parameter
from tfthaw.ops.context import stored_as
from tfthaw.proto import FunctionDef, MetaGraphDef, NodeDef, SignatureDef, TensorInfo, VariableDef
from tfthaw.runtime.resources import Resources

NOWHERE = Path("<memory>")  # the path of a model that has no file
WHOLE_LINE, LINE_NUMBER = -2, -1  # the columns of a vocabulary file


class Builder:
    """All of `tfthaw.GraphBuilder` but `build`."""

    def __init__(self) -> None:
        self.body = self._top = Body()
        self.library: list[FunctionDef] = []
        self._meta_graph = MetaGraphDef()  # all but the nodes and functions
        self._infer = Inference(Resources(BoundModel(built_file(MetaGraphDef(), {}, {}, NOWHERE))))
        self._scope = ""
        self._uses: Counter[str] = Counter()
        self._inputs: dict[str, Tensor] = {}
        self._values: dict[str, Array] = {}
        self._assets: dict[str, bytes] = {}

    # Tensors

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | None] | None = None) -> Tensor:
        """A placeholder. Signatures that need it take it under this name."""
        if name in self._inputs:
            raise InputError(f"The graph already has an input {name!r}. Choose another name.")
        with self.inside(self._top):
            attrs = {"dtype": dtype, "shape": shape, "name": name}
            (self._inputs[name],) = self.add("Placeholder", (), attrs, [to_shape(shape)])
        return self._inputs[name]

    def constant(self, value: Any, dtype: DTypeLike | None = None, *, name: str = "Const") -> Tensor:
        array, kind = to_literal(value, None if dtype is None else to_dtype(dtype))
        node = NodeDef(name=self.new_name(name), op="Const")
        node.attr["dtype"].type = kind.number
        node.attr["value"].tensor.CopyFrom(from_array(array, kind))
        self.body.nodes.append(node)
        return Tensor(self, f"{node.name}:0", kind, constant(array.copy(), stored_as(kind)), self.body)

    def variable(
        self, name: str, value: Any, dtype: DTypeLike | None = None, *, trainable: bool = True
    ) -> Variable:
        """A variable, with a copy of `value`. A read-only array is not copied."""
        array, kind = to_literal(value, None if dtype is None else to_dtype(dtype))
        if (full_name := self._spelled(name)) in self._uses:
            raise InputError(f"The graph already has a variable or node {full_name!r}. Choose another name.")
        with self.inside(self._top):
            handle = self.op("VarHandleOp", dtype=kind, shape=array.shape, shared_name=full_name, name=name)
        self._values[full_name] = array.copy() if array.flags.writeable else array
        definition = VariableDef(variable_name=handle.name, trainable=trainable, is_resource=True)
        for key in ("variables", "trainable_variables")[: 1 + trainable]:
            self._meta_graph.collection_def[key].bytes_list.value.append(definition.SerializeToString())
        return Variable(handle, kind, parameter(stored_as(kind), array.shape))

    def tensor(self, value: Any, dtype: DTypeLike | None = None) -> Tensor:
        """A tensor as it is, a variable's value, or a constant. Lists that hold tensors are stacked."""
        if isinstance(value, Tensor):
            return value.read() if isinstance(value, Variable) else value
        if inner := first_dtype(value):
            return self.op("Pack", [self.tensor(item, inner) for item in value])
        return self.constant(value, dtype)

    # Ops

    def op(self, op: str, /, *inputs: Any, **attrs: Any) -> Tensor:
        """Add one of TensorFlow's ops, and return its first output. `name` names the node.

        Inputs are in the op's order. Attributes that follow from them, such as `T` and `N`, are inferred.
        """
        if not signature_of(op).outputs:
            raise InputError(f"{op} has no output. Add it with `ops`.")
        return self.add(op, inputs, attrs)[0]

    def ops(self, op: str, /, *inputs: Any, **attrs: Any) -> list[Tensor]:
        """As `op`, for all of its outputs, however many or few."""
        return self.add(op, inputs, attrs)

    def add(
        self,
        op: str,
        inputs: tuple[Any, ...],
        options: dict[str, Any],
        shapes: Sequence[Shape] | None = None,
        has_effects: bool = False,
    ) -> list[Tensor]:
        """`shapes` and `has_effects` are for the nodes whose op alone does not tell them."""
        signature, body, name = signature_of(op), self.body, options.pop("name", op)
        flat: list[Tensor] = []
        try:
            groups, attrs = bind(self, op, inputs, options)
            flat = [tensor for group in groups for tensor in group]
            for tensor in flat:
                body.use(tensor)
            node = Node(self.new_name(name), op, attrs={**signature.defaults, **attrs}, signature=signature)
            kinds = signature.output_dtypes(node.attrs)
            if shapes is None:
                by_argument = zip(signature.inputs, groups, strict=True)
                known = [
                    [t.known for t in group] if a.is_list else group[0].known for a, group in by_argument
                ]
                outputs, has_effects = self._infer(node, known)
            else:
                outputs = [
                    parameter(stored_as(kind), shape) for kind, shape in zip(kinds, shapes, strict=True)
                ]
        except InputError as error:
            given = f" of {', '.join(map(repr, flat[:8]))}" if flat else ""
            raise InputError(f"Cannot add {op}{given}: {error}") from None
        edges = [tensor.name.removesuffix(":0") for tensor in flat]
        has_effects |= signature.is_stateful and not signature.outputs
        if has_effects or any(tensor.dtype is dtypes.resource for tensor in flat):
            edges += body.waits(node.name, is_effect=has_effects)
        stored = {key: from_python(value) for key, value in attrs.items()}
        body.nodes.append(NodeDef(name=node.name, op=op, input=edges, attr=stored))
        return [
            Tensor(self, f"{node.name}:{position}", kind, value, body)
            for position, (kind, value) in enumerate(zip(kinds, outputs, strict=True))
        ]

    # Names

    @contextmanager
    def name_scope(self, name: str) -> Iterator[None]:
        """Put `name/` before the names of the nodes and variables that are added meanwhile."""
        outer, self._scope = self._scope, f"{self._spelled(name)}/"
        try:
            yield
        finally:
            self._scope = outer

    def new_name(self, name: str, *, scoped: bool = True) -> str:
        name = base = self._spelled(name) if scoped else name
        while name in self._uses:
            name = f"{base}_{self._uses[base]}"
            self._uses[base] += 1
        self._uses[name] = 1
        return name

    def _spelled(self, name: str) -> str:
        """With the scope, and in the characters that TensorFlow allows for a node."""
        return spelled_as_node(self._scope + name)

    # Functions, branches and loops

    def function(self, code: Callable[..., Any]) -> Callable[..., Any]:
        """Decorate a function of tensors, to store it once for each set of dtypes and shapes that it gets."""
        return control.function(self, code)

    def cond(self, condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        """The tensor or tensors of one of two branches. Only that one runs."""
        return control.cond(self, condition, if_true, if_false)

    def while_loop(
        self,
        condition: Callable[..., Any],
        step: Callable[..., Any],
        initial: Sequence[Any],
        shapes: Sequence[Sequence[int | None] | None] | None = None,
    ) -> list[Tensor]:
        """Repeat `values = step(*values)` while `condition(*values)`. `shapes` has None where sizes vary."""
        return control.while_loop(self, condition, step, initial, shapes and [*map(to_shape, shapes)])  # type: ignore[arg-type]

    @contextmanager
    def inside(self, body: Body) -> Iterator[Body]:
        outer, self.body = self.body, body
        try:
            yield body
        finally:
            self.body = outer

    # Assets and tables

    def asset(self, name: str, content: storage.PathLike | bytes) -> Tensor:
        """Store bytes, or a file's, in the model's assets. The tensor holds their path there."""
        asset_path(NOWHERE, name)  # refuses a name that leads elsewhere
        if name in self._assets:
            raise InputError(f"The graph already has an asset {name!r}. Choose another name.")
        self._assets[name] = asset_bytes(content)
        with self.inside(self._top):
            (path,) = self.add("Placeholder", (), {"dtype": "string", "shape": (), "name": "asset"}, [()])
        self._meta_graph.asset_file_def.add(filename=name, tensor_info={"name": path.name})
        return path

    def table(self, keys: Any, values: Any = None, *, default: Any = -1, name: str = "table") -> Table:
        """A fixed table from keys to values, or else to their positions. An asset has a key on each line."""
        with self.inside(Body()) as setup, self.name_scope(name):  # apart from the effects of signatures
            if isinstance(keys, Tensor):
                assets = [item.tensor_info.name for item in self._meta_graph.asset_file_def]
                if values is not None or keys.name not in assets:
                    raise InputError("A table takes keys and values as lists or arrays, or else one asset.")
                setup.outer, kinds = self._top, (dtypes.string, dtypes.int64)
                op, inputs = "InitializeTableFromTextFileV2", [keys]
                attrs = {"key_index": WHOLE_LINE, "value_index": LINE_NUMBER}
            else:
                keys = _table_column(keys)
                values = _table_column(np.arange(keys.size) if values is None else values)
                if keys.ndim != 1 or keys.shape != values.shape or len(set(keys.tolist())) < keys.size:
                    raise InputError("A table takes a list of distinct keys, and a value for each.")
                op, inputs, attrs = "LookupTableImportV2", [self.constant(keys), self.constant(values)], {}
                kinds = inputs[0].dtype, inputs[1].dtype
            shared_name = self.new_name("shared_name")
            handle = self.op("HashTableV2", key_dtype=kinds[0], value_dtype=kinds[1], shared_name=shared_name)
            missing = self.constant(default, kinds[1])
            self.ops(op, handle, *inputs, **attrs)
        self._top.nodes += setup.nodes
        handle.body = missing.body = self._top
        self._meta_graph.collection_def["table_initializer"].node_list.value.append(setup.nodes[-1].name)
        return Table(handle, kinds[0], missing)

    # The model

    def signature(
        self,
        outputs: Mapping[str, Any],
        inputs: Mapping[str, Tensor] | None = None,
        *,
        name: str = "serving_default",
    ) -> None:
        """Offer outputs by key. Assignments and assertions since the last signature run as part of this one.

        Without `inputs`, it takes those that it needs, by their names.
        """
        top, signatures = self._top, self._meta_graph.signature_def
        if name in signatures or name in PSEUDO_SIGNATURES or not name:
            raise InputError(f"{name!r} cannot name a signature: it is empty or taken. Choose another.")
        if self.body is not top or not isinstance(outputs, Mapping) or not outputs:
            raise InputError("A signature takes a dict of outputs, outside any function, loop or branch.")
        results, effects = {}, [f"^{top.last_effect}"] if top.last_effect else []
        identities = {node.name for node in top.nodes if node.op == "Identity"}  # they already have a name
        for key, value in outputs.items():
            results[key] = self.tensor(value)
            top.use(results[key])
            if effects or node_name(results[key].name) not in identities:
                results[key] = self.op("Identity", results[key], name=f"{name}/{key}")
                top.nodes[-1].input.extend(effects)
        reached = ancestors({node.name: node for node in top.nodes}, [t.name for t in results.values()])
        needed = {key: tensor for key, tensor in self._inputs.items() if node_name(tensor.name) in reached}
        inputs = needed if inputs is None else inputs
        given = set(inputs.values())
        if len(given) < len(inputs) or not given <= set(self._inputs.values()):
            raise InputError("Each input of a signature must be another tensor from `input`.")
        if missing := [key for key, tensor in needed.items() if tensor not in given]:
            raise InputError(f"The outputs also need the input {missing[0]!r}. Add it to the signature.")
        described = ({key: _info(tensor) for key, tensor in side.items()} for side in (inputs, results))
        signatures[name].CopyFrom(
            SignatureDef(inputs=next(described), outputs=next(described), method_name=PREDICT)
        )
        top.last_effect, top.reads = None, []

    def model_file(self, source: Path = NOWHERE) -> ModelFile:
        """What has been added so far. `source` is the file that messages name."""
        if self._top.last_effect:
            raise InputError(f"No signature would run {self._top.last_effect!r}. Add one after it.")
        meta_graph = MetaGraphDef()
        meta_graph.CopyFrom(self._meta_graph)
        meta_graph.graph_def.node.extend(self._top.nodes)
        meta_graph.graph_def.library.function.extend(self.library)
        return built_file(meta_graph, self._values, self._assets, source)


def _table_column(values: Any) -> Array:
    """TensorFlow's tables want Python's integers as int64."""
    array, dtype = to_literal(values, None)
    return array.astype(np.int64) if dtype.is_integer and not hasattr(values, "dtype") else array


def _info(tensor: Tensor) -> TensorInfo:
    return TensorInfo(name=tensor.name, dtype=tensor.dtype.number, tensor_shape=from_shape(tensor.shape))
