"""Bad input is reported as that, and a bug of ours is not."""

from dataclasses import replace

import numpy as np
import pytest

import tfthaw
from fuzz import op_inputs
from fuzz.graph_seeds import FLOAT, const, meta_graph, node
from fuzz.graphs import write_model
from tfthaw.ops import registry

UNRANKED = node("s", "Squeeze", "x", T=FLOAT)


def run(folder, *nodes):
    return tfthaw.load(write_model(folder / "model", meta_graph(*nodes))).compile()(x=np.eye(2))


@pytest.mark.parametrize("kind", [AttributeError, TypeError, KeyError, IndexError, NameError, AssertionError])
@pytest.mark.parametrize("stage", ["lowering", "lowering in the run", "host step"])
def test_a_bug_in_an_op_is_not_blamed_on_the_input(tmp_path, monkeypatch, kind, stage):
    def faulty(x):
        assert stage == "host step" or x.rank
        raise kind("ours")

    form = registry.HostOp(faulty) if stage == "host step" else replace(registry.find("Neg"), function=faulty)
    monkeypatch.setitem(registry._OPS, "Neg", form)
    with pytest.raises(kind, match="ours"):
        run(tmp_path, UNRANKED, node("y", "Neg", "x" if stage == "lowering" else "s", T=FLOAT))


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ([node("y", "StringStrip", "x")], "takes 'input' as string, but gets float32"),
        ([const("b", b"a"), node("y", "Add", "x", "b", T=FLOAT)], "takes 'y' as float32, but gets string"),
        ([node("y", "Bucketize", "x", T=FLOAT)], "lacks the attribute 'boundaries'"),
        (
            [node("y", "BiasAdd", "x", "x", T=FLOAT, data_format=b"HW")],
            "attribute 'data_format' cannot be 'HW'",
        ),
        ([node("y", "AddN", N=0, T=FLOAT)], "attribute 'N' must be at least 1"),
    ],
)
def test_a_malformed_node_is_named(tmp_path, nodes, reason):
    with pytest.raises(tfthaw.FormatError, match=f"node 'y':? {reason}"):
        run(tmp_path, *nodes)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "words", [("Ragged", "Optional", "Multinomial", "ListSplit"), pytest.param([""], marks=pytest.mark.slow)]
)
def test_random_inputs_to_ops_give_a_result_or_a_tfthaw_error(words):
    for op in op_inputs.ops():
        assert not (any(word in op for word in words) and op_inputs.findings(op, 32))
