"""Write the table of op signatures (arguments, attributes, defaults) from TensorFlow's registry.

Run it after moving the tests to a newer TensorFlow: python tools/generate_op_signatures.py
"""

from pathlib import Path

from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session

TARGET = Path(__file__).parents[1] / "src/tfthaw/graph/op_signatures.binpb"
# Ops that start with an underscore are made by TensorFlow's optimizers. These few reach saved files.
SAVED_INTERNAL_OPS = {"_SwitchN", "_FusedConv2D", "_FusedDepthwiseConv2dNative", "_FusedMatMul"}


def signatures() -> op_def_pb2.OpList:
    buffer = pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())
    table = op_def_pb2.OpList()
    for op in sorted(op_def_pb2.OpList.FromString(buffer).op, key=lambda op: op.name):
        if op.name.startswith("_") and op.name not in SAVED_INTERNAL_OPS:
            continue
        row = table.op.add(name=op.name, is_stateful=op.is_stateful)
        for side in ("input_arg", "output_arg"):
            for argument in getattr(op, side):
                argument.ClearField("description")
                getattr(row, side).append(argument)
        for attr in op.attr:
            default = attr.default_value if attr.HasField("default_value") else None
            row.attr.add(name=attr.name, type=attr.type, default_value=default)
    return table


if __name__ == "__main__":
    TARGET.write_bytes(signatures().SerializeToString(deterministic=True))
