"""Whole programs: versions, refusals, limits, fusions, and the ops that JAX does not write."""

from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from jax.experimental import jax2tf
from support import oracle
from support.jax_oracle import Module, assembled, check
from support.oracle import assert_same, sample
from tensorflow.compiler.tf2xla.python import xla

import tfthaw

VECTOR = "tensor<3xf32>"
X = np.float32([1, -2, 3])


def program(body, *functions, version="1.15.0", **options):
    """It takes `%x`, and gives `%y`."""
    main = f"func.func public @main(%x: {VECTOR}) -> {VECTOR} {{ {body}\n return %y : {VECTOR} }}"
    return Module(
        assembled("\n".join([main, *functions]), version), [("float32", [3])], ["float32"], **options
    )


def calling(name):
    return f"%y = func.call @{name}(%x) : ({VECTOR}) -> {VECTOR}"


def function(name, body):
    return f"func.func private @{name}(%x: {VECTOR}) -> {VECTOR} {{ {body}\n return %y : {VECTOR} }}"


# These have versions 0, 1, 3, 4 and 6 of the bytecode, and the first and second versions of ops.
@pytest.mark.parametrize("version", ["0.9.0", "0.10.0", "0.12.0", "0.14.0", "0.15.0", "1.0.0", "1.9.0"])
def test_older_programs(version):
    def layers(x, i):
        return jax.lax.fori_loop(0, i[0], lambda _, v: jnp.exp(v[i] @ x).at[i].add(1) / 9, x).argmax(0)

    x, i = sample("float32", 3, 3) / 9, np.int32([2, 0, 2])
    text = jax.jit(layers).lower(x, i).as_text()
    (found,) = Module(assembled(text, version), [("float32", [3, 3]), ("int32", [3])], ["int32"]).run(x, i)
    assert_same(found, layers(x, i))


def test_ops_that_jax_does_not_write():
    text = """
    !V = tensor<3xf32>
    !M = tensor<3x3xf32>
    !N = tensor<6xi32>
    func.func public @main(%x: !M, %v: !V, %n: !N)
        -> (!V, tensor<2x3xf32>, !M, !M, !V, !M,
            !V, !N, !N, !V, !M) {
      %dot = stablehlo.dot %x, %v : (!M, !V) -> !V
      %wide = stablehlo.broadcast %v, sizes = [2] : (!V) -> tensor<2x3xf32>
      %s = stablehlo.logistic %v : !V
      %z = "stablehlo.batch_norm_inference"(%x, %v, %dot, %v, %s) {epsilon = 0.5 : f32, feature_index = 0}
        : (!M, !V, !V, !V, !V) -> !M
      %t:3 = "stablehlo.batch_norm_training"(%x, %v, %dot) {epsilon = 0.5 : f32, feature_index = 1}
        : (!M, !V, !V) -> (!M, !V, !V)
      %g:3 = "stablehlo.batch_norm_grad"(%x, %v, %t#1, %t#2, %z) {epsilon = 0.5 : f32, feature_index = 1}
        : (!M, !V, !V, !V, !M)
        -> (!M, !V, !V)
      %back = stablehlo.reverse %n, dims = [0] : !N
      %power = stablehlo.power %n, %back : !N
      %sorted = "stablehlo.sort"(%n) ({ ^bb0(%a: tensor<i32>, %b: tensor<i32>):
        %c = stablehlo.abs %a : tensor<i32>
        %d = stablehlo.abs %b : tensor<i32>
        %less = stablehlo.compare LT, %c, %d : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %less : tensor<i1> }) {dimension = 0, is_stable = true} : (!N) -> !N
      %pair = stablehlo.tuple %v, %dot : tuple<!V, !V>
      %second = stablehlo.get_tuple_element %pair[1] : (tuple<!V, !V>) -> !V
      %yes = stablehlo.constant dense<true> : tensor<i1>
      %mapped = "stablehlo.if"(%yes) ({
        %m = "stablehlo.map"(%v, %second) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
          %c = stablehlo.atan2 %a, %b : tensor<f32>
          stablehlo.return %c : tensor<f32> }) {dimensions = array<i64: 0>}
          : (!V, !V) -> !V
        stablehlo.return %m : !V }, { stablehlo.return %v : !V }) : (tensor<i1>) -> !V
      %solved = "stablehlo.triangular_solve"(%x, %z) {left_side = true, lower = false, unit_diagonal = true,
        transpose_a = #stablehlo<transpose TRANSPOSE>} : (!M, !M) -> !M
      return %dot, %wide, %z, %t#0, %t#2, %g#0, %g#1, %power, %sorted, %mapped, %solved
        : !V, tensor<2x3xf32>, !M, !M, !V, !M,
          !V, !N, !N, !V, !M
    }"""
    options = {"Tout": [*[tf.float32] * 7, tf.int32, tf.int32, tf.float32, tf.float32], "Sout": [None] * 11}

    def build(*inputs):
        return xla.call_module(inputs, version=9, module=assembled(text), platforms=["CPU"], **options)

    inputs = sample("float32", 3, 3), X, np.int32([3, -1, 2, -2, -3, 1])
    oracle.check(build, *inputs, shapes=oracle.SHAPES, tolerance=1e-4, export=True)


