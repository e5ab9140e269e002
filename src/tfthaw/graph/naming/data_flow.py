"""The nodes that some tensors are computed from, seen through calls, as the file stores them."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tfthaw.errors import LimitError
from tfthaw.formats.attrs import to_python
from tfthaw.formats.meta_graphs import node_name
from tfthaw.formats.shapes import Shape
from tfthaw.graph.calls import check_growth
from tfthaw.graph.control_ops import CALL_OPS, ENTERS, EXITS, MERGES, SWITCHES
from tfthaw.graph.library import Library
from tfthaw.graph.naming.likely_ends import SOURCE_OPS
from tfthaw.graph.nodes import MAX_NESTING
from tfthaw.graph.walks import count_nodes
from tfthaw.proto import FunctionDef, MetaGraphDef, NodeDef

Path = tuple[str, ...]


@dataclass(eq=False, slots=True)
class Step:
    """A node, in one call of its function."""

    name: str  # after the calls that lead to it: `call/inner_call/scope/node`
    path: Path  # its name scopes and its own name, without those of the calls
    node: NodeDef
    function: str  # empty at the top level
    inputs: list[Output] = field(default_factory=list)
    is_fed: bool = False  # whether it depends on an input of the model
    frames: int = 0  # how many TF1 loops and branches it is in. Its tensors can be fetched only outside.


class Output(NamedTuple):
    step: Step
    position: int

    @property
    def name(self) -> str:
        return f"{self.step.name}:{self.position}"

    @property
    def shape(self) -> Shape:
        attrs = self.step.node.attr
        shapes = to_python(attrs["_output_shapes"]) if "_output_shapes" in attrs else None
        shape = shapes[self.position] if isinstance(shapes, list) and self.position < len(shapes) else None
        return shape if isinstance(shape, tuple) else None


@dataclass(eq=False)
class _Body:
    """The top level, or one call of a function."""

    nodes: Mapping[str, NodeDef]
    prefix: str = ""
    scopes: Path = ()
    function: FunctionDef = field(default_factory=FunctionDef)
    arguments: Mapping[str, tuple[_Body, str]] = field(default_factory=dict)
    depth: int = 0
    steps: dict[str, Step] = field(default_factory=dict)
    calls: dict[str, _Body] = field(default_factory=dict)


class DataFlow:
    """`steps` has each node after its inputs. Control edges and edges to missing nodes are left out."""

    def __init__(self, meta_graph: MetaGraphDef, results: Iterable[str], fed: Container[str] = ()) -> None:
        """`fed` names the nodes that count as inputs, beside placeholders and the like."""
        self.library = Library(meta_graph)
        self.steps: list[Step] = []
        self._top = _Body({node.name: node for node in meta_graph.graph_def.node})
        self._written, self._inlined = count_nodes(meta_graph.graph_def), 0
        self._members: dict[str, dict[str, NodeDef]] = {}
        self._unwired: dict[Step, _Body] = {}
        self.results = [found for name in results if (found := self._output(self._top, name))]
        stack: list[tuple[Step | None, Iterator[Output]]] = [(None, iter(self.results))]
        while stack:
            if (output := next(stack[-1][1], None)) is None:
                if step := stack.pop()[0]:
                    self._finish(step, fed)
            elif body := self._unwired.pop(output.step, None):
                edges = (self._output(body, edge) for edge in output.step.node.input if edge[:1] != "^")
                output.step.inputs = list(filter(None, edges))
                stack.append((output.step, iter(output.step.inputs)))

    def _finish(self, step: Step, fed: Container[str]) -> None:
        op, before = step.node.op, [output.step for output in step.inputs]
        is_source = step.name in fed or bool(SOURCE_OPS.fullmatch(op) and not before)
        step.is_fed = is_source or any(other.is_fed for other in before)
        is_of_loop = any(other.node.op == "LoopCond" or other.node.op in ENTERS for other in before)
        opens = op in ENTERS or (op in SWITCHES and not is_of_loop)
        closes = op in EXITS or (op in MERGES and not is_of_loop)
        step.frames = max(max((other.frames for other in before), default=0) + opens - closes, 0)
        self.steps.append(step)

    def _output(self, body: _Body, edge: str) -> Output | None:
        """Follows arguments out of functions and results into them, to the node that computes the tensor."""
        for _ in range(self._written + 2 * MAX_NESTING):  # calls alone may form a cycle
            if edge in body.arguments:
                body, edge = body.arguments[edge]
                continue
            if (node := body.nodes.get(node_name(edge))) is None:
                return None
            position, function = self.library.output_index(node, edge) or 0, self.library.callee(node)
            if function is None or function.signature.attr or position >= len(function.signature.output_arg):
                return Output(body.steps.get(node.name) or self._new_step(body, node), position)
            body = body.calls.get(node.name) or self._new_body(body, node, function)
            edge = function.ret.get(function.signature.output_arg[position].name, "")
        return None

    def _new_step(self, body: _Body, node: NodeDef) -> Step:
        self._count()
        path = (*body.scopes, *node.name.split("/"))
        step = body.steps[node.name] = Step(body.prefix + node.name, path, node, body.function.signature.name)
        self._unwired[step] = body
        return step

    def _new_body(self, outer: _Body, call: NodeDef, function: FunctionDef) -> _Body:
        self._count()
        if outer.depth >= MAX_NESTING:
            raise LimitError(f"calls are nested more than {MAX_NESTING} deep")
        name, scopes = function.signature.name, call.name.split("/")
        if name not in self._members:
            self._members[name] = {node.name: node for node in function.node_def}
        given = zip(function.signature.input_arg, call.input, strict=False)
        outer.calls[call.name] = _Body(
            self._members[name],
            f"{outer.prefix}{call.name}/",
            (*outer.scopes, *(scopes[:-1] if call.op in CALL_OPS else scopes)),
            function,
            {argument.name: (outer, edge) for argument, edge in given},
            outer.depth + 1,
        )
        return outer.calls[call.name]

    def _count(self) -> None:
        self._inlined += 1
        check_growth(self._written, self._inlined)
