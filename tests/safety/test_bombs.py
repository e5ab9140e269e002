"""Small files that ask for a great deal are refused quickly, and in little memory."""

import sys

import numpy as np
import pytest
from support import hostile_models as hostile
from support.bounded import bounded_commands
from support.hostile_models import ONE, claimed, filled, summed

from fuzz.graph_seeds import FLOAT, INT, TEXT, const, ints, meta_graph, node
from fuzz.graphs import write_model
from tfthaw.proto import SavedModel

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it measures forked processes")

MAX_SECONDS = 1.5  # start-up takes the rest of two seconds
MAX_MEGABYTES = 300
VECTOR = const("v", np.float32([1, 2]))
TOO_LARGE, TOO_MANY = "tensor of", "functions inlined"

# Each with a part of its refusal.
BOMBS = {
    "const": (summed(claimed("big", [2**20, 2**20], np.float32(1))), "claims the shape"),
    "const of 1 GB": (summed(claimed("big", [2**14, 2**14], np.float32(1))), TOO_LARGE),
    "many padded consts": (hostile.many(lambda n: [claimed(n, [2**24], np.float32([1, 2]))], 100), "claims"),
    "repeated text": (hostile.repeated_text(), "claims the shape"),
    "keys to restore": (hostile.restoring(claimed("keys", [2**27], b"w")), "claims the shape"),
    "fill": (summed(ONE, *filled(2**15, 2**15)), TOO_LARGE),
    "fill past int64": (summed(ONE, *filled(*[2**30] * 4)), TOO_LARGE),
    "many fills": (hostile.many(lambda name: filled(2**26, name=name), 50), TOO_LARGE),
    "tile": (summed(VECTOR, ints("n", [2**29]), node("big", "Tile", "v", "n", T=FLOAT)), TOO_LARGE),
    "range": (
        summed(ONE, const("n", np.float32(1e9)), node("big", "Range", "one", "n", "one", Tidx=FLOAT)),
        TOO_LARGE,
    ),
    "pad": (summed(VECTOR, ints("n", [[0, 2**30]]), node("big", "Pad", "v", "n", T=FLOAT)), TOO_LARGE),
    "one hot": (
        summed(ONE, ints("n", 2**30), node("big", "OneHot", "axis", "n", "one", "one", T=FLOAT, TI=INT)),
        TOO_LARGE,
    ),
    "random": (summed(ints("n", [2**28]), node("big", "RandomUniform", "n", dtype=FLOAT, T=INT)), TOO_LARGE),
    "doubling": (hostile.doubled(34), TOO_LARGE),
    "tile of the input": (
        summed(ints("n", [1, 2**29]), node("big", "Tile", "x", "n", T=FLOAT)),
        TOO_LARGE,
    ),
    "shape from a fill": (
        meta_graph(
            ints("one", 1),
            ints("sizes", [2**30]),
            node("big", "Fill", "sizes", "one", T=INT),
            node("size", "Max", "big", "axes", T=INT, keep_dims=True),
            ints("axes", [0]),
            node("y", "Reshape", "x", "size", T=FLOAT),
        ),
        TOO_LARGE,
    ),
    "fill of text": (
        meta_graph(ints("n", [2**26]), const("text", b"a"), node("y", "Fill", "n", "text", T=TEXT)),
        TOO_LARGE,
    ),
    "num_split": (summed(node("big", "Split", "axis", "x", num_split=10**6, T=FLOAT)), TOO_MANY),
    "num": (summed(node("big", "Unpack", "x", num=2**40, T=FLOAT)), TOO_MANY),
    "N": (summed(node("big", "AddN", "x", N=2**40, T=FLOAT)), "the limit is"),
    "variable": (summed(node("big", "VariableV2", dtype=FLOAT, shape=(2**20, 2**20))), TOO_LARGE),
    "variable that is filled": (
        summed(
            ONE,
            *filled(2**15, 2**15, name="first"),
            node("big", "VariableV2", dtype=FLOAT, shape=(2**15, 2**15)),
            node("init", "Assign", "big", "first", T=FLOAT),
            init_op="init",
        ),
        TOO_LARGE,
    ),
    "recursion": (hostile.nested_calls(3, innermost="f0"), "calls itself"),
    "deep calls": (hostile.nested_calls(2000), "nested more than"),
    "2**40 calls": (hostile.nested_calls(40, width=2), TOO_MANY),
    "2**17 calls": (hostile.nested_calls(17, width=2), TOO_MANY),
    "deep and wide choices": (hostile.nested_cases(48, 200), "nested more than"),
    "many init ops": (hostile.many_init_ops(20), TOO_MANY),
    "growing loops": (hostile.nested_loops(30, growing=True), "compiled more than"),
    "loops in conditions": (hostile.loops_in_conditions(30), "compiled more than"),
    "cycle": (meta_graph(node("a", "Neg", "y", T=FLOAT), node("y", "AddV2", "x", "a", T=FLOAT)), "cycle"),
    "cycle of control edges": (meta_graph(node("y", "Neg", "x", "^y", T=FLOAT)), "cycle"),
}