def test_a_callback_into_tensorflow():
    def scaled(x):
        return (
            jax2tf.call_tf(lambda v: tf.nn.softmax(v) * 2, call_tf_graph=True, ordered=True)(jnp.sin(x)) + 1
        )

    oracle.check(tf.function(jax2tf.convert(scaled), autograph=False), X, shapes=["static"], export=True)


def test_the_cpu_is_chosen_among_platforms():
    def different(x):
        return jax.lax.platform_dependent(x, cpu=jnp.sin, default=lambda v: jnp.linalg.eigh(jnp.diag(v))[0])

    check(different, X, platforms=["cuda", "cpu", "tpu"])


def test_hints_for_sharding():
    mesh = jax.sharding.Mesh(jax.devices()[:1], ["data"])
    rows = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
    check(lambda x: jax.lax.with_sharding_constraint(x * 2, rows) + 1, X)


def test_sizes_are_checked_as_the_program_asks():
    module = Module.of(
        lambda x, y: x.reshape(-1, 2) + y[:, None], [np.float32([1, 2]), X[:1]], ["2 * b", "b"]
    )
    with pytest.raises(tfthaw.ExecutionError, match="XlaCallModule node 'jax'"):
        module.run(np.float32([1, 2]), X)
    with pytest.raises(tfthaw.ExecutionError, match="Expected value >= 1 for dimension variable 'b'"):
        Module.of(jnp.sin, [X], ["b"]).run(X[:0])


def test_layers_reach_their_kernels():
    weights, scale = sample("float32", 8, 8), sample("float32", 8)

    def block(x):
        mean = x.mean(-1, keepdims=True)
        variance = jnp.maximum(0, (x * x).mean(-1) - x.mean(-1) ** 2)[..., None]  # as in Flax
        x = (x - mean) * (jax.lax.rsqrt(variance + 1e-6) * scale) + scale
        x = jax.nn.gelu(x @ weights + scale) + jax.nn.gelu(x, approximate=False) @ weights
        x = (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5)
        heads = x.reshape(*x.shape[:2], 2, 4)
        return jax.nn.dot_product_attention(heads, heads, heads, is_causal=True), jax.nn.log_softmax(x)

    module = check(block, sample("float32", 2, 3, 8), shapes=["b, t, _"], tolerance=1e-4)
    ops = Counter(node.op_type for node in module.onnx().graph.node)
    assert [ops[name] for name in ("LayerNormalization", "Gelu", "Softmax", "LogSoftmax")] == [2, 2, 1, 1]
    assert not ops["Expand"]


