import numpy as np
import pytest
import tensorflow as tf
from support.oracle import check, sample

STEPS = [
    ("GradientDescent", [], {"alpha": 0.1}),
    ("Momentum", ["accum"], {"lr": 0.1, "momentum": 0.9}),
    ("Momentum", ["accum"], {"lr": 0.1, "momentum": 0.9, "use_nesterov": True}),
    ("KerasMomentum", ["accum"], {"lr": 0.1, "momentum": 0.9}),
    ("KerasMomentum", ["accum"], {"lr": 0.1, "momentum": 0.9, "use_nesterov": True}),
    ("Adagrad", ["accum"], {"lr": 0.1}),
    ("AdagradV2", ["accum"], {"lr": 0.1, "epsilon": 0.01, "update_slots": False}),
    ("RMSProp", ["ms", "mom"], {"lr": 0.1, "rho": 0.8, "momentum": 0.9, "epsilon": 0.01}),
    *(
        (
            "Adam",
            ["m", "v"],
            {
                "beta1_power": 0.5,
                "beta2_power": 0.7,
                "lr": 0.1,
                "beta1": 0.9,
                "beta2": 0.99,
                "epsilon": 0.01,
                "use_nesterov": nesterov,
            },
        )
        for nesterov in (False, True)
    ),
]


def assigned(value, is_resource, name):
    if is_resource:
        handle = tf.raw_ops.VarHandleOp(dtype=value.dtype, shape=value.shape, shared_name=name)
        return handle, tf.raw_ops.AssignVariableOp(resource=handle, value=value)
    handle = tf.raw_ops.VariableV2(dtype=value.dtype, shape=value.shape)
    return handle, tf.raw_ops.Assign(ref=handle, value=value)


@pytest.mark.parametrize(
    ("op", "slots", "attrs"),
    [
        (kind + name, *rest)
        for name, *rest in STEPS
        for kind in ("ResourceApply", "Apply")
        if hasattr(tf.raw_ops, kind + name)
    ],
)
def test_a_step(op, slots, attrs):
    is_resource, names = op.startswith("Resource"), ["var", *slots]

    def build(gradient):
        starts = [abs(sample("float32", 2, 3, seed=seed + 1)) for seed in range(len(names))]
        handles, assignments = zip(
            *(assigned(s, is_resource, n) for s, n in zip(starts, names, strict=True)), strict=True
        )
        inputs = {**dict(zip(names, handles, strict=True)), "delta" if "Descent" in op else "grad": gradient}
        with tf.control_dependencies(assignments):
            step = getattr(tf.raw_ops, op)(**inputs, **attrs)
        with tf.control_dependencies([step]):
            return [
                tf.raw_ops.ReadVariableOp(resource=h, dtype=np.float32) if is_resource else tf.identity(h)
                for h in handles
            ]

    check(build, sample("float32", 2, 3))
