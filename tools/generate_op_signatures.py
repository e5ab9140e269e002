"""Write the table of op signatures (arguments, attributes, defaults) from TensorFlow's registry.

Run it after moving the tests to a newer TensorFlow: python tools/generate_op_signatures.py
"""

from pathlib import Path

from google.protobuf import text_format
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session

TARGET = Path(__file__).parents[1] / "src/tfthaw/graph/op_signatures.binpb"
# Ops that start with an underscore are made by TensorFlow's optimizers. These few reach saved files.
SAVED_INTERNAL_OPS = {"_SwitchN", "_FusedConv2D", "_FusedDepthwiseConv2dNative", "_FusedMatMul"}

# Ops of tf.contrib, which TensorFlow 2 dropped. Frozen graphs hold them without a description.
CONTRIB_OPS = """
op {
  name: "GatherTree"
  input_arg { name: "step_ids" type_attr: "T" }
  input_arg { name: "parent_ids" type_attr: "T" }
  input_arg { name: "max_sequence_lengths" type: DT_INT32 }
  input_arg { name: "end_token" type_attr: "T" }
  output_arg { name: "beams" type_attr: "T" }
  attr { name: "T" type: "type" }
}
op {
  name: "Resampler"
  input_arg { name: "data" type_attr: "T" }
  input_arg { name: "warp" type_attr: "T" }
  output_arg { name: "output" type_attr: "T" }
  attr { name: "T" type: "type" }
}
op {
  name: "ImageProjectiveTransform"
  input_arg { name: "images" type_attr: "dtype" }
  input_arg { name: "transforms" type: DT_FLOAT }
  output_arg { name: "transformed_images" type_attr: "dtype" }
  attr { name: "dtype" type: "type" }
  attr { name: "interpolation" type: "string" }
}
"""
MOVED_TO_ADDONS = ("GatherTree", "Resampler")


def contrib_ops() -> list[op_def_pb2.OpDef]:
    ops, again = (text_format.Parse(CONTRIB_OPS, op_def_pb2.OpList()).op for _ in range(2))
    moved = [op for op in again if op.name in MOVED_TO_ADDONS]
    for op in moved:
        op.name = f"Addons>{op.name}"
    return [*ops, *moved]


def signatures() -> op_def_pb2.OpList:
    buffer = pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())
    table = op_def_pb2.OpList()
    for op in sorted([*op_def_pb2.OpList.FromString(buffer).op, *contrib_ops()], key=lambda op: op.name):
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
