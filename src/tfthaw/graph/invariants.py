"""Finds the values that a loop's body passes on unchanged."""

from collections.abc import Callable

from tfthaw.formats.attrs import FunctionRef
from tfthaw.graph.control_ops import LOOP_OPS
from tfthaw.graph.nodes import FORWARD, Graph, Port


def unchanged_arguments(body: Graph, function: Callable[[str], Graph]) -> set[int]:
    pairs = enumerate(zip(body.inputs, body.outputs, strict=False))
    inner: dict[str, set[int]] = {}

    def origin(port: Port) -> Port:
        while port.output < len(inputs := port.node.inputs):
            step = port.node.attrs.get("body")
            if port.node.op in LOOP_OPS and isinstance(step, FunctionRef):
                if step.name not in inner:
                    inner[step.name] = unchanged_arguments(function(step.name), function)
                if port.output not in inner[step.name]:
                    break
            elif port.node.op not in ("Identity", "IdentityN", FORWARD):
                break
            port = inputs[port.output]
        return port

    return {position for position, (argument, result) in pairs if origin(result).node is argument}
