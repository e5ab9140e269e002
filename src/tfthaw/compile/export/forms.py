"""Leaves only ONNX nodes in a block, or says what stands in the way."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from tfthaw import dtypes
from tfthaw.compile.entry import Entry, tensor_names
from tfthaw.compile.export.advice import Fix, Refusal
from tfthaw.compile.export.cuts import cuts
from tfthaw.compile.refusals import list_by_op
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx.builder import add_node, current
from tfthaw.onnx.export.complex_parts import without_complex
from tfthaw.onnx.export.list_tensors import lists_to_tensors
from tfthaw.onnx.folding import fold, fold_constants
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import (
    CHECK,
    DEFERRED,
    Block,
    Effect,
    Node,
    NotStaticError,
    Value,
    is_precomputed,
    walk,
)
from tfthaw.onnx.legalize import legalize
from tfthaw.onnx.legalize.targets import FILE
from tfthaw.onnx.passes import each_node, remove_unused, rewrite
from tfthaw.onnx.pipeline import Pass, run_passes
from tfthaw.runtime.plan import BAD_ARGUMENTS

MAX_ROUNDS = 4  # an ONNX form may itself need mending, and a mend may need an ONNX form
_SOME_SIZE = 8
_CHECK_SUFFIX = "/check_of_inputs"
_PARSERS = ("ParseExample", "ParseSingleExample", "ParseSequenceExample", "ParseSingleSequenceExample")


def to_plain_onnx(block: Block) -> None:
    lists_to_tensors(block)
    for round_number in range(MAX_ROUNDS):
        fold(block, [node for node in walk(block.nodes) if node.kernel and is_precomputed(node)])
        if round_number and not any(node.export for node in walk(block.nodes)):
            break
        run_passes(block, Pass("onnx_forms", each_node(_onnx_form)))
        legalize(block, replace(FILE, guards=()))  # those come once, at the end
    rewrite(block, _check_alone)
    _drop_checks_of_host_steps(block)
    fold_constants(block)
    _drop_keys_that_are_not_text(block)
    run_passes(block, *FILE.guards)
    rewrite(block, _check_alone)
    rewrite(block, lambda node: node.inputs[0] if node.op_type == "Identity" and not node.kernel else None)


def _onnx_form(node: Node) -> Value | Sequence[Value] | None:
    if node.export is None:
        return _check_alone(node) if node.op_type == CHECK else without_complex(node)
    emitted = current().nodes
    mark = len(emitted)
    try:
        results: Value | Sequence[Value] | None = node.export(*node.inputs)
        if isinstance(results, Sequence) and len(results) != len(node.outputs):
            raise ExecutionError(f"it has {len(results)} outputs, but its attributes say {len(node.outputs)}")
    except (NotStaticError, UnsupportedError, ExecutionError, *BAD_ARGUMENTS) as error:
        del emitted[mark:]
        node.export, node.attrs = None, {**node.attrs, "cause": error}
        return None
    return results


def _check_alone(node: Node) -> list[Value] | None:
    """A check that passes no value on, and has no message. ONNX Runtime's error will give its name."""
    if node.op_type != CHECK:
        return None
    name = node.source.name.removesuffix(_CHECK_SUFFIX) + _CHECK_SUFFIX
    source, inputs = node.source._replace(name=name), [node.inputs[0], None]
    add_node(replace(node, inputs=inputs, outputs=[], source=source, effect=Effect.WRITES))
    return [_with_sizes_of(value, [*node.operands()][1]) for value in node.outputs]


def _with_sizes_of(checked: Value, value: Value) -> Value:
    """A check may have established sizes, which the ops behind it rely on."""
    if value.shape == checked.shape or value.is_constant:
        return value
    copy = Value(value.dtype, checked.shape)
    return add_node(Node("Identity", [value], [copy], current().source)).outputs[0]


def _is_host_step(node: Node) -> bool:
    return node.kernel is not None and node.op_type != CHECK


