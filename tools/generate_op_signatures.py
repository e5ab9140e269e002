"""Write the table of op signatures (arguments, attributes and their rules) from TensorFlow's registry.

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
# Ops of tf.contrib and Addons that are like another: its name, and the attribute that they lack.
ALIKE_OPS = {
    "Addons>GatherTree": ("GatherTree", None),
    "Addons>Resampler": ("Resampler", None),
    "SparseFeatureCross": ("SparseCross", "hash_key"),
    "SparseFeatureCrossV2": ("SparseCross", None),
}


def all_op_defs() -> dict[str, op_def_pb2.OpDef]:
    buffer = pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())
    ops = {op.name: op for op in text_format.Merge(CONTRIB_OPS, op_def_pb2.OpList.FromString(buffer)).op}
    for name, (original, lacking) in ALIKE_OPS.items():
        like = ops[original]
        attrs = [attr for attr in like.attr if attr.name != lacking]
        ops[name] = op_def_pb2.OpDef(
            name=name, input_arg=like.input_arg, output_arg=like.output_arg, attr=attrs
        )
    return ops


def signatures() -> op_def_pb2.OpList:
    table = op_def_pb2.OpList()
    for _, op in sorted(all_op_defs().items()):
        if op.name.startswith("_") and op.name not in SAVED_INTERNAL_OPS:
            continue
        row = table.op.add(name=op.name, is_stateful=op.is_stateful)
        for side in ("input_arg", "output_arg"):
            for argument in getattr(op, side):
                argument.ClearField("description")
                getattr(row, side).append(argument)
        for attr in op.attr:
            attr.ClearField("description")
            row.attr.append(attr)
    return table


if __name__ == "__main__":
    TARGET.write_bytes(signatures().SerializeToString(deterministic=True))
