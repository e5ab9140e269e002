"""Exports a model that parses examples, with the parsed features as its inputs."""

from collections import ChainMap
from collections.abc import Container, Mapping

from tfthaw.compile.calling.examples import MEASURING, Route, trace
from tfthaw.compile.export.advice import Fix, Refusal
from tfthaw.dtypes import Array
from tfthaw.errors import InputError, UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import parameter
from tfthaw.onnx.ir import Block, Node, Value, walk
from tfthaw.onnx.passes import remove_unused, rewrite, use_counts
from tfthaw.ops.parsing.columns import FeatureSpec
from tfthaw.runtime.plan import prepare
from tfthaw.runtime.sessions import Settings

# Parts are named as those of a signature's sparse and ragged tensors are.
_SUFFIXES = {
    "shapes": "dense_shape",
    "row_splits": "row_splits_0",
    "outer_splits": "row_splits_0",
    "inner_splits": "row_splits_1",
}


def features_as_inputs(block: Block, names: list[str], subject: str, is_cut: bool) -> list[str]:
    """Replace the parse nodes by an input for each of their outputs that is used. Returns all input names."""
    routes = {value: route for value in block.inputs if (route := trace(block, value)).parsers}
    if not routes and not is_cut:  # a cut behind the parser leaves nothing to replace
        raise InputError(f"{subject} parses no examples from its inputs. Export it without --features.")
    kept = dict(zip(names, block.inputs, strict=True))
    added: dict[str, Value] = {}
    for name, source in list(kept.items()):
        if source in routes:
            if not routes[source].is_direct or not set(block.nodes) >= routes[source].parsers.keys():
                raise Refusal(
                    f"{subject} does more with {name!r} than parse it whole, so features cannot replace it."
                ).offering(Fix("", {"features": False}))
            del kept[name]
            _replace(block, routes[source], kept, added)
    remove_unused(block)
    used = use_counts(block)
    if any(used[source] for source in routes):
        raise UnsupportedError(
            f"{subject} needs the shape of its serialized examples, which features do not give"
        )
    inputs = kept | {name: added[name] for name in sorted(added) if used[added[name]]}
    block.inputs = list(inputs.values())
    return list(inputs)


def parsed_values(block: Block, feeds: Mapping[str, Array]) -> dict[str, Array]:
    """What to feed to such a file in place of the examples among `feeds`, which are the block's inputs."""
    parsed: dict[str, Value] = {}
    for route in (trace(block, value) for value in block.inputs):
        for node, parser in route.parsers.items() if route.is_direct else ():
            for output, (position, part) in zip(node.outputs, parser.outputs, strict=True):
                parsed[_unused(_input_name(parser.features[position], part), parsed)] = output
    block.outputs = list(parsed.values())
    remove_unused(block)
    return dict(zip(parsed, prepare(block, Settings(threads=1))(*feeds.values()), strict=True))


def _unused(name: str, taken: Container[str]) -> str:
    """Two parsers may read one feature with different defaults."""
    while name in taken:
        name += "_"
    return name


def _input_name(spec: FeatureSpec, part: str) -> str:
    if part == "values" and spec.kind != "sparse":
        return spec.name if spec.kind == "dense" else f"{spec.name}/flat_values"
    return f"{spec.name}/{_SUFFIXES.get(part, part)}"


def _replace(block: Block, route: Route, kept: dict[str, Value], added: dict[str, Value]) -> None:
    used = use_counts(block)
    replacements: dict[Node, list[Value]] = {}
    counters: list[tuple[bool, str, Value]] = []  # inputs that tell the number of examples
    for node, parser in route.parsers.items():
        replacements[node] = []
        is_batch = next(node.operands()).shape != ()
        for output, (position, part) in zip(node.outputs, parser.outputs, strict=True):
            spec = parser.features[position]
            name = _unused(_input_name(spec, part), ChainMap(kept, added))
            has_batch_axis = is_batch and spec.kind == "dense"
            shape = output.shape and [
                dim
                if isinstance(dim, int)
                else "batch"
                if has_batch_axis and not axis
                else f"{name}_dim{axis}"
                for axis, dim in enumerate(output.shape)
            ]
            added[name] = parameter(output.dtype, shape)
            replacements[node].append(added[name])
            if has_batch_axis or (is_batch and part in ("shapes", "row_splits", "outer_splits")):
                counters.append((not used[output], part, added[name]))

    def count() -> Value:
        _, part, value = min(counters, key=lambda counter: counter[0])
        if part == "shapes":
            return ox.emit("Gather", value, 0)
        return ox.size_of(value, 0) - 1 if part.endswith("splits") else ox.size_of(value, 0)

    measures = {
        node for node in walk(block.nodes) if node.op_type in MEASURING and node.inputs[0] in route.carriers
    }

    def rule(node: Node) -> Value | list[Value] | None:
        if node in measures and counters and len(next(node.operands()).shape or ()) == 1:
            return count() if node.op_type == "Size" else ox.vector(count())
        return replacements.get(node)

    rewrite(block, rule)