def _drop_checks_of_host_steps(block: Block) -> None:
    """A model is not refused for an assertion that ONNX cannot express."""
    unknown: set[Value | None] = set()
    for node in walk(block.nodes):
        if any(map(_is_host_step, walk([node]))) or not unknown.isdisjoint(node.operands()):
            unknown.update(node.outputs, *(body.inputs for body in node.bodies))

    if unknown:
        rewrite(block, lambda node: [] if node.op_type == CHECK and node.inputs[0] in unknown else None)
        remove_unused(block)


def _drop_keys_that_are_not_text(block: Block) -> None:
    """ONNX holds text, which no other key of a table can equal, unless the model splits it into bytes."""
    tables = [node.attrs for node in walk(block.nodes) if node.op_type == "LabelEncoder" and not node.kernel]
    if all(_is_text(item) for attrs in tables for item in attrs.get("values_strings", ())):
        for attrs in (attrs for attrs in tables if "keys_strings" in attrs):
            pairs = zip(attrs["keys_strings"], attrs["values_int64s"], strict=True)
            kept = {key: value for key, value in pairs if _is_text(key)} or {b"": attrs["default_int64"]}
            attrs["keys_strings"], attrs["values_int64s"] = list(kept), list(kept.values())


def raise_host_steps(
    block: Block, entry: Entry, input_names: Sequence[str], state: Collection[Value]
) -> None:
    """`state` has the inputs that stand for variables."""
    steps = list(filter(_is_host_step, walk(block.nodes)))
    if steps:
        lines = list_by_op([(node, _reason(node)) for node in steps])
        heading = f"{entry.subject} cannot be exported, because ONNX cannot express:"
        raise Refusal("\n  ".join([heading, *lines])).offering(
            *_fixes(block, steps, entry, input_names, state)
        )
    used = (value for node in walk(block.nodes) for value in node.operands())
    for value in (*block.inputs, *block.outputs, *used):
        if (
            value.dtype is dtypes.string
            and value.array is not None
            and not all(map(_is_text, value.array.flat))
        ):
            raise UnsupportedError(f"{entry.subject} holds strings that are not UTF-8, which ONNX requires")
    for value in (*block.inputs, *block.outputs):
        if value.dtype.is_complex or not value.dtype.onnx:
            raise UnsupportedError(
                f"{entry.subject} takes or gives {value.dtype}, which ONNX Runtime cannot."
            )


def _is_text(item: bytes) -> bool:
    return item.decode(errors="ignore").encode() == item


def _reason(node: Node) -> str:
    if isinstance(cause := node.attrs.get("cause"), Exception):
        return str(cause)
    kinds = ", ".join(dict.fromkeys(value.dtype.name for value in node.operands()))
    return f"tfthaw computes it in Python{f', for {kinds}' if kinds else ''}"


def _fixes(
    block: Block, steps: list[Node], entry: Entry, input_names: Sequence[str], state: Collection[Value]
) -> Iterator[Fix]:
    named = dict(zip(block.inputs, input_names, strict=True))
    if any(node.source.op.startswith(_PARSERS) for node in steps):
        yield Fix("make the parsed features its inputs", {"features": True})
    if any(node.op_type == DEFERRED and isinstance(node.attrs["cause"], NotStaticError) for node in steps):
        shapes = {
            name: [size if isinstance(size, int) else _SOME_SIZE for size in value.shape or (1, None)]
            for value, name in named.items()
            if integers(value.shape) is None
        }
        yield Fix("export it for fixed sizes, such as these", {"shapes": shapes})
    # A tensor is fed by its key, and a feature by that of the records which it is parsed from.
    keys = {name: key for key, spec in entry.inputs.items() for name in tensor_names({key: spec})}
    records = [key for name, key in keys.items() if name not in input_names]
    sources = {
        value: [] if value in state else [keys[name]] if name in keys else records
        for value, name in named.items()
    }
    yield from cuts(block, {node for node in block.nodes if any(map(_is_host_step, walk([node])))}, sources)