@pytest.fixture(scope="module")
def command():
    with bounded_commands(max_seconds=10) as run:
        yield run


def assert_cheap(outcome):
    assert "Traceback" not in outcome.output
    assert outcome.status in (0, 1), outcome
    assert (outcome.seconds < MAX_SECONDS, outcome.megabytes < MAX_MEGABYTES) == (True, True), outcome


@pytest.mark.parametrize("name", BOMBS)
def test_a_bomb_is_refused(command, tmp_path, name):
    meta, reason = BOMBS[name]
    model = write_model(tmp_path / "model", meta)
    shown = command("show", model, "--all")
    ran = command("run", model, "--input", "x=[[1, 2]]")
    converted = command("convert", model, tmp_path / "out.onnx")
    for outcome in (shown, ran, converted):
        assert_cheap(outcome)
        assert reason in outcome.output
    assert (ran.status, converted.status, "cannot run" in shown.output) == (1, 1, True)
    for arguments in (["verify"], ["show", "--values"], ["diff", model]):  # these compute nothing
        assert_cheap(command(*arguments, model)._replace(status=0))
    assert_cheap(command("convert", model, tmp_path / "frozen.pb"))


@pytest.mark.parametrize(
    ("meta", "reason"),
    [
        (hostile.compression_bomb(), "expand to more than"),
        (meta_graph(ints("a", 1), ints("n", 2**30), node("y", "RaggedRange", "a", "n", "a")), "would take"),
    ],
    ids=["compression", "ranges"],
)
def test_a_size_that_only_the_op_finds_is_refused(command, tmp_path, meta, reason):
    model = write_model(tmp_path / "model", meta)
    assert_cheap(command("show", model))
    for arguments in (["run", model, "--input", "x=[[1, 2]]"], ["convert", model, tmp_path / "out.onnx"]):
        outcome = command(*arguments)
        assert_cheap(outcome)
        assert reason in outcome.output


@pytest.mark.parametrize(("doubling", "reason"), [(False, "takes more than 3 s"), (True, "MiB of memory")])
def test_show_outlasts_an_init_op_that_never_ends(command, tmp_path, doubling, reason):
    model = write_model(tmp_path / "model", hostile.looping_init_op(doubling=doubling))
    saved = SavedModel.FromString((model / "saved_model.pb").read_bytes())
    for tag in "abc":  # they share the time
        saved.meta_graphs.append(saved.meta_graphs[0])
        saved.meta_graphs[-1].meta_info_def.tags[:] = [tag]
    (model / "saved_model.pb").write_bytes(saved.SerializeToString())
    outcome = command("show", model, "--all")
    assert (outcome.status, reason in outcome.output) == (0, True), outcome
    assert (outcome.seconds < 5, outcome.megabytes < 400) == (True, True), outcome