def test_fused_functions_keep_their_special_values():
    x = np.float32([[-np.inf] * 3, [np.inf, 0, 1], [np.nan, 0, 1], [-np.inf, 0, -200]])
    functions = jax.nn.softmax, jax.nn.log_softmax, jax.nn.sigmoid, jax.nn.relu, jax.nn.gelu
    check(lambda x: [apply(x) for apply in functions], x)


def test_a_variable_that_gets_its_own_value_back_is_no_state(tmp_path):
    """Keras returns each layer's statistics from the program, and assigns them."""
    model = tf.Module()
    model.mean = tf.Variable(X)
    centre = jax2tf.convert(lambda x, mean: (x - mean, mean))

    @tf.function(input_signature=[tf.TensorSpec([3])], autograph=False)
    def serve(x):
        y, mean = centre(x, model.mean)
        model.mean.assign(mean)
        return y

    tf.saved_model.save(model, str(tmp_path / "model"), serve)
    tfthaw.convert(tmp_path / "model", tmp_path / "model.onnx")
    assert_same(tfthaw.load(tmp_path / "model").compile()(x=X * 2)["output_0"], X)


def test_all_that_is_unknown_is_refused_by_name():
    body = f"""%a = stablehlo.custom_call @my_kernel(%x) : ({VECTOR}) -> {VECTOR}
      %y = "stablehlo.collective_permute"(%a) {{source_target_pairs = dense<0> : tensor<1x2xi64>}}
        : ({VECTOR}) -> {VECTOR}"""
    with pytest.raises(
        tfthaw.UnsupportedError, match=r"node 'jax'.*'my_kernel', the op 'collective_permute'"
    ):
        program(body).compile()


def test_newer_versions_are_refused():
    module = program(f"%y = stablehlo.negate %x : {VECTOR}")
    attrs = module.graph.node[-1].attr
    attrs["module"].s = attrs["module"].s.replace(b"negate_v1", b"negate_v2")
    with pytest.raises(tfthaw.UnsupportedError, match="negate_v2"):
        module.compile()
    attrs["module"].s = attrs["module"].s.replace(b"R\x0d", b"R\x0f", 1)
    with pytest.raises(tfthaw.UnsupportedError, match="version 7 of MLIR's bytecode"):
        module.compile()
    attrs["version"].i = 11
    with pytest.raises(tfthaw.UnsupportedError, match="its version is 11"):
        module.compile()


def test_a_cut_program_is_named():
    module = program(f"%y = stablehlo.negate %x : {VECTOR}")
    module.graph.node[-1].attr["module"].s = module.graph.node[-1].attr["module"].s[:-9]
    with pytest.raises(tfthaw.FormatError, match=r"graph\.pb.*node 'jax' is damaged: it ends too soon"):
        module.compile()


def doubling(level):
    twice = f"{calling(f'f{level + 1}').replace('%y', '%a')}\n{calling(f'f{level + 1}').replace('%x', '%a')}"
    return function(f"f{level}", twice if level < 40 else f"%y = stablehlo.sine %x : {VECTOR}")


def nested(depth):
    inner = f"{nested(depth - 1)}\n stablehlo.return %y{depth - 1}" if depth else "stablehlo.return %x"
    return f'%y{depth} = "stablehlo.case"(%i) ({{ {inner} : {VECTOR} }}) : (tensor<i32>) -> {VECTOR}'


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ([calling("f"), function("f", calling("f"))], "nested more than 48"),
        ([calling("f0"), *map(doubling, range(41))], "with its functions inlined"),
        (
            [f"%i = stablehlo.constant dense<0> : tensor<i32>\n{nested(40).replace('%y40', '%y')}"],
            "nested more than 32",
        ),
        (
            [
                f"""%a = stablehlo.iota dim = 0 : tensor<100000000000xf32>
                %y = stablehlo.slice %a [0:3] : (tensor<100000000000xf32>) -> {VECTOR}"""
            ],
            "the limit for all constants",
        ),
    ],
    ids=["recursion", "growth", "regions", "size"],
)
def test_limits(parts, reason):
    with pytest.raises(tfthaw.LimitError, match=reason):
        program(*parts).compile()
