from collections import defaultdict
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def
from support.oracle import Case, check, sample

import tfthaw
from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import building, parameter
from tfthaw.onnx.infer.inference import TYPE_NUMBERS, schema
from tfthaw.onnx.ir import OPSET, Block
from tfthaw.onnx.legalize import legalize
from tfthaw.onnx.legalize.kernels import KERNELS
from tfthaw.onnx.legalize.targets import CPU, FILE, OTHER_PROVIDER
from tfthaw.onnx.passes import remove_unused
from tfthaw.runtime.plan import evaluate, prepare
from tfthaw.runtime.sessions import Settings


def block_of(build, *arrays):
    block = Block([parameter(dtypes.from_numpy(array.dtype), array.shape) for array in arrays])
    with building(block, evaluate):
        block.outputs = [build(*block.inputs)]
    return block


def run(build, *arrays):
    return prepare(block_of(build, *arrays), Settings())(*arrays)[0]


def legal_ops(build, *arrays, target=CPU):
    block = block_of(build, *arrays)
    with building(Block([]), evaluate):
        legalize(block, target)
    remove_unused(block)
    return [node.op_type for node in block.nodes]


def test_onnx_runtime_has_every_kernel_in_the_table():
    found = defaultdict(set)
    for kernel in get_all_opkernel_def():
        first, last = kernel.version_range
        if kernel.op_name in KERNELS and not kernel.domain and first <= OPSET <= last:
            variable = schema(kernel.op_name).input(kernel.op_name == "Where").type_variable
            found[kernel.op_name] |= {TYPE_NUMBERS.get(name) for name in kernel.type_constraints[variable]}
    missing = {(name, d) for name, listed in KERNELS.items() for d in listed if d.onnx not in found[name]}
    assert not missing


def test_an_ordinary_network_is_left_alone():
    def network(x):
        hidden = x @ x + 1
        gated = hidden * ox.emit("Sigmoid", hidden)
        return ox.emit("Softmax", ox.emit("ReduceMean", ox.emit("Relu", gated @ x), [0]))

    x = sample("float32", 3, 3)
    assert legal_ops(network, x) == [node.op_type for node in block_of(network, x).nodes]


def test_only_the_cpu_gets_forms_that_are_quick_on_it():
    build, x = partial(ox.emit, "Softplus"), sample("float32", 1000)
    assert "Softplus" not in legal_ops(build, x)
    assert legal_ops(build, x, target=OTHER_PROVIDER) == legal_ops(build, x, target=FILE) == ["Softplus"]


