"""From a block to an ONNX model."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.onnx.infer.inference import SHAPING_INPUTS, add_attributes, domain
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import CHECK, Block, Node, Source, Value
from tfthaw.onnx.library import messages

IR_VERSION = 10
INLINE_BYTES = 1024  # larger constants are handed to `store`

# Behind these, ONNX's inference may lose sizes that ours knows and that ONNX Runtime's optimizers need.
_ANNOTATED_OPS = frozenset({"Reshape", "Expand", "Loop", "If"})
_BODY_NAMES = {"If": ("then_branch", "else_branch"), "Loop": ("body",)}

Store = Callable[[messages.TensorProto, Array], None]


class Serializer:
    """Writes one model. A subclass may change how dtypes, constants and nodes are written."""

    def __init__(self, store: Store) -> None:
        self.model = messages.ModelProto(ir_version=IR_VERSION, producer_name="tfthaw")
        self.sources: dict[str, Source] = {}  # by the name of an ONNX node, and of its first output
        self._store = store
        self._names: dict[Value, str] = {}
        self._taken: Counter[str] = Counter()
        self._small_constants: dict[tuple[DType, tuple[int, ...], bytes], str] = {}
        self._domains = {domain("")}

    def write(
        self, block: Block, input_names: Sequence[str], output_names: Sequence[str]
    ) -> messages.ModelProto:
        self._taken.update([*input_names, *output_names])
        self._names.update(zip(block.inputs, input_names, strict=True))
        self._write_block(self.model.graph, "main", block, output_names)
        for name, newest in dict(sorted(self._domains)).items():
            self.model.opset_import.add(domain=name, version=newest)
        return self.model

    def element_type(self, dtype: DType) -> int:
        return dtype.onnx

    def stored_array(self, value: Value) -> Array:
        assert value.array is not None
        return value.array

    def unique(self, name: str) -> str:
        candidate = name = name or "value"
        while self._taken[candidate]:
            self._taken[name] += 1
            candidate = f"{name}_{self._taken[name] - 1}"
        self._taken[candidate] = 1
        return candidate

    def name(self, value: Value | None, user: str = "") -> str:
        if value is None:
            return ""
        if value not in self._names:
            self._names[value] = self._write_constant(value, f"{user}/constant")
        return self._names[value]

    def _write_constant(self, value: Value, name: str, inline: bool = False) -> str:
        array = self.stored_array(value)
        is_small = (inline or array.nbytes <= INLINE_BYTES) and array.dtype != object
        key = (value.dtype, array.shape, array.tobytes()) if is_small else None
        if key in self._small_constants:
            return self._small_constants[key]
        tensor = self.model.graph.initializer.add(
            name=self.unique(name), dims=array.shape, data_type=self.element_type(value.dtype)
        )
        if key is not None:
            tensor.raw_data, self._small_constants[key] = key[2], tensor.name
        elif array.dtype == object:
            tensor.string_data.extend(array.flat)
        else:
            self._store(tensor, np.require(array, requirements=["C", "A"]))
        return tensor.name

    def describe(self, info: messages.ValueInfoProto, name: str, value: Value) -> None:
        info.name = name
        tensor = info.type.tensor_type
        tensor.elem_type = self.element_type(value.dtype)
        if value.shape is not None:
            tensor.shape.SetInParent()
            for dim in value.shape:
                if isinstance(dim, int):
                    tensor.shape.dim.add(dim_value=dim)
                else:
                    tensor.shape.dim.add(dim_param=self.dim_name(dim))

    def dim_name(self, dim: str) -> str | None:
        return dim

    def _write_block(
        self, graph: messages.GraphProto, name: str, block: Block, output_names: Sequence[str]
    ) -> None:
        graph.name = name
        for value in block.inputs:
            if value not in self._names:
                self._names[value] = self.unique(f"{name}/input")
            self.describe(graph.input.add(), self._names[value], value)
        own = {value for node in block.nodes if node.kernel is None for value in node.outputs}
        for value, output_name in zip(block.outputs, output_names, strict=True):
            if (origin := _before_checks(value)) in own:
                self._names.setdefault(origin, output_name)
        for node in block.nodes:
            self.write_node(graph, node)
        for value, output_name in zip(block.outputs, output_names, strict=True):
            if self.name(value, output_name) != output_name:
                self.add(
                    graph, "Identity", Source("Identity", output_name), [self.name(value)], [output_name]
                )
            self.describe(graph.output.add(), output_name, value)
        outputs = set(output_names)
        for node in block.nodes:
            for value in node.outputs if node.op_type in _ANNOTATED_OPS else ():
                if self._names[value] not in outputs:
                    self.describe(graph.value_info.add(), self._names[value], value)

    def add(
        self,
        graph: messages.GraphProto,
        op_type: str,
        source: Source,
        inputs: Sequence[str],
        outputs: Sequence[str],
    ) -> messages.NodeProto:
        name = self.unique(f"{source.name}/{op_type}")
        self.sources[name] = self.sources[outputs[0] if outputs else name] = source
        return graph.node.add(op_type=op_type, name=name, input=inputs, output=outputs)

    def alias(self, value: Value, name: str) -> None:
        self._names[value] = name

    def write_node(self, graph: messages.GraphProto, node: Node) -> None:
        if node.op_type == CHECK:
            return self._write_check(graph, node)
        if node.bodies and not node.outputs:
            bodies = tuple(map(with_token_output, node.bodies))
            node = replace(node, bodies=bodies, outputs=[Value(dtypes.bool_, None)])
        op_type, label = node.op_type, node.source.name
        for value in node.outputs:
            if value not in self._names:
                self._names[value] = self.unique(label)
        shaping = SHAPING_INPUTS.get(op_type, ())  # shape inference reads these, but not external data
        inputs = [
            self._write_constant(value, f"{label}/constant", inline=True)
            if position in shaping and value is not None and value.array is not None
            else self.name(value, label)
            for position, value in enumerate(node.inputs)
        ]
        proto = self.add(graph, op_type, node.source, inputs, [self._names[value] for value in node.outputs])
        if (operator_set := domain(op_type))[0]:
            proto.domain = operator_set[0]
            self._domains.add(operator_set)
        add_attributes(proto, () if node.bodies else node.attrs.items())
        for attr_name, body in zip(_BODY_NAMES.get(op_type, ()), node.bodies, strict=True):
            nested = proto.attribute.add(name=attr_name, type=messages.AttributeProto.GRAPH).g
            body_name = f"{label}/{attr_name}"
            self._write_block(
                nested, body_name, body, [self.unique(f"{body_name}/output") for _ in body.outputs]
            )
        return None

    def _write_check(self, graph: messages.GraphProto, node: Node) -> None:
        """ONNX has no assertion, but a Gather fails on index 1 of one element."""

        def step(op_type: str, *inputs: str, **attrs: int) -> str:
            output = self.unique(node.source.name)
            add_attributes(self.add(graph, op_type, node.source, inputs, [output]), attrs.items())
            return output

        condition = next(node.operands())
        fails = step("Not", self.name(condition))
        if integers(condition.shape) is None:  # it may be long, and a Gather is slow
            fails = step("ReduceMax", step("Cast", fails, to=dtypes.uint8.onnx))
        one_element = self.name(Value(dtypes.uint8, (1,), np.zeros(1, np.uint8)), "check")
        step("Gather", one_element, step("Cast", fails, to=dtypes.int32.onnx))
        for value in node.outputs:
            self.alias(value, self.name(node.inputs[1]))


def _before_checks(value: Value) -> Value:
    """A check hands on the same tensor, so an output needs no copy of it."""
    while (node := value.producer) and node.op_type == CHECK and (checked := node.inputs[1]) is not None:
        value = checked
    return value


def with_token_output(block: Block) -> Block:
    """ONNX wants an output also of a graph that runs for its checks alone."""
    return Block(block.inputs, block.nodes, [*block.outputs, Value(dtypes.bool_, (), np.array(True))])
