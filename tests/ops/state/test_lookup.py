import numpy as np
import pytest
import tensorflow as tf
from support.oracle import Case, assert_same, check, check_refuses, check_rejects, sample

import tfthaw

R = tf.raw_ops
KEYS = {
    "string": np.array([b"", b"a", b"\xff\x00\xfe", "é√".encode()], object),
    "int64": np.int64([-(2**63), 3, -4, 2**63 - 1]),
    "int32": np.int32([7, 3, -4, 0]),
}


def in_order(*steps):
    """Run each function after the one before, and collect the tensors that they give."""
    results, previous = [], []
    for step in steps:
        with tf.control_dependencies(previous):
            previous = tf.nest.flatten(step())
        results += [item for item in previous if tf.is_tensor(item)]
    return results


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("string", "int64"),
        ("string", "string"),
        ("int64", "float32"),
        ("int32", "int32"),
        ("int64", "string"),
    ],
)
def test_static_table(key, value):
    values = KEYS["string"][[1, 3, 0, 1]] if value == "string" else sample(value, 4)

    def build(x, default):
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(KEYS[key], values), values[0])
        found = R.LookupTableFindV2(table_handle=table.resource_handle, keys=x, default_value=default)
        return [table.lookup(x), found, table.size()]

    wanted = (
        np.array([b"a", b"b", b"", "é√".encode()], object)
        if key == "string"
        else sample(key, 300, extremes=True)
    )
    for x in (wanted, wanted[:4].reshape(2, 2), wanted[0, ...]):
        check(build, x, values[1, ...], export=True, shapes=["dynamic"])
    check(build, KEYS[key][:0], values[1, ...])


def test_ref_tables():
    def build(keys, values, x):
        kinds = {"key_dtype": tf.string, "value_dtype": tf.int64}
        static, mutable = R.HashTable(**kinds), R.MutableHashTable(**kinds)
        vectors, default = R.MutableHashTableOfTensors(**kinds, value_shape=[1]), np.int64(-1)
        return in_order(
            lambda: R.InitializeTable(table_handle=static, keys=keys, values=values),
            lambda: R.LookupTableImport(table_handle=mutable, keys=keys, values=values),
            lambda: R.LookupTableInsert(table_handle=vectors, keys=keys, values=values[:, None]),
            lambda: [
                R.LookupTableFind(table_handle=t, keys=x, default_value=default) for t in (static, mutable)
            ],
            lambda: R.LookupTableSize(table_handle=vectors),
            lambda: tf.sort(
                R.LookupTableExport(table_handle=vectors, Tkeys=tf.string, Tvalues=tf.int64)[1], 0
            ),
        )

    check(build, KEYS["string"], KEYS["int64"], sample("string", 3, 4))


@pytest.mark.parametrize("anonymous", [False, True])
@pytest.mark.parametrize("value_shape", [(), (2,)])
def test_mutable_table(anonymous, value_shape):
    def build(keys, values, x, defaults):
        table = tf.lookup.experimental.MutableHashTable(
            tf.int64, tf.float32, np.ones(value_shape, "f"), experimental_is_anonymous=anonymous
        )
        return in_order(
            lambda: table.lookup(x),
            lambda: table.insert(keys, values),
            lambda: table.lookup(x),
            lambda: table.remove(keys[:5]),
            lambda: table.insert(keys[-2:] + 100, values[:2]),
            lambda: [table.lookup(x, defaults), table.size(), tf.reduce_sum(table.export()[0])],
        )

    values, defaults = (sample("float32", size, *value_shape) for size in (20, 200))
    check(build, sample("int64", 20), values, sample("int64", 200), defaults)


@pytest.mark.parametrize("anonymous", [False, True])
@pytest.mark.parametrize("dtype", ["string", "int64"])
@pytest.mark.parametrize("key_shape", [(), (2,)])
def test_dense_table_keeps_tensorflows_buckets(anonymous, dtype, key_shape):
    numbers = (
        np.random.default_rng(0).permutation(999)[: 42 * max(key_shape, default=1)].reshape(42, *key_shape)
    )
    pool = numbers - 500 if dtype == "int64" else numbers.astype("S").astype(object)

    def build(keys, values):
        table, copy = (
            tf.lookup.experimental.DenseHashTable(
                dtype, tf.float32, [1.0, 2.0], *pool[40:], 4, experimental_is_anonymous=anonymous
            )
            for _ in range(2)
        )
        return in_order(
            lambda: table.insert(keys[:9], values[:9]),
            lambda: table.remove(keys[:4]),
            lambda: table.export()[0],
            lambda: table.insert(keys[9:30], values[9:30]),
            lambda: table.remove(keys[10:13]),
            lambda: R.LookupTableImportV2(
                table_handle=copy.resource_handle,
                **dict(zip(["keys", "values"], table.export(), strict=True)),
            ),
            lambda: copy.insert(keys[35:], values[35:]),
            lambda: [copy.lookup(keys), copy.size(), copy.export()[0]],
        )

    check(build, pool[:40], sample("float32", 40, 2), shapes=["dynamic"])
    check_rejects(build, pool[2:], sample("float32", 40, 2), match="as a table key")


def test_ref_dense_table():
    def build(keys, x):  # today's TensorFlow can no longer run this op
        table = R.MutableDenseHashTable(empty_key=np.int64(0), value_dtype=tf.int64, initial_num_buckets=4)
        return in_order(
            lambda: R.LookupTableInsert(table_handle=table, keys=keys, values=-keys),
            lambda: R.LookupTableFind(table_handle=table, keys=x, default_value=np.int64(9)),
        )

    (found,) = Case(build, [np.int64([1, 5, 17, 33]), np.int64([33, 2, 1])], "dynamic").tfthaw()
    assert found.tolist() == [-33, 9, -1]


