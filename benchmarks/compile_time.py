"""How the time to the first result grows with the graph: tfthaw beside TensorFlow's session.

    python benchmarks/compile_time.py [--nodes 5000 50000] [--graphs chain ...] [--engines tfthaw] [--cpu]

Prints a Markdown table. Each time covers loading a frozen graph, compiling it and the first call, in a fresh
process, after the imports. The engines' results are checked against each other.
"""

import argparse
import importlib
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tfthaw.formats.tensors import from_array
from tfthaw.proto import GraphDef

WIDTH = 8
INPUT = np.linspace(-1, 1, 2 * WIDTH, dtype=np.float32).reshape(2, WIDTH)
FLOAT, INT64 = 1, 9
PATIENCE_SECONDS = 120


class Graph:
    def __init__(self):
        self.proto = GraphDef()
        self.proto.versions.producer = 1000
        self.random = np.random.default_rng(0)
        self.input = self.add("Placeholder", dtype=FLOAT)
        for size in (-1, WIDTH):
            self.proto.node[-1].attr["shape"].shape.dim.add(size=size)

    def add(self, op, *inputs, **attrs):
        """Attributes are types, `T` being float unless given, or the counts `N` and `num_buckets`."""
        node = self.proto.node.add(name=f"n{len(self.proto.node)}", op=op, input=inputs)
        for key, value in (attrs or {"T": FLOAT}).items():
            setattr(node.attr[key], "i" if key in ("N", "num_buckets") else "type", value)
        return node.name

    def constant(self, array, dtype=FLOAT):
        name = self.add("Const", dtype=dtype)
        self.proto.node[-1].attr["value"].tensor.CopyFrom(from_array(array))
        return name

    def weights(self, *shape):
        return self.constant(self.random.normal(0, 0.2, shape).astype(np.float32))

    def repeat(self, step, nodes):
        x = self.input
        while len(self.proto.node) < nodes:
            x = step(x)
        return x


def chain(graph, nodes):
    return graph.repeat(lambda x: graph.add("AddV2", graph.add("Cos", x), graph.input), nodes)


def fan_in(graph, nodes):
    parts = [graph.add("Sin", graph.add("Mul", graph.input, graph.weights(WIDTH))) for _ in range(nodes // 3)]
    return graph.add("AddN", *parts, T=FLOAT, N=len(parts))


def layers(graph, nodes):
    def dense(x):
        product = graph.add("MatMul", x, graph.weights(WIDTH, WIDTH))
        return graph.add("Relu", graph.add("BiasAdd", product, graph.weights(WIDTH)))

    return graph.repeat(dense, nodes)


def conds(graph, nodes):
    axes = graph.constant(np.array([0, 1]), INT64)

    def cond(x):
        total = graph.add("Sum", x, axes, T=FLOAT, Tidx=INT64)
        switch = graph.add("Switch", x, graph.add("Greater", total, graph.weights()))
        return graph.add("Merge", graph.add("Cos", switch), graph.add("Neg", f"{switch}:1"), T=FLOAT, N=2)

    return graph.repeat(cond, nodes)


def host_steps(graph, nodes):
    """Strings are made and hashed on the host, between short ONNX segments."""

    def hashed(x):
        text = graph.add("AsString", graph.add("AddV2", x, graph.input))
        bucket = graph.add("StringToHashBucketFast", text, num_buckets=100)
        return graph.add("Abs", graph.add("Cast", bucket, SrcT=INT64, DstT=FLOAT))

    return graph.repeat(hashed, nodes)


GRAPHS = {build.__name__: build for build in (chain, fan_in, layers, conds, host_steps)}


def tfthaw(path, output):
    import tfthaw

    return tfthaw.load(path).compile(inputs=["n0:0"], outputs=[output])(INPUT)[output]


def tensorflow(path, output):
    import tensorflow as tf

    with tf.Graph().as_default():
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
        return tf.compat.v1.Session().run(output, {"n0:0": INPUT})


ENGINES = {"tfthaw": (tfthaw, "tfthaw.compile.compiler"), "TensorFlow": (tensorflow, "tensorflow")}


def timed(engine, path, output, clock):
    predict, module = ENGINES[engine]
    importlib.import_module(module)
    start = clock()
    result = predict(path, output)
    return clock() - start, result


def measure(name, nodes, engines, clock):
    """Seconds by engine; None for one that takes too long."""
    graph = Graph()
    output = f"{GRAPHS[name](graph, nodes)}:0"
    seconds, results = dict.fromkeys(engines), []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "graph.pb"
        path.write_bytes(graph.proto.SerializeToString())
        for engine in engines:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pending = pool.apply_async(timed, (engine, path, output, clock))
                pending.wait(PATIENCE_SECONDS)
                if pending.ready():
                    seconds[engine], result = pending.get()
                    results.append(result)
    if not all(np.allclose(result, results[0], rtol=1e-3, atol=1e-3) for result in results):
        sys.exit(f"the engines give different results for {name} at {nodes:,} nodes")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nodes", nargs=2, type=int, default=[5_000, 50_000])
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    arguments = parser.parse_args()
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    clock = time.process_time if arguments.cpu else time.perf_counter
    few, many = arguments.nodes
    titles = [f"{engine}, {few:,} nodes (s) | {many:,} nodes (s) | Growth" for engine in arguments.engines]
    print(f"| Graph | {' | '.join(titles)} |\n|---|{'---:|' * 3 * len(titles)}")
    for name in arguments.graphs:
        small, large = (measure(name, nodes, arguments.engines, clock) for nodes in (few, many))
        cells = []
        for pair in zip(small.values(), large.values(), strict=True):
            cells += [f"over {PATIENCE_SECONDS}" if seconds is None else f"{seconds:.2f}" for seconds in pair]
            cells.append("" if None in pair else f"{pair[1] / pair[0]:.1f}x")
        print(f"| {name.replace('_', ' ')} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
