"""tf.data pipelines inside a signature."""

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import Case, assert_same, check, check_refuses, sample

import tfthaw

Dataset, slices = tf.data.Dataset, tf.data.Dataset.from_tensor_slices
COUNTS = np.int64([3, 0, 1, 4, 2, 2, 5])


def contents(dataset):
    """Every element with its shape, in order, and the cardinality."""

    def append(seen, element):
        parts = tf.nest.flatten(element, expand_composites=True)
        pieces = [tf.cast(tf.reshape(x, [-1]), tf.float64) for p in parts for x in (tf.shape(p), p)]
        return tf.concat([seen, *pieces], 0)

    return dataset.reduce(tf.zeros([0], tf.float64), append), dataset.cardinality()


def ranges(x):
    return slices(x).map(tf.range)


PIPELINES = {
    "picking": lambda x: [
        slices(x).skip(2).take(3),
        slices(x).repeat().take(9).shard(3, 1),
        slices(x).take(0).repeat().take(2),
        slices(x).skip(-1).concatenate(Dataset.range(9, 2, -3)).repeat(2),
        slices(x).enumerate().prefetch(2).cache().repeat(2),
        slices(x).unique().take_while(lambda n: n != 2),
        Dataset.zip(Dataset.from_tensors(x).repeat(), Dataset.range(x[0], output_type=tf.float32)),
        Dataset.choose_from_datasets([slices(x), Dataset.range(2)], slices(x % 2)),
    ],
    "batches": lambda x: [
        slices((x, {"a": x * 2})).batch(3),
        slices(x).batch(3, drop_remainder=True, num_parallel_calls=2).unbatch(),
        ranges(x).padded_batch(3, padding_values=np.int64(-1)),
        ranges(x).padded_batch(2, [6], drop_remainder=True),
        ranges(x).ragged_batch(3).unbatch().ragged_batch(2),
        ranges(x).sparse_batch(3, [6]),
        slices(x).batch(4).rebatch([1, 2]),
        ranges(x).bucket_by_sequence_length(tf.size, [2, 4], [2, 2, 3]),
    ],
    "functions": lambda x: [
        slices(x).map(lambda n: n * x, num_parallel_calls=2).filter(lambda row: row[0] > 3),
        slices(x).flat_map(lambda n: Dataset.range(n).map(lambda i: i * n + x[0])),
        slices(x).interleave(lambda n: Dataset.range(n * 10, n * 11), 3, 2),
        slices(x).interleave(Dataset.range, 9, num_parallel_calls=2),
        slices(x).skip(1).map(lambda n: 6 // n).map(lambda n: x[n]).ignore_errors(),
        slices(x).scan(np.int64(1), lambda total, n: (total + n, total * n)),
        slices(x).window(3, 2, 2).flat_map(lambda window: window.batch(3)),
        slices(x).window(2, 3, drop_remainder=True).map(lambda w: w.reduce(np.int64(0), tf.add)),
    ],
}


@pytest.mark.parametrize("name", PIPELINES)
def test_pipelines(name):
    case = Case(lambda x: [contents(dataset) for dataset in PIPELINES[name](x)], [COUNTS], "dynamic")
    function = case.compile()
    with case.session() as session:
        for counts in (COUNTS, COUNTS[:1]):
            feeds = {"input0:0": counts}
            pairs = zip(function(feeds).items(), session.run(case.outputs, feeds), strict=True)
            for (label, got), want in pairs:
                assert_same(got, want, label=label)


def test_strings_and_sparse_tensors():
    def build(text):
        words = slices(text).map(lambda line: tf.strings.split(line)).padded_batch(9, padding_values="-")
        sparse = slices(tf.strings.split(text).to_sparse()).batch(9)
        return words.get_single_element(), sparse.get_single_element()

    check(build, sample("string", 5), shapes=["dynamic"])


def test_iterators_variables_and_tables_in_a_saved_model(tmp_path):
    module = tf.Module()
    module.scale, module.seen = tf.Variable(2.0), tf.Variable(0)
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1, 2], [5.0, 7.0]), 0.5)

    def weigh(n):
        module.seen.assign_add(1)
        return module.table.lookup(n) * module.scale

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)])
    def serve(x):
        total = 0.0
        for batch in slices(x).map(weigh).batch(2):
            total = total * 2 + tf.reduce_sum(batch)
        rest = iter(slices(x).repeat())
        for _ in tf.range(5):
            total += tf.cast(next(rest), tf.float32)
        return {"total": total, "seen": module.seen + 0, "next": rest.get_next_as_optional().get_value()}

    tf.saved_model.save(module, tmp_path, serve)
    model = tfthaw.load(tmp_path)
    function = model.compile()
    for scale, x in ((2.0, np.int32([1, 2, 3])), (-1.0, np.int32([2]))):
        module.scale.assign(scale)
        next(v for v in model.variables.values() if v.dtype.is_float).value = scale
        got = function(x=x)
        for key, want in serve(x).items():
            assert_same(got[key], want.numpy(), label=key)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: slices(x), "more than one element"),
        (lambda x: slices(x).take(0), "is empty"),
        (lambda x: ranges(x).batch(9), "cannot make a batch"),
        (lambda x: ranges(x).padded_batch(9, [2]), "cannot be padded"),
        (lambda x: slices(x).batch(x[1]), "greater than zero"),
    ],
)
def test_rejects_what_tensorflow_rejects(build, message):
    case = Case(lambda x: build(x).get_single_element(), [COUNTS], "dynamic")
    with pytest.raises(tf.errors.OpError):
        case.tensorflow()
    with pytest.raises(tfthaw.ExecutionError, match=message):
        case.tfthaw()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: slices(x).map(lambda n: tf.numpy_function(abs, [n], tf.int64)), "PyFunc"),
        (lambda x: slices(x).cache("file"), "may not write files"),
        (lambda x: ranges(x).batch(2).ignore_errors(), "maps and filters"),
        (lambda x: slices(x).shuffle(3), "Shuffle"),
        (lambda x: slices(x).interleave(Dataset.range), "cycle_length"),
        (lambda x: slices(x).flat_map(lambda n: tf.data.TextLineDataset("file")), "may not touch files"),
    ],
)
def test_compile_refuses(build, message):
    with pytest.raises(tfthaw.UnsupportedError, match=message):
        Case(lambda x: build(x).take(1).get_single_element(), [COUNTS], "dynamic").compile()


