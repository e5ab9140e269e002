"""Write the seeds of the fuzz target for StableHLO, with JAX: python tools/generate_program_seeds.py"""

from pathlib import Path

import jax
import jax.numpy as jnp
from jax import export, lax
from jax._src.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

FOLDER = Path(__file__).parents[1] / "fuzz/program_seeds"


def layers(x):
    image = lax.conv(x[:, None], jnp.ones((2, 1, 2, 2)), (1, 1), "SAME")
    pooled = lax.reduce_window(image, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
    return jax.nn.softmax(pooled @ x[0, :2]).argmax(-1)


def indexing(x):
    order = jnp.argsort(x[0, 0])
    return jnp.pad(x[:, order].at[order].add(1), 1).cumsum(0), lax.top_k(x, 2)


def loops(x):
    return lax.scan(lambda total, row: (lax.cond(row[0, 0] > 0, jnp.sin, jnp.abs, total), row), x[0], x)


# Version 0.9.0 has the oldest bytecode, with named attributes.
SEEDS = [
    (layers, "b, 4, 4", "0.9.0"),
    (layers, "2, 4, 4", "1.15.0"),
    (indexing, "b, 4, 4", "1.15.0"),
    (loops, "b, 4, 4", "1.15.0"),
]

if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for function, shape, version in SEEDS:
        exported = export.export(jax.jit(function))(
            jax.ShapeDtypeStruct(export.symbolic_shape(shape), "float32")
        )
        with mlir.make_ir_context():
            text = ir.Module.parse(exported.mlir_module()).operation.get_asm(enable_debug_info=False)
        bytecode = stablehlo.serialize_portable_artifact_str(text, version)
        (FOLDER / f"{function.__name__}-{version}.mlirbc").write_bytes(bytecode)
