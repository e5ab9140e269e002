"""A seeded sample of the cases that JAX keeps for each of its primitives."""

import random
from collections import defaultdict

import jax
import numpy as np
import pytest
from support.jax_oracle import check

import tfthaw

REFUSED = {"eig", "tridiagonal_solve", "rng_bit_generator"}  # the last, with THREE_FRY
# Their signs, or their order of ties, are free. test_hlo_tensors.py compares what does not depend on those.
UNSPECIFIED = {"eigh", "svd", "approx_top_k"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_each_primitive():
    from jax._src.internal_test_util.test_harnesses import all_harnesses

    groups, dice, refused = defaultdict(list), random.Random(0), set()
    for case in all_harnesses:
        if case.filter("cpu", include_jax_unimpl=False) and case.params.get("is_stable", True):
            groups[case.group_name].append(case)
    assert len(groups) > 100
    for name, cases in groups.items():
        for case in dice.sample(cases, min(len(cases), 4)):
            inputs = case.dyn_args_maker(np.random.RandomState(0))
            outputs = jax.eval_shape(case.dyn_fun, *inputs)
            dtypes = {str(jax.numpy.result_type(x)) for x in jax.tree.leaves([inputs, outputs])}
            if name in UNSPECIFIED or any(dtype.startswith("key") for dtype in dtypes):
                continue
            try:
                check(
                    case.dyn_fun,
                    *inputs,
                    export=False,
                    tolerance=0.05 if dtypes & {"float16", "bfloat16"} else 2e-4,
                )
            except tfthaw.UnsupportedError:
                refused.add(name)
            except Exception as error:
                error.add_note(case.fullname)
                raise
    assert refused <= REFUSED