def test_an_iterator_that_outlasts_a_call_is_refused():
    def build(x):
        return tf.compat.v1.data.make_initializable_iterator(slices(x)).get_next()

    check_refuses(build, COUNTS, match="feed its outputs")


@pytest.mark.parametrize("lengthen", [lambda d: d.skip(0), lambda d: Dataset.range(1).flat_map(lambda _: d)])
def test_a_pipeline_that_a_loop_lengthens_has_a_limit(lengthen):
    def build(x):
        _, long = tf.while_loop(lambda i, _: i < 500, lambda i, d: (i + 1, lengthen(d)), (0, slices(x)))
        return long.take(1).get_single_element()

    with pytest.raises(tfthaw.LimitError, match="stages in a row"):
        Case(build, [COUNTS], "dynamic").tfthaw()


def test_a_seed_that_only_a_pipeline_reads_still_advances(tmp_path):
    module = tf.Module()
    module.seed = tf.Variable([1, 2])

    @tf.function(input_signature=[])
    def serve():
        tf.random.stateless_uniform([], module.seed)
        module.seed.assign_add([0, 1])
        return Dataset.range(1).map(lambda _: module.seed[1]).get_single_element()

    tf.saved_model.save(module, tmp_path, serve)
    function = tfthaw.load(tmp_path).compile()
    assert [function()["output_0"].item() for _ in range(2)] == [3, 4]


def test_export_names_the_pipeline():
    with pytest.raises(tfthaw.UnsupportedError, match="data pipeline in DatasetToSingleElement"):
        Case(lambda x: slices(x).batch(9).get_single_element(), [COUNTS], "static").export()
