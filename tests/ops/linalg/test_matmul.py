import random

import pytest
import tensorflow as tf
from support.oracle import COMPLEX, FLOATS, SHAPES, check, check_rejects, sample

raw = tf.raw_ops
FLAGS = [(a, b) for a in (False, True) for b in (False, True)]


@pytest.mark.parametrize("dtype", [*FLOATS, "int32", "int64", *COMPLEX])
def test_products(dtype):
    def build(a, b, batch):
        plain = [raw.MatMul(a=a, b=b, transpose_a=p, transpose_b=q) for p, q in FLAGS]
        old = [raw.BatchMatMul(x=batch, y=batch, adj_x=p, adj_y=q) for p, q in FLAGS]
        return plain, old, [raw.BatchMatMulV2(x=batch, y=b, adj_x=p, adj_y=q) for p, q in FLAGS]

    check(build, sample(dtype, 3, 3), sample(dtype, 3, 3, seed=1), sample(dtype, 2, 1, 3, 3))


def test_products_of_mixed_dtypes():
    x = sample("int8", 2, 3, 3, extremes=True)
    check(lambda x: raw.BatchMatMulV3(x=x, y=x, Tout=tf.int32), x, export=True)
    check(
        lambda a, b: raw.SparseMatMul(a=a, b=b, transpose_b=True),
        sample("bfloat16", 2, 3),
        sample("float32", 4, 3),
    )


@pytest.mark.parametrize("sizes", [(0, 3, 2), (2, 0, 3), (2, 3, 0)])
@pytest.mark.parametrize("batch", [(), (2,), (0,)])
def test_empty_products(sizes, batch):
    a, b = sample("float32", *batch, *sizes[:2]), sample("float32", *batch, *sizes[1:])
    check(tf.matmul, a, b)
    check(lambda a: tf.matmul(a, sample("float32", *sizes[1:])), a)


def test_products_that_do_not_fit():
    check_rejects(tf.matmul, sample("float32", 2, 3), sample("float32", 2, 3))
    check_rejects(
        lambda x, y: raw.BatchMatMul(x=x, y=y), sample("float32", 1, 3, 3), sample("float32", 2, 3, 3)
    )


def einsum(equation):
    return lambda *inputs: raw.Einsum(inputs=inputs, equation=equation)


def operands(equation, sizes, dtype="float32"):
    subscripts = equation.split("->")[0].replace("...", "yz").split(",")
    return [sample(dtype, *(sizes[c] for c in labels), seed=i) for i, labels in enumerate(subscripts)]


SIZES = dict(zip("abcdeyz", (2, 3, 4, 5, 2, 1, 3), strict=True))


@pytest.mark.parametrize(
    "equation",
    [
        *("abc,cde->abde", "aecd,abcd->acbe", "acbe,aecd->abcd", "abcd,cde->abe", "...c,cd->...d"),
        *("a,a->", "a,b->ba", ",->", "aa->a", "aa->", "a->aa", "ab->baab", "aba,bc->ca", "...ab->b...a"),
        *("...ab,...bc->...ac", "ab,ab->ab", "abc,d->a"),
    ],
)
def test_einsum(equation):
    check(einsum(equation), *operands(equation, SIZES), shapes=SHAPES, export=True)


@pytest.mark.parametrize("seed", range(30))
def test_random_einsum(seed):
    rng = random.Random(seed)
    inputs = ["".join(rng.choices("abcde", k=rng.randint(0, 4))) for _ in range(2)]
    present = sorted(set("".join(inputs)))
    equation = ",".join(inputs) + "->" + "".join(rng.sample(present, rng.randint(0, len(present))))
    sizes = {label: rng.choice([0, 1, 2, 2, 3, 3, 4]) for label in present}
    first, second = operands(equation, sizes, rng.choice(["float32", "float64", "int32"]))
    check(lambda a, b: [einsum(equation)(a, b), einsum(equation)(tf.constant(first), b)], first, second)


def test_einsum_broadcasts_only_the_ellipsis():
    check(einsum("...ab,...bc->...ac"), sample("float32", 4, 1, 2, 3), sample("float32", 5, 3, 2))
    check_rejects(einsum("ab,ab->a"), sample("float32", 1, 3), sample("float32", 2, 3))
