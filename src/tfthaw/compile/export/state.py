"""ONNX has no variables: state is refused, or passed in and out."""

from collections.abc import Sequence

from tfthaw.compile.export.advice import Fix, Refusal
from tfthaw.errors import UnsupportedError
from tfthaw.graph.variables import Variable
from tfthaw.onnx.builder import host, parameter
from tfthaw.onnx.ir import CHECK, UPDATE, Block, Effect, Node, Value, walk
from tfthaw.onnx.passes import remove_unused, rewrite
from tfthaw.ops.context import stored_as
from tfthaw.ops.state.variables import ASSIGN, READ, read_during_run
from tfthaw.wording import listed


def refuse_state(block: Block, subject: str) -> None:
    for node in walk(block.nodes):
        if node.op_type == READ:
            node.attrs["variable"].view()  # says so if it has no value
    writers = [n for n in walk(block.nodes) if n.effect is Effect.WRITES and n.kernel and n.op_type != CHECK]
    if variables := dict.fromkeys(
        repr(n.attrs["variable"].name) for n in writers if n.op_type in (ASSIGN, UPDATE)
    ):
        raise Refusal(f"{subject} assigns {listed(variables)}, and an ONNX file keeps no state.").offering(
            Fix("pass such variables in and out", {"state": True})
        )
    if writers and ("Dataset" in writers[0].source.op or "Iterator" in writers[0].source.op):
        raise UnsupportedError(
            f"{subject} runs a tf.data pipeline in {writers[0].source}, which ONNX cannot. "
            "Export the model without it."
        )
    if writers:
        raise UnsupportedError(
            f"{subject} changes state in {writers[0].source}, and an ONNX file keeps none."
        )


def thread_state(block: Block) -> list[Variable]:
    """Append an input and an output for each variable that the block assigns."""
    rewrite(block, _as_assignment)
    variables = _assigned([block])
    first = {variable: parameter(stored_as(variable.dtype), variable.shape) for variable in variables}
    block.inputs += first.values()
    block.outputs += _thread(block, first).values()
    remove_unused(block)
    return variables


def _as_assignment(node: Node) -> list[Value] | None:
    if node.op_type != UPDATE:
        return None
    assert node.export is not None and node.kernel is not None
    whole = node.export(read_during_run(node.attrs["variable"]), *node.inputs)
    return host(node.kernel, [whole], [], name=ASSIGN, effect=Effect.WRITES, attrs=node.attrs)


def _assigned(blocks: Sequence[Block]) -> list[Variable]:
    nodes = (node for block in blocks for node in walk(block.nodes))
    return list(dict.fromkeys(node.attrs["variable"] for node in nodes if node.op_type == ASSIGN))


def _thread(block: Block, before: dict[Variable, Value]) -> dict[Variable, Value]:
    """Turn reads and assignments into edges. Returns each variable's value at the end of the block."""
    latest = dict(before)
    for node in block.nodes:
        if node.op_type == ASSIGN:
            (latest[node.attrs["variable"]],) = node.operands()
        elif node.op_type == READ and node.attrs["variable"] in latest:
            node.op_type, node.inputs = "Identity", [latest[node.attrs["variable"]]]
            node.attrs, node.kernel, node.effect = {}, None, Effect.NONE
        elif node.bodies:
            _thread_through(node, latest)
    block.nodes = [node for node in block.nodes if node.op_type != ASSIGN]
    return latest


def _thread_through(node: Node, latest: dict[Variable, Value]) -> None:
    def fresh(variable: Variable) -> Value:
        return parameter(stored_as(variable.dtype), variable.shape)

    changed = _assigned(node.bodies)
    is_loop = node.op_type == "Loop"
    position = len(node.inputs) - 2 if is_loop else len(node.outputs)  # a loop's scanned outputs come last
    for body in node.bodies:
        carried = {variable: fresh(variable) for variable in changed} if is_loop else {}
        body.inputs += carried.values()
        ends = _thread(body, latest | carried)
        body.outputs[position + is_loop : position + is_loop] = [ends[variable] for variable in changed]
    if is_loop:
        node.inputs += [latest[variable] for variable in changed]
    for offset, variable in enumerate(changed):
        latest[variable] = fresh(variable)
        latest[variable].producer = node
        node.outputs.insert(position + offset, latest[variable])
