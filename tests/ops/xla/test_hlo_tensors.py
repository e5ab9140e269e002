"""StableHLO's ops on whole tensors, against JAX, with fixed and with polymorphic shapes."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support.jax_oracle import check
from support.oracle import sample

floats = partial(sample, "float32")


@pytest.fixture(params=[pytest.param("fixed", marks=pytest.mark.slow), "polymorphic"])
def both(request):
    return lambda *arguments, shapes, **options: check(
        *arguments, shapes=shapes if request.param == "polymorphic" else None, **options
    )


@pytest.mark.parametrize("dtype", ["float32", "int16", "bool"])
def test_moves(both, dtype):
    def function(x):
        b, t, _ = x.shape
        fill = x[0, 0, 0]
        return [
            x.reshape(b * t, 4) + x.transpose(1, 0, 2).reshape(-1, 4),
            lax.broadcast_in_dim(x[:, 0], (2, b, t, 4), (1, 3)),
            jnp.concatenate([x, x[::-1, :, ::-1]], 1)[:, 1::2],
            lax.pad(x, fill, [(1, 0, 2), (-1, 2, 1), (-5, 3, 0)]),
            lax.pad(x, fill, [(t, 0, 0), (0, b, b), (0, -1, 0)]),
            lax.broadcasted_iota(np.int32, x.shape, 1),
            jnp.tile(x, (2, 1, 1))[:, :0],
            jnp.tril(x),
        ]

    both(function, sample(dtype, 2, 3, 4), shapes=["b, t, _"])


@pytest.mark.parametrize("start", [-9, 1, 99])
def test_slices_are_moved_until_they_fit(both, start):
    def function(x, i):
        options = {"allow_negative_indices": False}
        part = lax.dynamic_slice(x, (i, i, i), (x.shape[0], 2, 1), **options)
        return part, *(
            lax.dynamic_update_slice(x, u, (i, i, i), **options) for u in (-part, -part[:1], -x, x[:, :0])
        )

    both(function, floats(3, 4, 5), np.int32(start), shapes=["b, _, _", ""])


@pytest.mark.parametrize("mode", ["clip", "fill", "promise_in_bounds"])
def test_gather(both, mode):
    numbers = lax.GatherDimensionNumbers

    def function(x, i):
        gather = partial(lax.gather, mode=mode)
        return [
            gather(x, i, numbers((1,), (0, 2), (2, 0)), (1, 4, 1)),
            gather(x, i, numbers((0, 2), (1,), (1, 2)), (x.shape[0], 1, 2)),
            gather(x, i, numbers((1, 2, 3), (), (1, 2)), (1, 2, 5)),
            gather(x, i[:, :1], numbers((1,), (2,), (2,), (0,), (0,)), (1, 3, 1)),
            gather(x, i[:, :0], numbers((1, 2), (0,), ()), (1, 2, 2)),
            x.at[:, i].get(mode=mode),
            jnp.take_along_axis(x, i[:, None], 2, mode=mode),
        ]

    both(function, floats(3, 4, 5), np.int32([[0, 1], [-7, 9], [3, 2]]), shapes=["b, _, _", "b, _"])


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_scatter_skips_what_does_not_fit(both, dtype):
    numbers = lax.ScatterDimensionNumbers

    def function(x, i, u):
        rows = [getattr(x.at[i[:, 0]], name)(u) for name in ("add", "subtract", "multiply", "min", "max")]
        return [
            *rows,
            x.at[i[:, 0], i[:, 1]].set(u[0, 0]),
            x.at[i[:, 0]].apply(lambda v: v * v + 1),
            (x > 0).at[i[:, 0]].max(u > 0),
            lax.scatter_add(x, i, u[:, None, :2], numbers((1, 2), (), (0, 1))),
            lax.scatter_add(x, i, u, numbers((1,), (0,), (0, 1))),
            jax.vmap(lambda row, j: row.at[j].add(1))(u, i),
        ]

    indices = np.int32([[0, 1], [2, 2], [0, 0], [3, 0], [-4, 1], [2, 0]])
    both(
        function,
        sample(dtype, 3, 3, extremes=True),
        indices,
        sample(dtype, 6, 3),
        shapes=["n, _", "b, _", "b, _"],
    )


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint32", "bool"])
def test_reduce(both, dtype):
    def function(x):
        found = [f(x, axis) for f in (jnp.sum, jnp.prod, jnp.max, jnp.min) for axis in (1, (0, 2))]
        found += [f(x, axis) for f in (jnp.argmax, jnp.argmin) for axis in (0, 2)]
        return *found, jnp.any(x, 1), jnp.all(x), jnp.max(x, 2, initial=x.dtype.type(1)), jnp.sum(x[:, :0], 1)

    both(function, sample(dtype, 3, 4, 5, extremes=True), shapes=["b, _, t"])


def test_reduce_with_any_body(both):
    def larger_size(a, b):
        keep = abs(a[0]) > abs(b[0])
        return jnp.where(keep, a[0], b[0]), a[1] + b[1]

    def function(x, n):
        pair = lax.reduce((x, n), (np.float32(0), np.int32(0)), larger_size, (0, 2))
        return (
            *pair,
            lax.reduce(n, np.int32(0), lax.bitwise_xor, (1,)),
            lax.reduce(n[:0], np.int32(-1), lax.bitwise_and, (0,)),
        )

    both(function, floats(3, 2, 5), sample("int32", 3, 2, 5), shapes=["b, _, t"] * 2)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_windows(both, dtype):
    low = np.array(-np.inf if dtype == "float32" else -(2**31), dtype)

    def function(x):
        pool = partial(lax.reduce_window, x)
        running = [f(x, 1, back) for f in (lax.cumsum, lax.cummax, lax.cumprod) for back in (False, True)]
        return [
            *running,
            *(pool(low, lax.max, (1, 3, 2, 1), (1, 2, 2, 1), padding) for padding in ("SAME", "VALID")),
            *(
                pool(low * 0 if dtype == "int32" else 0.0, lax.add, (1, 2, 3, 1), (1, 1, 2, 1), p)
                for p in ("SAME", "VALID")
            ),
            pool(
                low,
                lax.max,
                (1, 2, 10, 2),
                (1, 3, 1, 1),
                [(0, 0), (1, 2), (3, 0), (0, 0)],
                (1, 2, 2, 1),
                (1, 2, 1, 1),
            ),
        ]

    both(function, sample(dtype, 2, 7, 12, 3, extremes=dtype == "float32"), shapes=["b, h + 3, _, _"])


def test_gradients_of_pooling():
    def pooled(x):
        return lax.reduce_window(x, -np.inf, lax.max, (1, 3, 2), (1, 2, 1), "SAME")

    def function(x):
        return jax.grad(lambda x: (pooled(x) ** 2).sum())(x), jax.jvp(pooled, [x], [x * 2])

    check(function, np.round(floats(2, 6, 5)), shapes=["b, _, _"])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "uint64"])
def test_sort(both, dtype):
    def function(x, n):
        pair = lax.sort((n // 4, x, n), 0, num_keys=2)
        return (
            *pair,
            jnp.argsort(x),
            jnp.argsort(x, descending=True),
            *lax.top_k(x, 6),
            lax.top_k(n, x.shape[1] - 1),
        )

    x = sample(dtype, 5, 7, extremes=True)
    x[0, :4] = np.array([-0.0, 0.0, -0.0, 0.0]).astype(dtype)
    both(function, x, sample("int32", 5, 7), shapes=["b, t + 6"] * 2)


@pytest.mark.parametrize("odd", [[1, 1, -np.inf], [-0.0, 0.0, -0.0], [1, np.nan, np.nan]])
def test_long_rows_are_ranked_alike(odd):
    x = -np.abs(floats(2, 1500)) - 1
    x[1, [3, 700, 1400]] = odd
    check(lambda x: [lax.top_k(x, 3), x.argmax(1), x.argmin(1)], x, shapes=["b, _"])


@pytest.mark.parametrize("first", [1, 4])
def test_a_loop_that_fills_rows_does_not_carry_them(first):
    def function(x, first):
        return lax.fori_loop(
            first, 4, lambda i, rows: lax.dynamic_update_index_in_dim(rows, x[i] * 2, i // 2, 0), x
        )

    graph = check(function, floats(4, 3), np.int32(first), shapes=["_, b", ""]).onnx().graph
    (loop,) = [node for node in graph.node if node.op_type == "Loop"]
    assert "Concat" not in [node.op_type for node in loop.attribute[0].g.node]


def test_searches():
    def function(x):
        return lax.approx_max_k(x, 2), lax.approx_min_k(x, 3, 0), jnp.searchsorted(jnp.sort(x[0]), x[1])

    check(function, floats(4, 9))


@pytest.mark.parametrize(
    "dtypes", ["float32 float32", "int8 int32", "bfloat16 float32", "float32 float16", "bool bool"]
)
def test_dot(both, dtypes):
    own, result = dtypes.split()

    def function(x, y):
        dot = partial(lax.dot_general, preferred_element_type=result)
        pairs = [(((2,), (1,)), ((0,), (0,))), (((0, 2), (0, 1)), ((), ())), (((), ()), ((2, 0), (1, 0)))]
        return *(dot(x, y, axes) for axes in pairs), dot(x[:, :, :0], y[:, :0], pairs[0])

    both(
        function,
        sample(own, 2, 3, 4),
        sample(own, 2, 4, 5),
        shapes=["b, t, _", "b, _, _"],
        export=own != "bfloat16",
    )


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_convolution(both, dtype):
    def function(x, w):
        conv = partial(lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))
        return [
            conv(x, w, (2, 1), "SAME"),
            conv(x, w, (1, 2), [(-1, 2), (3, -1)], rhs_dilation=(1, 2)),
            conv(x, w, (1, 1), [(2, 4), (0, 1)], (2, 3), (2, 1)),
            conv(x, w, (2, 1), [(1, 1), (0, 1)], (2, 1)),
            conv(x, w[:, :, :2], (1, 1), "VALID", feature_group_count=2),
            conv(x, w, (1, 1), "VALID", batch_group_count=2),
            lax.conv_general_dilated(x[0], w[0], (1,), "SAME", dimension_numbers=("WNC", "WIO", "CWN")),
            lax.conv_general_dilated(x[:, 0, 0], w[0, 0].T, (), []),
        ]

    both(
        function,
        sample(dtype, 2, 7, 6, 4),
        sample(dtype, 3, 2, 4, 6),
        shapes=["2 * b, h + 3, _, _", None],
        tolerance=1e-4,
    )


@pytest.mark.parametrize("index", [-1, 1, 5])
def test_control_flow(both, index):
    def function(x, i):
        def step(carry, row):
            carry = lax.cond(row.sum() > 0, lambda: carry + row, lambda: jnp.tanh(carry))
            return carry, carry * x[0]

        grown = lax.while_loop(lambda v: v[0] < i, lambda v: (v[0] + 1, v[1] @ x.T @ x), (0, x / 9))
        return (
            lax.scan(step, x[0], x, reverse=True),
            grown,
            lax.switch(i, [jnp.sin, jnp.cos, lax.optimization_barrier], x),
        )

    both(function, floats(4, 3) / 4, np.int32(index), shapes=["b, _", ""])


def test_fft():
    def function(x):
        spectrum = jnp.fft.rfft2(x)
        return abs(spectrum), jnp.fft.irfft(spectrum, 6), jnp.fft.ifft2(jnp.fft.fft(x)).real

    check(function, floats(2, 4, 6), shapes=["b, _, _"])


def test_solvers():
    def function(x, y):
        positive = x @ x.mT + jnp.eye(4)
        triangles = [
            lax.linalg.triangular_solve(
                positive,
                y if left else y.mT,
                left_side=left,
                lower=lower,
                transpose_a=turn,
                unit_diagonal=unit,
            )
            for left, lower, turn, unit in [
                (True, True, False, False),
                (False, True, True, True),
                (False, False, False, False),
            ]
        ]
        factors = jnp.linalg.cholesky(positive), jnp.linalg.cholesky(-positive), lax.linalg.lu(y)
        return *triangles, *factors, jnp.linalg.solve(x, y), jnp.linalg.slogdet(x)

    check(function, floats(2, 4, 4), floats(2, 4, 3), shapes=["b, _, _"] * 2, tolerance=1e-3)


def test_decompositions():
    def function(x):
        values, vectors = jnp.linalg.eigh(x.mT @ x)
        return values, abs(vectors), jnp.linalg.qr(x), jnp.linalg.pinv(x), jnp.linalg.svdvals(x)

    check(function, floats(2, 4, 3), shapes=["b, _, _"], tolerance=1e-3, export=False)


def test_a_combining_function_whose_ops_have_forms_for_large_tensors():
    def build(x):
        def combine(a, b):
            return lax.max(lax.max(a, b), lax.min(lax.expm1(-abs(a)), lax.atan2(-abs(b), abs(a))) - 99)

        return lax.cumlogsumexp(x, 1), lax.reduce(x, np.float32(-50), combine, [0])

    check(build, sample("float32", 4, 9))
