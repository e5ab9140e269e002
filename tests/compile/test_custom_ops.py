import numpy as np
import pytest
from support.oracle import assert_same

import tfthaw

GRAPH = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "parts" op: "ScaleAndCount" input: "x"
       attr { key: "T" value { type: DT_FLOAT } } attr { key: "factor" value { f: 3 } } }
node { name: "y" op: "Relu" input: "parts" attr { key: "T" value { type: DT_FLOAT } } }
"""


@pytest.fixture
def model(tmp_path):
    (tmp_path / "graph.pbtxt").write_text(GRAPH)
    yield tfthaw.load(tmp_path / "graph.pbtxt")
    for name in ("ScaleAndCount", "Relu"):
        tfthaw.unregister_op(name)


def test_a_custom_op_is_refused_until_it_is_supplied(model):
    with pytest.raises(tfthaw.UnsupportedError, match=r"ScaleAndCount \(node 'parts'\): it is a custom op"):
        model.compile(outputs=["y:0"])

    @tfthaw.register_op("ScaleAndCount", outputs={"scaled": "T", "count": "int32"})
    def scale_and_count(x, *, factor):
        return x * factor, x.size

    results = model.compile(outputs=["y:0", "parts:1"])(x=[-1.0, 2.0])
    assert_same(results["y:0"], np.float32([0, 6]))
    assert_same(results["parts:1"], np.int32(2))


def test_a_standard_op_can_be_overridden(model):
    tfthaw.register_op("ScaleAndCount", outputs={"scaled": "T"})(lambda x, **attrs: x * attrs["factor"])
    tfthaw.register_op("Relu")(np.abs)
    assert_same(model.compile(outputs=["y:0"])(x=[-1.0])["y:0"], np.float32([3]))


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda x: x, "tuple of 2 arrays"), (lambda x: (x, 0.5), "int32"), (lambda x: x.fill(0), "read-only")],
)
def test_a_faulty_function_is_reported_with_its_node(model, function, message):
    tfthaw.register_op("ScaleAndCount", outputs={"scaled": "T", "count": "int32"})(function)
    with pytest.raises(tfthaw.TfthawError, match=f"ScaleAndCount node 'parts'.*{message}"):
        model.compile(outputs=["y:0"])(x=[1.0])
