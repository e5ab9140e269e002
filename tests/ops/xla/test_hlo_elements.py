"""Each elementwise op of StableHLO, against JAX."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support.jax_oracle import check
from support.oracle import SIGNED, UNSIGNED, sample

EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 0.3, 3, -8, 20]
COMPARISONS = (lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge)


def all_pairs(values, dtype):
    return np.array(list(itertools.product(values, repeat=2)), jnp.dtype(dtype)).T


def integer_edges(dtype):
    limits = np.iinfo(dtype)
    values = {limits.min, limits.max, limits.max - 1, limits.bits, limits.bits - 1, 0, 1, 2, 7, -1, -2, -7}
    return sorted(value for value in values if value >= limits.min)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_floats(dtype):
    unary = "abs neg sign floor ceil exp expm1 log log1p sqrt rsqrt cbrt sin cos tan tanh logistic is_finite"
    binary = "add sub mul div rem max min pow atan2"

    def function(x, y):
        results = [getattr(lax, name)(x) for name in unary.split()]
        results += [getattr(lax, name)(x, y) for name in binary.split()]
        results += [lax.round(x, method) for method in lax.RoundingMethod]
        results += [compare(x, y) for compare in COMPARISONS]
        return *results, lax.clamp(x, y, x + 1), 1 / lax.sign(x), 1 / lax.round(x), lax.select(x < y, x, y)

    check(function, *all_pairs(EDGES, dtype), export=dtype != "bfloat16")


def test_special_functions():
    names = "erf erfc erf_inv asin acos atan sinh cosh asinh acosh atanh lgamma digamma"
    check(lambda x: [getattr(lax, name)(x) for name in names.split()], np.float32(EDGES), tolerance=1e-4)


@pytest.mark.parametrize(
    "dtype",
    [
        "int8",
        "int32",
        "uint32",
        "uint64",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("int16", "int64", "uint8", "uint16")),
    ],
)
def test_integers(dtype):
    unary = "neg sign bitwise_not population_count clz" + " abs" * (dtype in SIGNED)
    binary = "add sub mul div rem max min bitwise_and bitwise_or bitwise_xor"
    shifts = "shift_left shift_right_logical shift_right_arithmetic"

    def function(x, y):
        results = [getattr(lax, name)(x) for name in unary.split()]
        results += [getattr(lax, name)(x, y) for name in f"{binary} {shifts}".split()]
        results += [
            getattr(lax, name)(x, x.dtype.type(n)) for name in [*shifts.split(), "div"] for n in (0, 3, 64)
        ]
        return *results, *(compare(x, y) for compare in COMPARISONS), lax.clamp(y, x, y + 1), x**3

    check(function, *all_pairs(integer_edges(dtype), dtype))


def test_truths():
    functions = (lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lax.max, lax.min, *COMPARISONS)
    check(lambda x, y: [~x, jnp.where(x, y, ~y), *(f(x, y) for f in functions)], *all_pairs([0, 1], bool))


def test_complex_numbers():
    def function(x, y):
        z, w = lax.complex(x, y), lax.complex(y, -x)
        results = [z + w, z * w, z / w, jnp.exp(z), jnp.conj(z), -z]
        return abs(z), z == w, *(part for result in results for part in (result.real, result.imag))

    check(function, sample("float32", 5), sample("float32", 5, seed=1))
    z = sample("complex64", 6)
    check(
        lambda z, w: [lax.max(z, w), lax.sign(z), jnp.sqrt(z), jnp.log1p(z), z**w], z, z[::-1], export=False
    )


def test_total_order():
    check(
        lambda x, y: [lax.lt_to_p.bind(x, y), lax.le_to_p.bind(x, y), lax.eq_to_p.bind(x, y)],
        *all_pairs(EDGES, "float32"),
    )


@pytest.mark.parametrize(
    "source", ["bool", "int8", "int64", "uint32", "uint64", "float16", "float32", "float64"]
)
def test_conversions(source):
    if source.startswith("float"):
        large = [
            127.9,
            128,
            -128.9,
            -129,
            255.5,
            256,
            65504,
            2**31 - 128,
            2**31,
            -(2**31),
            2**32,
            2**63,
            -1e19,
            1e30,
        ]
        with np.errstate(over="ignore"):
            x = np.array([*EDGES, *large, 2**31 - 1, 2**32 - 1]).astype(source)
    else:
        x = np.array([0, 1] if source == "bool" else integer_edges(source), source)
    targets = ["bool", *SIGNED, *UNSIGNED, "float16", "float32", "float64"]
    check(lambda x, _: [x.astype(target) for target in targets], x, np.float64(0))


def test_narrow_dtypes():
    targets = [jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.int4, jnp.uint4, jnp.bfloat16]
    table = np.int8([-8, -1, 7]).astype(jnp.int4)
    check(
        lambda x: [table.astype(jnp.int32) * x[0], *(x.astype(t).astype(x.dtype) for t in targets)],
        np.float32(EDGES),
        export=False,
    )


def test_bits_and_precision():
    def function(x):
        bits = lax.bitcast_convert_type(x, np.uint32)
        halves = lax.bitcast_convert_type(x, np.uint16)
        reduced = [lax.reduce_precision(x, *widths) for widths in [(5, 10), (8, 7), (3, 1), (8, 0), (4, 23)]]
        return bits, halves, lax.bitcast_convert_type(halves, np.int32), jnp.signbit(x), *reduced

    check(function, np.float32([*EDGES, 1e-6, 65519, 65520, 1.00390625, 3e38]), tolerance=0)


def test_constants():
    flags = [np.array(bits, bool) for bits in ([1, 0, 0], [1, 1, 1], [0, 0], [1], [1] * 20, [0, 1] * 10)]
    check(lambda x: [jnp.asarray(flag) ^ x for flag in flags], np.bool_(False))


@pytest.mark.parametrize("kind", ["threefry2x32", "rbg"])
def test_random_numbers(kind):
    def function(seed, x):
        first, second = jax.random.split(jax.random.key(seed, impl=kind))
        bits = [jax.random.bits(first, (3, 5), dtype) for dtype in ("uint8", "uint32")]
        return *bits, jax.random.uniform(second, x.shape), jax.random.categorical(second, x)

    check(function, np.int32(7), sample("float32", 3, 4), shapes=["", "b, _"], export=kind != "rbg")
