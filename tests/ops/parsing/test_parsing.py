import numpy as np
import pytest
import tensorflow as tf
from support.examples import example, records, sequence_example
from support.oracle import SHAPES, check, check_rejects, sample

from tfthaw import dtypes
from tfthaw.ops.parsing.columns import FeatureSpec
from tfthaw.ops.parsing.example_arrays import ArrayReader, Irregular
from tfthaw.ops.parsing.example_floats import FloatReader
from tfthaw.ops.parsing.example_messages import read_examples, read_sequence_examples

R = tf.raw_ops
KINDS = {"string": b"?", "float32": 0.5, "int64": -3}
LONG = "a name that takes several words"

FEATURES = {LONG: tf.io.FixedLenFeature([2, 2], tf.int64), "nowhere": tf.io.VarLenFeature(tf.string)}
for dtype, default in KINDS.items():
    FEATURES[f"one_{dtype}"] = tf.io.FixedLenFeature([], dtype, default)
    FEATURES[f"sparse_{dtype}"] = tf.io.VarLenFeature(dtype)
    FEATURES[f"padded_{dtype}"] = tf.io.FixedLenSequenceFeature([2], dtype, True, default)
    FEATURES[f"ragged_{dtype}"] = tf.io.RaggedFeature(dtype)


def random_examples(count, longest=4):
    rng = np.random.default_rng(count)
    pools = {dtype: sample(dtype, 12, extremes=True) for dtype in KINDS}
    pools["string"][:3] = b"ends in zero\0", b"x" * 128, b"long" * 5000 if longest > 4 else b"y" * 129

    def one():
        features = {LONG: rng.choice(pools["int64"], 4), LONG + " too": [1.5], "one_int64\0": [b"unread"]}
        for dtype, pool in pools.items():
            size = rng.integers(longest)
            for name, length in {"one": 1, "sparse": size, "padded": 2 * size, "ragged": size // 2}.items():
                if rng.random() < 0.8:
                    features[f"{name}_{dtype}"] = rng.choice(pool, length) if rng.random() < 0.9 else None
        del features["one_int64\0" if count != 50 else LONG + " too"]
        return example(**features)

    return records(one() for _ in range(count))


def parse(x):
    return tf.io.parse_example(x, FEATURES)


@pytest.mark.parametrize(
    ("count", "longest"), [(0, 4), (1, 4), (5, 4), (50, 4), (60, 40), (200, 2), (200, 4)]
)
def test_parse_example(count, longest):
    check(parse, random_examples(count, longest), tolerance=0)


def test_a_batch_of_several_pieces():
    check(parse, np.concatenate([np.tile(random_examples(200), 25), random_examples(1)]), shapes=["dynamic"])


def test_merged_and_unpacked_records():
    merged = example(**{LONG: [1] * 4}, one_int64=[1]) + example(one_int64=[2])
    unpacked = example(**{LONG: [1] * 4}) + b"\n\x13\n\x11\n\x09one_int64\x12\x04\x1a\x02\x08\x07"
    for count in (1, 40):
        check(parse, np.append(random_examples(count), records([merged, unpacked])))


def test_examples_of_floats_alone(monkeypatch):
    features = {
        "a": tf.io.FixedLenFeature([], tf.float32, 7),
        "b": tf.io.FixedLenFeature([2, 20], tf.float32),
    }
    results, read = [], FloatReader.read
    monkeypatch.setattr(FloatReader, "read", lambda *given: results.append(read(*given)) or results[-1])
    rows = sample("float32", 5, 41, extremes=True)
    batch = [example(a=row[:1], b=row[1:]) for row in rows]
    others = [[], [example(c=[1.0], b=rows[0, 1:])], [example(b=rows[0, 1:])]]
    for other in others:
        check(
            lambda x: tf.io.parse_example(x, features),
            records(batch + other),
            shapes=["dynamic"],
            tolerance=0,
        )
    assert [result is not None for result in results] == [True, False, False]
    wrong = records([*batch, example(a=[2**21], b=rows[0, 1:])])
    check_rejects(lambda x: tf.io.parse_example(x, features), wrong, match="types don't match")


@pytest.mark.parametrize(("count", "length"), [(2, 100), (220, 100), (300, 1)])
def test_integers_of_every_width(count, length):
    rng = np.random.default_rng(0)
    numbers = rng.integers(-(2**63), 2**63, (count, length)) >> rng.integers(64, size=(count, length))
    for most in (2**7, 2**14, 2**28, 2**56, 0):
        batch = records(example(n=(row % most if most else row)[i % 2 :]) for i, row in enumerate(numbers))
        check(
            lambda x: tf.io.parse_example(x, {"n": tf.io.VarLenFeature(tf.int64)}), batch, shapes=["dynamic"]
        )


def test_single_and_old_ops():
    def build(x, batch):
        options = {
            "sparse_keys": ["sparse_string", "nowhere"],
            "sparse_types": [tf.string, tf.float32],
            "dense_keys": ["one_float32", "padded_int64"],
            "dense_defaults": [tf.constant(2.0), tf.constant(9, tf.int64)],
            "dense_shapes": [[], [None, 2]],
        }
        return [
            tf.io.parse_single_example(x, FEATURES),
            R.ParseSingleExample(serialized=x, num_sparse=2, **options),
            R.ParseExample(serialized=batch, names=[], **options),
        ]

    batch = random_examples(5)
    for record in batch[:2]:
        check(build, np.array(record, object), batch, shapes=SHAPES)


@pytest.mark.parametrize("before", [1, 40])
@pytest.mark.parametrize(
    ("record", "message"),
    [
        (b"", "is required"),
        (b"plain text", "Could not parse"),
        (example(**{LONG: [1] * 4})[:-1], "Could not parse"),
        (example(**{LONG: [1] * 3}), "Number of values"),
        (example(**{LONG: [1.0] * 4}), "types don't match"),
        (example(**{LONG: [1] * 4}, one_int64=np.int64([])), "Number of values"),
        (example(**{LONG: [1] * 4}, padded_int64=[1]), "Number of values"),
        (example(**{LONG: [1] * 4}, sparse_string=[1]), "types don't match"),
    ],
)
def test_bad_example(before, record, message):
    check_rejects(parse, np.append(random_examples(before), records([record])), match=message)


def test_the_array_reader_agrees_with_protobuf_on_damaged_records():
    specs = {
        name.encode(): FeatureSpec(
            name, dtypes.from_name(tf.as_dtype(spec.dtype).name), "sparse", (None,), True
        )
        for name, spec in FEATURES.items()
    }
    reader, good, rng = (
        ArrayReader([*specs.values()], False),
        random_examples(30).tolist(),
        np.random.default_rng(0),
    )
    compared = 0
    for trial in range(600):
        damaged = bytearray(good[trial % 30])
        damaged[rng.integers(len(damaged))] = rng.choice([0, 1, 0x0A, 0x12, 0x7F, 0x80, 0xFF])
        batch = [good[0], bytes(damaged), good[1]][: 2 + trial % 2]
        try:
            fast, general = reader.read(batch), read_examples(batch, specs)
        except Irregular:
            continue
        except Exception as error:  # like TensorFlow, the array reader skips features that nobody asked for
            assert "Could not parse" in str(error)
            continue
        compared += 1
        for got, want in zip(fast, general, strict=True):
            np.testing.assert_array_equal(got.values, want.values)
            np.testing.assert_array_equal(got.lengths, want.lengths)
    assert compared > 200


CONTEXT = {
    "id": tf.io.FixedLenFeature([], tf.int64),
    "weight": tf.io.FixedLenFeature([2], tf.float32, [1, 2]),
    "tags": tf.io.VarLenFeature(tf.string),
}
LISTS = {
    "clicks": tf.io.FixedLenSequenceFeature([2], tf.int64),
    "query": tf.io.FixedLenSequenceFeature([], tf.string, allow_missing=True),
    "scores": tf.io.VarLenFeature(tf.float32),
}
SEQUENCES = records(
    [
        sequence_example(
            {"id": [1], "tags": [b"a", b"b"], "more": [4]},
            clicks=[[1, 2], [3, 4]],
            scores=[[1.0], None, [2.0, 3.0]],
            words=[[b"x"], [b"y", b"z"]],
        ),
        sequence_example({"id": [2], "weight": [3.0, 4.0]}, clicks=[], query=[[b"q"]]),
    ]
)


def parse_sequences(x):
    context = CONTEXT | {"more": tf.io.RaggedFeature(tf.int64)}
    parser = tf.io.parse_sequence_example if x.shape.rank else tf.io.parse_single_sequence_example
    return parser(x, context, LISTS | {"words": tf.io.RaggedFeature(tf.string)})


@pytest.mark.parametrize(
    "x", [SEQUENCES, SEQUENCES[0, ...], SEQUENCES[1, ...]], ids=["batch", "first", "second"]
)
def test_sequence_examples(x):
    check(parse_sequences, x)


def random_sequences(count, most_steps):
    rng = np.random.default_rng(count)
    pools = {dtype: sample(dtype, 12, extremes=True) for dtype in KINDS}
    pools["string"][:2] = b"ends in zero\0", b"x" * 200

    def steps(dtype, *sizes):
        drawn = rng.choice(sizes, rng.integers(most_steps))
        return [None if size < 0 else rng.choice(pools[dtype], size) for size in drawn]

    def one():
        optional = {"query": steps("string", 1), "scores": steps("float32", -1, 0, 1, 40)}
        optional |= {"words": steps("string", 0, 3), "unread": steps("int64", 1)}
        lists = {name: found for name, found in optional.items() if rng.random() < 0.8}
        return sequence_example({"id": [1], "tags": pools["string"][:2]}, clicks=steps("int64", 2), **lists)

    return records(one() for _ in range(count))


@pytest.mark.parametrize(("count", "most_steps"), [(1, 300), (7, 30), (90, 9), (600, 12)])
def test_many_sequence_examples(count, most_steps):
    check(parse_sequences, random_sequences(count, most_steps), shapes=["dynamic"], tolerance=0)


@pytest.mark.parametrize("copies", [1, 45])
def test_the_array_reader_agrees_with_protobuf_on_damaged_sequences(copies):
    kinds = {"id": "int64", "tags": "string", "clicks": "int64", "scores": "float32", "words": "string"}
    specs = [
        FeatureSpec(name, dtypes.from_name(kind), "sparse", (None,), True, name not in CONTEXT)
        for name, kind in kinds.items()
    ]
    reader, good, rng = ArrayReader(specs, True), random_sequences(30, 3).tolist(), np.random.default_rng(0)
    compared = 0
    for trial in range(300):
        damaged = bytearray(good[trial % 30])
        damaged[rng.integers(len(damaged))] = rng.choice([0, 1, 0x0A, 0x12, 0x7F, 0x80, 0xFF])
        batch = [b"", *[bytes(damaged[: -1 if trial % 50 == 0 else None])] * copies]
        try:
            fast, general = reader.read(batch), read_sequence_examples(batch, specs)
        except Irregular:
            continue
        except Exception as error:
            assert "Could not parse" in str(error)
            continue
        compared += 1
        for got, want in zip(fast, general, strict=True):
            for parts in zip(got, want, strict=True):
                np.testing.assert_array_equal(*parts)
    assert compared > 100


def test_old_sequence_ops():
    options = {
        "context_sparse_keys": ["tags"],
        "context_sparse_types": [tf.string],
        "context_dense_keys": ["weight"],
        "context_dense_shapes": [[2]],
        "feature_list_sparse_keys": ["scores"],
        "feature_list_sparse_types": [tf.float32],
        "feature_list_dense_keys": ["query"],
        "feature_list_dense_types": [tf.string],
        "feature_list_dense_shapes": [[]],
        "feature_list_dense_missing_assumed_empty": ["query"],
        "context_dense_defaults": [np.float32([5, 6])],
    }
    counts = {f"N{side}_{kind}": 1 for side in ("context", "feature_list") for kind in ("sparse", "dense")}
    check(
        lambda x: [
            R.ParseSequenceExample(serialized=x, debug_name=[], **options, **counts),
            [R.ParseSingleSequenceExample(serialized=x[i], debug_name="", **options) for i in (0, 1)],
        ],
        SEQUENCES,
    )


def test_bad_sequence_examples():
    check_rejects(parse_sequences, records([sequence_example({"id": [1]})]), match="'clicks'.* is required")
    check_rejects(parse_sequences, records([sequence_example({"id": [1]}, clicks=[[1]])]), match="Step: 0")