def test_the_first_provider_decides_the_target(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    assert Settings().target is Settings(providers=(("CPUExecutionProvider", {}),)).target is CPU
    assert Settings(providers=("CUDAExecutionProvider", "CPUExecutionProvider")).target is OTHER_PROVIDER


def test_arithmetic_on_sizes_is_left_alone():
    x = parameter(dtypes.float32, [None, None])
    with building(block := Block([x]), evaluate):
        block.outputs = [ox.emit("ReduceProd", ox.shape_of(x), keepdims=0) / ox.size_of(x, 0)]
        before = list(block.nodes)
    with building(Block([]), evaluate):
        legalize(block, CPU)
    assert block.nodes == before


def test_a_small_probability_keeps_its_digits():
    x = np.float32([-80, -30, -17, 0, 30])
    np.testing.assert_allclose(run(lambda x: ox.emit("Sigmoid", x), x), 1 / (1 + np.exp(-x)), rtol=1e-6)


def test_tanh_stays_within_one():
    x = np.linspace(-10, 10, 20_000, dtype=np.float32)
    assert np.abs(run(lambda x: ox.emit("Tanh", x), x)).max() <= 1
    check(lambda x: tf.math.is_nan(tf.sqrt(1 - tf.square(tf.tanh(x)))), x, export=True)


def test_a_clip_with_one_bound_keeps_infinities():
    assert run(lambda x: ox.emit("Clip", x, 0), np.float32([-np.inf, np.inf])).tolist() == [0, np.inf]


@pytest.mark.parametrize("dtype", ["int64", "uint64", "string", "complex64"])
def test_elements_without_a_kernel_are_moved_by_position(dtype):
    x = sample(dtype, 1, 4, 1, 1, extremes=dtype.endswith("int64"))
    moved = run(lambda x: ox.emit("DepthToSpace", x, blocksize=2), x)
    np.testing.assert_array_equal(moved, x.reshape(1, 1, 2, 2))


def test_strings_are_padded_in_an_exported_file():
    x = np.array([[b"a", b"b"]], object)
    check(lambda x: tf.pad(x, [[1, 0], [0, 2]], constant_values="-"), x, export=True)


@pytest.mark.parametrize("op_type", ["Max", "Mul"])
def test_pooled_positions_are_never_computed_with(op_type):
    with pytest.raises(tfthaw.UnsupportedError, match=f"{op_type} for string"):
        run(lambda x: ox.emit(op_type, x, x), sample("string", 2))


def test_float64_activations():
    activations = [tf.nn.elu, tf.nn.selu, tf.nn.leaky_relu, tf.nn.softplus, tf.nn.softsign, tf.nn.gelu]
    check(lambda x: [apply(x) for apply in activations], sample("float64", 30, extremes=True), export=True)


@pytest.mark.parametrize("activation", [tf.nn.relu, tf.nn.relu6, tf.nn.leaky_relu, tf.sigmoid, tf.tanh])
def test_nan_passes_through_fused_activations(activation):
    x = sample("float32", 2, 5, 5, 8)
    x[0, 2, 2, 1] = np.nan
    filters = sample("float32", 1, 1, 8, 16)
    check(
        lambda x: [activation(tf.nn.conv2d(x, filters, 1, "SAME")), activation(x[0, 2] @ filters[0, 0] + 1)],
        x,
    )


GELUS = {
    "erfc": tf.nn.gelu,
    "tanh": lambda x: tf.nn.gelu(x, approximate=True),
    "erf": lambda x: x * (0.5 * (1 + tf.math.erf(x / np.sqrt(2)))),
    "halved last": lambda x: (1 + tf.math.erf(x * np.sqrt(0.5))) * x / 2,
}
NEAR_MISSES = [
    lambda x: 0.5 * x * tf.math.erfc(x * np.sqrt(0.5)),
    lambda x: 0.5 * x * (1 + tf.math.erf(x / 1.4)),
    lambda x: 0.5 * (x + 1) * (1 + tf.math.erf(x / np.sqrt(2))),
    lambda x: 0.5 * x * (1 + tf.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**2))),
]


@pytest.mark.parametrize("form", GELUS)
def test_gelu_becomes_one_node(form, tmp_path):
    x = sample("float32", 4, 9)

    def build(x):
        return GELUS[form](x) @ sample("float32", 9, 2)

    check(build, x, shapes=["dynamic"])
    case = Case(build, [x], "dynamic")
    tfthaw.convert(case.write(tmp_path), tmp_path / "a.onnx", inputs=list(case.feeds), outputs=case.outputs)
    assert [node.op_type for node in onnx.load(tmp_path / "a.onnx").graph.node] == ["Gelu", "MatMul"]


def test_what_only_resembles_gelu_is_computed_as_written():
    check(lambda x: [formula(x) for formula in NEAR_MISSES], sample("float32", 4, 9))


@pytest.mark.parametrize("channels", [3, 16])
@pytest.mark.parametrize("pool", [tf.nn.max_pool2d, tf.nn.avg_pool2d])
@pytest.mark.parametrize("padding", ["VALID", "SAME"])
def test_zeros_in_front_of_a_pool_count(pool, padding, channels):
    x = -np.abs(sample("float32", 1, 6, 6, channels))
    check(lambda x: pool(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 2, padding), x, export=True)
