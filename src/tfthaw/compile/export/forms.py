"""Leaves only ONNX nodes in a block, or says what stands in the way."""

from collections.abc import Sequence
from dataclasses import replace

from tfthaw import dtypes
from tfthaw.compile.entry import Entry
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
    producers,
    walk,
)
from tfthaw.onnx.legalize import legalize
from tfthaw.onnx.legalize.targets import FILE
from tfthaw.onnx.passes import each_node, remove_unused, rewrite
from tfthaw.onnx.pipeline import Pass, run_passes
from tfthaw.runtime.plan import BAD_ARGUMENTS

MAX_ROUNDS = 4  # an ONNX form may itself need mending, and a mend may need an ONNX form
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


def raise_host_steps(block: Block, entry: Entry, input_names: Sequence[str]) -> None:
    steps = list(filter(_is_host_step, walk(block.nodes)))
    if steps:
        lines = list_by_op([(node, _reason(node)) for node in steps])
        heading = f"{entry.subject} cannot be exported, because ONNX cannot express:"
        raise UnsupportedError("\n  ".join([heading, *lines]) + "\n" + _advice(block, steps, input_names))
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
                f"{entry.subject} takes or gives {value.dtype}, which ONNX Runtime cannot. "
                "Choose other tensors with --inputs or --outputs."
            )


def _is_text(item: bytes) -> bool:
    return item.decode(errors="ignore").encode() == item


def _reason(node: Node) -> str:
    if isinstance(cause := node.attrs.get("cause"), Exception):
        return str(cause)
    kinds = ", ".join(dict.fromkeys(value.dtype.name for value in node.operands()))
    return f"tfthaw computes it in Python{f', for {kinds}' if kinds else ''}"


def _advice(block: Block, steps: list[Node], input_names: Sequence[str]) -> str:
    hints = []
    if any(node.source.op.startswith(_PARSERS) for node in steps):
        hints.append("To make the parsed features its inputs, add --features.")
    if any(node.op_type == DEFERRED and isinstance(node.attrs["cause"], NotStaticError) for node in steps):
        vague = [n for n, v in zip(input_names, block.inputs, strict=False) if integers(v.shape) is None]
        hints += [f"Fixed sizes may help: --shape {name}=SIZE,SIZE,…" for name in vague[:1]]
    return "\n".join([*hints, _cut(block, input_names)]).strip()


def _cut(block: Block, input_names: Sequence[str]) -> str:
    """The tensors behind the last host steps, or else those in front of the first."""
    on_host = {node for node in block.nodes if any(map(_is_host_step, walk([node])))}
    ends = [value for node in on_host for value in node.outputs]
    # Only the outputs of whole TensorFlow nodes have names, so the cut runs between those.
    sources = {node.source for node in on_host}
    ends += [value for node in block.nodes if node.source in sources for value in node.outputs]
    before = {*producers(ends, lambda value: value.is_constant), *on_host}
    after = [node for node in block.nodes if node not in before and not is_precomputed(node)]
    if after:
        keys = dict(zip(block.inputs, input_names, strict=False))
        fed = [value for value in Block([], after, block.outputs).captures() if not value.is_constant]
        found = [keys.get(value) or value.tensor for value in fed]
        option, side = "--inputs", "behind"
    else:
        fetched = [v for node in block.nodes if node in on_host for v in node.operands() if not v.is_constant]
        found = [v.tensor for v in fetched if v.producer is not None and v.producer.source not in sources]
        option, side = "--outputs", "in front of"
    names = ",".join(dict.fromkeys(found))
    return f"To export what is {side} them, add {option} {names}" if found and all(found) else ""