@pytest.mark.parametrize("key", [1, 7])
def test_a_dense_table_with_two_copies_of_a_key(key):
    def build(keys, values):
        table = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, -1, 0, 99, 8)
        return in_order(
            lambda: R.LookupTableImportV2(table_handle=table.resource_handle, keys=keys, values=values),
            lambda: table.lookup(np.int64([key])),
        )

    keys = np.zeros((8, 1), np.int64)
    keys[[key, (key + 1) % 8]] = key
    check(build, keys, np.arange(8)[:, None], shapes=["unranked"])


def test_table_errors():
    def build(keys, values):
        table = R.AnonymousHashTable(key_dtype=tf.int64, value_dtype=tf.int64)
        return in_order(
            lambda: R.InitializeTableV2(table_handle=table, keys=keys, values=values),
            lambda: R.LookupTableSizeV2(table_handle=table),
        )

    def never_filled(x):
        table = R.HashTableV2(key_dtype=tf.int64, value_dtype=tf.int64)
        return R.LookupTableFindV2(table_handle=table, keys=x, default_value=np.int64(0))

    check(build, np.int64([1, 1, 2]), np.int64([5, 5, 6]))
    check_rejects(build, np.int64([1, 1]), np.int64([5, 6]), match="different value for same key")
    check_rejects(build, np.int64([1, 2]), np.int64([5]), match="shape")
    check_rejects(never_filled, np.int64([1]), match="not initialized")


def from_file(folder, text, key=("string", -2), value=("int64", -1), old=False, **options):
    """TensorFlow's and tfthaw's way to look keys up in a table that a file fills."""
    (folder / "words.txt").write_bytes(text)

    def build(x):
        make, fill, find = (
            getattr(R, name + ("" if old else "V2"))
            for name in ("HashTable", "InitializeTableFromTextFile", "LookupTableFind")
        )
        table, path = make(key_dtype=key[0], value_dtype=value[0]), str(folder / "words.txt")
        return in_order(
            lambda: fill(
                table_handle=table, filename=path, key_index=key[1], value_index=value[1], **options
            ),
            lambda: [
                find(table_handle=table, keys=x, default_value=tf.zeros([], value[0])),
                tf.io.read_file(path),
            ],
        )

    x = (
        np.array([b"a", b"b c", b"a,1,.5", b"\xef\xbb\xbfa", b"d"], object)
        if key[0] == "string"
        else np.arange(9)
    )
    case = Case(build, [x], "dynamic")
    function = tfthaw.load(case.write(folder)).compile(inputs=list(case.feeds), outputs=case.outputs)
    return case.tensorflow, lambda: function(case.feeds).values()


TABLE = b"a,1,.5\r\nb c,2,1e3\r\nd,4,7"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (b"\xef\xbb\xbfa\r\nb\r c\nd\n\r", {"old": True}),
        (b"d\na\n\nb c\n", {"vocab_size": 2, "offset": 3}),
        (TABLE, {"key": ("int64", -1), "value": ("string", -2)}),
        (TABLE, {"key": ("string", 0), "value": ("float32", 2), "delimiter": ","}),
        (TABLE, {"key": ("int64", 1), "value": ("string", 0), "delimiter": ","}),
    ],
)
def test_text_file(tmp_path, text, options):
    theirs, ours = from_file(tmp_path, text, **options)
    for got, want in zip(ours(), theirs(), strict=True):
        assert_same(got, want)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (b"a\n\nb\n", {}, "line 2 is empty"),
        (b"a\nb\n", {"vocab_size": 3}, "vocab_size"),
        (b"a\na\n", {}, "same key"),
        (TABLE, {"value": ("int64", 3), "delimiter": ","}, "number of columns"),
        (TABLE, {"value": ("int64", 2), "delimiter": ","}, "not a valid int64"),
    ],
)
def test_bad_text_file(tmp_path, text, options, message):
    theirs, ours = from_file(tmp_path, text, **options)
    with pytest.raises(tf.errors.OpError):
        theirs()
    with pytest.raises(tfthaw.ExecutionError, match=rf"words\.txt.*{message}"):
        ours()


def test_a_file_outside_the_model_is_not_read(tmp_path):
    (tmp_path / "private.txt").write_text("secret")
    check_refuses(tf.io.read_file, np.array(bytes(tmp_path / "private.txt"), object), match="outside")


@pytest.mark.parametrize("kind", ["mutable", "dense"])
def test_tensorflow_reads_a_table_that_was_changed_and_saved(tmp_path, kind):
    module, tables = tf.Module(), tf.lookup.experimental
    module.table = (
        tables.MutableHashTable(tf.string, tf.int64, -1)
        if kind == "mutable"
        else tables.DenseHashTable(tf.string, tf.int64, -1, "", "gone", 4)
    )
    module.table.insert(["old"], np.int64([7]))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def count(words):
        module.table.insert(words, module.table.lookup(words) + 10)
        return {"counts": module.table.lookup(words)}

    tf.saved_model.save(module, tmp_path / "before", count)
    model, words = tfthaw.load(tmp_path / "before"), ["old", *"abcdefg"]
    assert model.compile()(words)["counts"].tolist() == [17] + [9] * 7
    model.save(tmp_path / "after")
    loaded = tf.saved_model.load(tmp_path / "after")
    assert (
        loaded.signatures["serving_default"](tf.constant(words))["counts"].numpy().tolist() == [27] + [19] * 7
    )
