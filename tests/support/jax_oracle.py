"""Exports a function with JAX, runs the program both ways, and compares.

check(lax.div, np.int32([7, -7]), np.int32([0, 2]))
check(lambda x: x.sum(0), sample("float32", 3, 4), shapes=["b, _"])
"""

import tempfile
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
from jax import export
from jax._src.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from support.oracle import assert_same

import tfthaw
from tfthaw import dtypes
from tfthaw.proto import GraphDef

jax.config.update("jax_disable_most_optimizations", True)  # compiling would be most of the tests' time


def assembled(text, version="1.15.0"):
    """The bytecode of a program in StableHLO's text form, for an older reader if `version` says so."""
    with mlir.make_ir_context():
        return stablehlo.serialize_portable_artifact(ir.Module.parse(text), version)


class Module:
    """A graph of one XlaCallModule node. `inputs` are pairs of a dtype and a shape."""

    def __init__(self, bytecode, inputs, output_dtypes, platforms=("CPU",), version=9):
        def number(dtype):
            return dtypes.from_numpy(np.dtype(dtype)).number

        def placeholder(name, dtype, shape):
            sizes = [{"size": size if isinstance(size, int) else -1} for size in shape]
            attr = {"dtype": {"type": number(dtype)}, "shape": {"shape": {"dim": sizes}}}
            return {"name": name, "op": "Placeholder", "attr": attr}

        names = [f"input{position}" for position in range(len(inputs))]
        attr = {
            "module": {"s": bytecode},
            "version": {"i": version},
            "platforms": {"list": {"s": [platform.upper().encode() for platform in platforms]}},
            "Tin": {"list": {"type": [number(dtype) for dtype, _ in inputs]}},
            "Tout": {"list": {"type": list(map(number, output_dtypes))}},
            "Sout": {"list": {"shape": [{"unknown_rank": True}] * len(output_dtypes)}},
        }
        nodes = [placeholder(name, *kind) for name, kind in zip(names, inputs, strict=True)]
        self.graph = GraphDef(
            node=[*nodes, {"name": "jax", "op": "XlaCallModule", "input": names, "attr": attr}]
        )
        self.ends = {
            "inputs": [f"{name}:0" for name in names],
            "outputs": [f"jax:{position}" for position in range(len(output_dtypes))],
        }

    @classmethod
    def of(cls, function, inputs, shapes=None, **options):
        """`shapes` has JAX's specification of each input's shape, such as "b, _"."""
        specs = export.symbolic_args_specs(tuple(inputs), tuple(shapes)) if shapes else inputs
        found = export.export(jax.jit(function, keep_unused=True), **options)(*specs)
        kinds = [(aval.dtype, aval.shape) for aval in found.in_avals]
        outputs = [aval.dtype for aval in found.out_avals]
        return cls(
            found.mlir_module_serialized, kinds, outputs, found.platforms, found.calling_convention_version
        )

    def _write(self, folder):
        path = Path(folder) / "graph.pb"
        path.write_bytes(self.graph.SerializeToString())
        return path

    def compile(self):
        with tempfile.TemporaryDirectory() as folder:
            return tfthaw.load(self._write(folder)).compile(**self.ends)

    def onnx(self):
        with tempfile.TemporaryDirectory() as folder:
            tfthaw.convert(self._write(folder), Path(folder) / "model.onnx", **self.ends)
            return onnx.load(Path(folder) / "model.onnx")

    def _feeds(self, inputs):
        return dict(zip(self.ends["inputs"], inputs, strict=True))

    def run(self, *inputs):
        return list(self.compile()(self._feeds(inputs)).values())

    def exported(self, *inputs):
        model = self.onnx()
        onnx.checker.check_model(model, full_check=True)
        session = onnxruntime.InferenceSession(model.SerializeToString())
        feeds = self._feeds(inputs)
        return session.run(None, {value.name: feeds[value.name] for value in session.get_inputs()})


def check(function, *inputs, shapes=None, export=True, tolerance=None, **options):
    """tfthaw gives what JAX gives; with `export`, so does the ONNX file."""
    inputs = [np.asarray(value) for value in inputs]
    with jax.enable_x64(any(x.dtype.itemsize == 8 * (1 + (x.dtype.kind == "c")) for x in inputs)):
        wanted = jax.tree.leaves(jax.jit(function)(*inputs))
        module = Module.of(function, inputs, shapes, **options)
    for way in (module.run, module.exported)[: 1 + export]:
        for position, (got, want) in enumerate(zip(way(*inputs), wanted, strict=True)):
            assert_same(got, np.asarray(want), tolerance, f"output {position}, {way.__name__}")
    return module
