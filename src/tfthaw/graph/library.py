"""A meta graph's functions, and what is known of its ops."""

from collections.abc import Mapping
from functools import cached_property

from tfthaw.dtypes import DType
from tfthaw.formats.attrs import to_python
from tfthaw.formats.meta_graphs import LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS, functions_by_name
from tfthaw.graph.op_signatures import OpSignature, output_index, standard_signature
from tfthaw.graph.walks import called_function
from tfthaw.proto import FunctionDef, MetaGraphDef, NodeDef, OpDef


class Library:
    def __init__(self, meta_graph: MetaGraphDef) -> None:
        self._meta_graph = meta_graph
        self.functions = functions_by_name(meta_graph.graph_def)
        producer = meta_graph.graph_def.versions.producer
        self.predates_scalar_placeholders = producer <= LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS

    @cached_property
    def op_defs(self) -> dict[str, OpDef]:
        """The ops that the file describes. Old graphs name a function as an op."""
        listed = {op.name: op for op in self._meta_graph.meta_info_def.stripped_op_list.op}
        return listed | {name: function.signature for name, function in self.functions.items()}

    @property
    def lists_ops(self) -> bool:
        return bool(self._meta_graph.meta_info_def.stripped_op_list.op)

    def signature(self, op: str) -> OpSignature | None:
        if (signature := standard_signature(op)) is None and op in self.op_defs:
            return OpSignature.from_op_def(self.op_defs[op])
        return signature

    def output_dtypes(self, node: NodeDef) -> list[DType]:
        signature = self.signature(node.op)
        return signature.output_dtypes(structure(node, signature)) if signature else []

    def output_index(self, node: NodeDef, tensor: str) -> int | None:
        signature = self.signature(node.op) if tensor.count(":") > 1 else None
        return output_index(tensor, signature, structure(node, signature) if signature else {})

    def callee(self, node: NodeDef) -> FunctionDef | None:
        return self.functions.get(called_function(node))


def structure(node: NodeDef, signature: OpSignature) -> Mapping[str, object]:
    """The attributes that give the types and counts of a node's arguments."""
    stated = {name: to_python(node.attr[name]) for name in signature.structural_attrs if name in node.attr}
    return {**signature.defaults, **stated}
