"""Lets an input that takes serialized tf.Example records take plain features too."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfthaw import dtypes
from tfthaw.compile.calling.example_columns import from_columns, from_rows, is_nested, serialized
from tfthaw.compile.entry import Entry
from tfthaw.dtypes import Array
from tfthaw.errors import InputError
from tfthaw.onnx.ir import CHECK, DEFERRED, Block, Node, Value, walk
from tfthaw.ops.parsing.columns import ExampleColumns, FeatureSpec
from tfthaw.ops.parsing.example_parser import ExampleParser
from tfthaw.runtime.plan import evaluate

FEATURES_NAMED = 40  # in a message

RESHAPING = ("Identity", "Reshape", "Squeeze", "Unsqueeze", CHECK)
MEASURING = ("Shape", "Size")


@dataclass(frozen=True)
class Route:
    """Where the strings of one input go."""

    parsers: dict[Node, ExampleParser]
    carriers: set[Value]  # the input, and the values that hold its strings
    is_direct: bool  # they reach the parsers all together and in order, and nothing else reads them


def trace(block: Block, source: Value) -> Route:
    parsers, carriers, is_direct = {}, {source}, True
    results = set(block.outputs)
    for node in walk(block.nodes):
        results.update(value for body in node.bodies for value in body.outputs)
        if carriers.isdisjoint(node.inputs) or node.op_type in MEASURING:
            continue
        if isinstance(node.kernel, ExampleParser) and node.inputs[0] in carriers:
            parsers[node] = node.kernel
            continue
        is_direct = is_direct and node.op_type in RESHAPING
        if node.op_type == "Loop":
            pairs = zip(node.inputs, node.bodies[0].inputs, strict=True)
            carriers.update(inner for outer, inner in pairs if outer in carriers)
        is_list_op = any(value.dtype is dtypes.variant for value in (*node.operands(), *node.outputs))
        if node.kernel is None or is_list_op or node.op_type in (*RESHAPING, DEFERRED):
            carriers.update(value for value in node.outputs if value.dtype in (dtypes.string, dtypes.variant))
    return Route(parsers, carriers, is_direct and carriers.isdisjoint(results))


def feature_defaults(block: Block) -> dict[str, Array]:
    """What stands in for each dense feature that an example may leave out, if that is a constant."""
    found: dict[str, Value] = {}
    for node in walk(block.nodes):
        if isinstance(node.kernel, ExampleParser):
            specs = [spec for spec in node.kernel.features if spec.kind == "dense" and not spec.in_sequence]
            pairs = zip(specs, [*node.operands()][1:], strict=False)
            found |= {spec.name: value for spec, value in pairs if spec.has_default and value.is_constant}
    evaluate(list(found.values()))
    return {name: value.array for name, value in found.items() if value.array is not None}


class ExampleInput:
    def __init__(self, route: Route, shape: Sequence[int | None] | None) -> None:
        parsers = route.parsers.values()
        specs = [spec for parser in parsers for spec in parser.features]
        # Where two parsers read a feature, the stricter one describes it.
        self.features = {spec.name: spec for spec in sorted(specs, key=lambda spec: not spec.has_default)}
        self.features = dict(sorted(self.features.items()))
        self._skips_parsing = (
            route.is_direct
            and not any(parser.is_sequence for parser in parsers)
            and all(self.features[spec.name].dtype is spec.dtype for spec in specs)
        )
        takes_one = route.is_direct and all(list(parser.ranks) == [0] for parser in parsers)
        self._rank = int(not takes_one) if shape is None else len(shape)

    def convert(self, value: Any) -> Any:
        """What to feed for `value`. Anything but features is passed on."""
        if isinstance(value, ExampleColumns):
            examples = value
        elif hasattr(value, "keys"):
            value = value if isinstance(value, Mapping) else dict(value)  # a data frame
            is_one = not self._rank or not any(map(is_nested, value.values()))
            examples = from_rows(self.features, [value]) if is_one else from_columns(self.features, value)
        elif isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
            examples = from_rows(self.features, value)
        else:
            return value
        examples.check(self.features)
        shape = (examples.rows, *[1] * (self._rank - 1)) if self._rank or examples.rows != 1 else ()
        return (
            examples.stand_in(shape)
            if self._skips_parsing
            else serialized(self.features, examples).reshape(shape)
        )

    def describe(self) -> str:
        listed = [repr(spec) for spec in self.features.values()]
        more = f"; and {len(listed) - FEATURES_NAMED} more" if len(listed) > FEATURES_NAMED else ""
        return f"It reads these features: {'; '.join(listed[:FEATURES_NAMED])}{more}"


class ExampleInputs:
    """The inputs of a function that lead to a parse op."""

    def __init__(self, entry: Entry, block: Block) -> None:
        self._entry = entry
        self._inputs: dict[str, ExampleInput] = {}
        has_parser = any(isinstance(node.kernel, ExampleParser) for node in walk(block.nodes))
        position = 0
        for key, spec in entry.inputs.items() if has_parser else ():
            if spec.kind == "dense" and spec.dtype is dtypes.string:
                route = trace(block, block.inputs[position])
                if route.parsers:
                    self._inputs[key] = ExampleInput(route, spec.shape)
            position += len(spec.names)

    @property
    def features(self) -> dict[str, dict[str, FeatureSpec]]:
        return {key: dict(example_input.features) for key, example_input in self._inputs.items()}

    def convert(self, feeds: Any) -> Any:
        """The feeds, with examples in place of features."""
        if len(self._entry.inputs) == 1 and self._inputs:
            (key,) = self._inputs
            if not isinstance(feeds, Mapping) or (
                feeds and feeds.keys().isdisjoint([key, key.removesuffix(":0")])
            ):
                feeds = {key: feeds}
        if not self._inputs or not isinstance(feeds, Mapping):
            return feeds
        return {name: self._convert(name, value) for name, value in feeds.items()}

    def _convert(self, name: str, value: Any) -> Any:
        key = name if name in self._entry.inputs else f"{name}:0"
        if key not in self._inputs:
            return value
        try:
            return self._inputs[key].convert(value)
        except InputError as error:
            raise InputError(
                f"{self._entry.subject} takes '{key}' as serialized examples or as their features. "
                f"{error} {self._inputs[key].describe()}"
            ) from None
