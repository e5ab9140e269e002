import runpy
from pathlib import Path

from tfthaw.graph.op_signatures import standard_op_defs, standard_signature
from tfthaw.ops.registry import all_ops

ROOT = Path(__file__).parents[2]


def test_the_table_matches_tensorflows_registry():
    theirs = {
        op.name: op for op in runpy.run_path(str(ROOT / "tools/generate_op_signatures.py"))["signatures"]().op
    }
    # A build of TensorFlow for another platform lacks some ops, so only those that both have are compared.
    shared = theirs.keys() & standard_op_defs().keys()
    assert shared >= {name for name in all_ops() if not name.startswith("tfthaw.")}
    for name in shared:
        assert type(theirs[name]).FromString(standard_op_defs()[name].SerializeToString()) == theirs[name]


def test_every_attribute_without_a_default_is_accounted_for():
    for name, op in all_ops().items():
        if signature := standard_signature(name):
            unseen = signature.attr_names - signature.structural_attrs - op.attrs - signature.defaults.keys()
            assert not unseen, name
