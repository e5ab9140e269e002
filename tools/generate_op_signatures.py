"""Write the table of op signatures (arguments, attributes and their rules) from TensorFlow's registry.

Run it after moving the tests to a newer TensorFlow: python tools/generate_op_signatures.py

The ops of other libraries come from tools/op_definitions. To record a library's there first, install it and
name its module: python tools/generate_op_signatures.py tensorflow_text
"""

import sys
from importlib import import_module
from pathlib import Path

from google.protobuf import text_format
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session

TARGET = Path(__file__).parents[1] / "src/tfthaw/graph/op_signatures.binpb"
DEFINITIONS = Path(__file__).with_name("op_definitions")
# Ops that start with an underscore are made by TensorFlow's optimizers. These few reach saved files.
SAVED_INTERNAL_OPS = {"_SwitchN", "_FusedConv2D", "_FusedDepthwiseConv2dNative", "_FusedMatMul"}
# Ops of tf.contrib and Addons that are like another: its name, and the attribute that they lack.
ALIKE_OPS = {
    "Addons>GatherTree": ("GatherTree", None),
    "Addons>Resampler": ("Resampler", None),
    "SparseFeatureCross": ("SparseCross", "hash_key"),
    "SparseFeatureCrossV2": ("SparseCross", None),
}


def registered_op_defs() -> dict[str, op_def_pb2.OpDef]:
    buffer = pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())
    return {op.name: op for op in op_def_pb2.OpList.FromString(buffer).op}


def record(library: str) -> None:
    before = registered_op_defs()
    import_module(library)
    added = (signature(op) for name, op in sorted(registered_op_defs().items()) if name not in before)
    lines = [f"op {{ {text_format.MessageToString(op, as_one_line=True)} }}\n" for op in added]
    heading = f"# Recorded by: python tools/generate_op_signatures.py {library}\n"
    (DEFINITIONS / f"{library}.pbtxt").write_text(heading + "".join(lines))


def all_op_defs() -> dict[str, op_def_pb2.OpDef]:
    ops = registered_op_defs()
    for file in sorted(DEFINITIONS.glob("*.pbtxt")):
        ops |= {op.name: op for op in text_format.Parse(file.read_text(), op_def_pb2.OpList()).op}
    for name, (original, lacking) in ALIKE_OPS.items():
        like = ops[original]
        attrs = [attr for attr in like.attr if attr.name != lacking]
        ops[name] = op_def_pb2.OpDef(
            name=name, input_arg=like.input_arg, output_arg=like.output_arg, attr=attrs
        )
    return ops


def signature(op: op_def_pb2.OpDef) -> op_def_pb2.OpDef:
    """The definition without its prose."""
    row = op_def_pb2.OpDef(name=op.name, is_stateful=op.is_stateful)
    for field in ("input_arg", "output_arg", "attr"):
        for item in getattr(op, field):
            item.ClearField("description")
            getattr(row, field).append(item)
    return row


def signatures() -> op_def_pb2.OpList:
    ops = sorted(all_op_defs().items())
    return op_def_pb2.OpList(
        op=[signature(op) for name, op in ops if not name.startswith("_") or name in SAVED_INTERNAL_OPS]
    )


if __name__ == "__main__":
    for library in sys.argv[1:]:
        record(library)
    TARGET.write_bytes(signatures().SerializeToString(deterministic=True))
