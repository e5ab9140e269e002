"""The tensors that a graph parses out of tf.Example records."""

from tfthaw.formats.tensors import to_array
from tfthaw.graph.library import structure
from tfthaw.graph.naming.data_flow import DataFlow, Output, Step
from tfthaw.graph.signatures import TensorSpec


def parsed_features(flow: DataFlow) -> dict[str, TensorSpec]:
    """The dense and the sparse ones, by their names in the records."""
    features: dict[str, TensorSpec] = {}
    for step in flow.steps:
        sparse, dense = _keys(step, flow)
        kinds = flow.library.output_dtypes(step.node) if sparse or dense else []
        if len(kinds) < 3 * len(sparse) + len(dense):
            continue
        for number, key in enumerate(sparse):  # all the indices come first, then the values, then the shapes
            parts = tuple(Output(step, number + group * len(sparse)).name for group in range(3))
            features.setdefault(key, TensorSpec(kinds[number + len(sparse)], None, "sparse", parts))
        for position, key in enumerate(dense, 3 * len(sparse)):
            features.setdefault(key, TensorSpec(None, None, "dense", (Output(step, position).name,)))
    return features


def _keys(step: Step, flow: DataFlow) -> tuple[list[str], list[str]]:
    """Of the sparse features, and of the dense ones."""
    node, constants = step.node, step.inputs[2:]
    if node.op == "ParseExampleV2" and len(constants) >= 2:
        return _strings(constants[0]), _strings(constants[1])
    if node.op == "ParseExample" and (signature := flow.library.signature(node.op)):
        attrs = structure(node, signature)
        count, dense_count = (argument.count(attrs) for argument in signature.inputs[2:4])
        keys = [key for constant in constants[: count + dense_count] for key in _strings(constant)]
        return (keys[:count], keys[count:]) if len(keys) == count + dense_count else ([], [])
    return [], []


def _strings(output: Output) -> list[str]:
    node = output.step.node
    stored = to_array(node.attr["value"].tensor).flat if node.op == "Const" and "value" in node.attr else ()
    return [item.decode(errors="replace") for item in stored if isinstance(item, bytes)]
