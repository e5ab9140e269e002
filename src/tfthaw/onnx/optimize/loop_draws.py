"""Draws a loop's random numbers before it, so that dropout in a recurrent layer keeps no loop on the host."""

from dataclasses import replace

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import add_node, building, current
from tfthaw.onnx.ir import Block, Node, Value, new_dim
from tfthaw.onnx.matching import expect
from tfthaw.onnx.optimize.loop_counts import Loop, is_counted
from tfthaw.onnx.passes import rewrite


def draw_ahead(node: Node) -> None:
    if node.op_type != "Loop" or not any(inner.attrs.get("is_unseeded") for inner in node.bodies[0].nodes):
        return
    expect(is_counted(loop := Loop(node)))
    outer, own = current().nodes, set(loop.body.nodes)
    # Only as many numbers as the loop reads or gives anyway, so that the memory stays in proportion.
    rows = [
        value for inner in loop.body.nodes for value in inner.outputs if loop.sequence_of(value) is not None
    ]
    shapes = {value.shape for value in (*rows, *loop.body.outputs[1 + len(loop.carried) :])}
    known = {dim: (value, axis) for value in node.operands() for axis, dim in enumerate(value.shape or ())}

    def rule(draw: Node) -> Value:
        expect(draw in own and draw.attrs.get("is_unseeded") and len(draw.inputs) == 1)
        (drawn,), trips = draw.outputs, loop.trips
        expect(drawn.shape is not None and drawn.shape in shapes)
        expect(all(isinstance(dim, int) or dim in known for dim in drawn.dims))
        with building(Block([], outer)):
            sizes = [dim if isinstance(dim, int) else ox.size_of(*known[dim]) for dim in drawn.dims]
            shape, ahead = (
                ox.vector(ox.emit("Max", trips, 0), *sizes),
                Value(drawn.dtype, (new_dim(), *drawn.dims)),
            )
            add_node(replace(draw, inputs=[shape], outputs=[ahead]))
        return ox.emit("Gather", ahead, loop.iteration)

    rewrite(loop.body, rule)
