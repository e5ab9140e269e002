from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from support.oracle import check, sample
from support.saved import floats, module, save

import tfthaw


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    holder = module(total=tf.Variable(1.0, name="total"), unit=tf.Variable(2.0, name="unit"))

    def add(x):
        before = holder.total.read_value()
        tf.debugging.assert_non_negative(x, "no negative steps")
        holder.total.assign_add(x * holder.unit)
        return {"before": before, "after": holder.total.read_value()}

    def repeat(x):
        for step in tf.range(x):
            if step % 2 == 0:
                holder.total.assign_add(step)
        return {"after": holder.total.read_value()}

    signatures = {"add": (add, floats()), "repeat": (repeat, floats()), "get": (lambda: holder.total * 1,)}
    return save(tmp_path_factory.mktemp("counter"), holder, **signatures)


def test_functions_share_state_and_save_keeps_it(counter, tmp_path):
    model = tfthaw.load(counter)
    get, add = model.compile("get"), model.compile("add")
    assert (get.changes_state, add.changes_state) == (False, True)
    assert get()["output_0"] == 1
    assert add(x=3) == {"before": 1, "after": 7}
    assert get()["output_0"] == 7
    assert model.compile("repeat")(x=5)["after"] == 13
    assert get()["output_0"] == model.variables["total"].value == 13
    model.save(tmp_path / "saved")
    assert tf.saved_model.load(str(tmp_path / "saved")).total.numpy() == 13
    assert tfthaw.load(counter).compile("get")()["output_0"] == 1


def test_a_failed_assertion_stops_the_assignment(counter):
    model = tfthaw.load(counter)
    with pytest.raises(tfthaw.ExecutionError, match=r"no negative steps.*-2"):
        model.compile("add")(x=-2)
    assert model.variables["total"].value == 1


def test_no_update_is_lost_between_threads(counter):
    add = tfthaw.load(counter).compile("add")
    with ThreadPoolExecutor(8) as pool:
        totals = sorted(float(results["after"]) for results in pool.map(add, [np.float32(1)] * 300))
    assert totals == list(range(3, 603, 2))


def test_export_refuses_state_unless_it_is_passed_in_and_out(counter, tmp_path):
    with pytest.raises(tfthaw.UnsupportedError, match=r"assigns 'total'.*\n.*add --state"):
        tfthaw.convert(counter, tmp_path / "refused.onnx", signature="add")
    assert not list(tmp_path.iterdir())
    for signature, wanted in (("add", 20), ("repeat", 16)):
        tfthaw.convert(counter, tmp_path / f"{signature}.onnx", signature=signature, state=True)
        session = onnxruntime.InferenceSession(tmp_path / f"{signature}.onnx")
        feeds = {"x": np.array(5, "float32"), "state/total": np.array(10, "float32")}
        assert session.run(["after", "new_state/total"], feeds) == [wanted, wanted]


@pytest.mark.parametrize("use_resource", [False, True])
def test_assignments_in_order(use_resource):
    def build(x):
        variable = tf.compat.v1.get_variable("v", [3], use_resource=use_resource)
        with (
            tf.control_dependencies([variable.assign(x)]),
            tf.control_dependencies([variable.assign_add(x * x)]),
        ):
            return tf.identity(variable.assign_sub(tf.ones(3))) * 2

    check(build, sample("float32", 3))


def test_counting_up_to_a_limit(tmp_path):
    holder = module(n=tf.Variable(0))
    count = tfthaw.load(
        save(
            tmp_path,
            holder,
            f=(lambda: tf.raw_ops.ResourceCountUpTo(resource=holder.n.handle, limit=2, T=tf.int32),),
        )
    ).compile()
    assert [count()["output_0"], count()["output_0"]] == [0, 1]
    with pytest.raises(tfthaw.ExecutionError, match="limit of 2"):
        count()


@pytest.mark.parametrize("training", [False, True])
def test_a_dropout_seed_is_state_only_where_it_is_used(tmp_path, training):
    x = keras.Input((4, 3))
    model = keras.Model(x, keras.layers.LSTM(8, dropout=0.5)(x))
    save(
        tmp_path,
        module(state=[v.value for v in model.variables]),
        f=(lambda x: model(x, training=training), floats(None, 4, 3)),
    )
    assert tfthaw.load(tmp_path).compile().changes_state is training


@pytest.mark.parametrize("name", ["seed_generator_state", "calls"])
def test_a_counter_counts_whatever_its_name(tmp_path, name):
    count = tf.Variable([0, 0], name=name)
    save(tmp_path, module(count=count), f=(lambda x: (count.assign_add([1, 1]), x)[1], floats()))
    model = tfthaw.load(tmp_path)
    model.compile()(1.0)
    assert model.variables[name].value.tolist() == [1, 1]


def test_a_seed_advances_if_another_function_draws_from_it(tmp_path):
    seed = tf.Variable([3, 4], name="position")

    def draw(x):
        return x + tf.random.stateless_uniform([], seed.assign_add([0, 1]))

    save(tmp_path, module(seed=seed), skip=(lambda x: (draw(x), x)[1], floats()), draw=(draw, floats()))
    model = tfthaw.load(tmp_path)
    model.compile("skip")(0.0)
    assert [*model.compile("draw")(0.0).values()] == [tf.random.stateless_uniform([], [3, 6]).numpy()]
    tfthaw.convert(tmp_path, tmp_path / "skip.onnx", signature="skip")  # the file holds nothing that draws
