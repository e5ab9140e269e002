import gzip
import zlib

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import SHAPES, SIGNED, UNSIGNED, Case, check, check_refuses, check_rejects, sample

import tfthaw

R = tf.raw_ops
ONCE = ("dynamic",)


def strings(*items):
    return np.array([item.encode() if isinstance(item, str) else item for item in items], object)


def noise(count, pieces, longest=8, seed=0):
    rng = np.random.default_rng(seed)
    pieces = strings(*pieces)
    return strings(*(b"".join(rng.choice(pieces, rng.integers(longest + 1))) for _ in range(count)))


BYTES = [bytes([byte]) for byte in b"\0\1\x7f\x80\x90\xa0\xbf\xc0\xc3\xd8\xdc\xe0\xe2\xed\xf0\xf4\xff"]
TEXT = ["a", "b", "Z", " ", "\t", "\n", "\v", ",", ";", "é", "Σ", "√", "😀"]
MESSY = noise(300, TEXT * 2 + BYTES)


@pytest.mark.parametrize("count", [0, 3, 900])
def test_hashes(count):
    x = noise(count, BYTES, 90)
    check(
        lambda x: [
            R.StringToHashBucketFast(input=x, num_buckets=2**62 + 1),
            R.StringToHashBucket(string_tensor=x, num_buckets=2**62 + 1),
            R.StringToHashBucketStrong(input=x, num_buckets=1009, key=[-7, 2**62]),
            tf.fingerprint(x),
            tf.fingerprint(tf.reshape(x, [count // 3, 3])),
        ],
        x,
    )


@pytest.mark.parametrize("zero", [b"\0", b"0"])
@pytest.mark.parametrize(("count", "longest"), [(30, 300), (45, 1), (500, 20), (500, 140), (10_000, 270)])
def test_fingerprints_of_every_length(count, longest, zero):
    rng = np.random.default_rng(count)
    sizes = [*rng.integers(0, longest, count), *(longest * n for n in (5, 40) if longest > 100)]
    strings = np.array([rng.bytes(size).replace(b"\0", zero) for size in sizes], object)
    check(tf.fingerprint, strings)  # its second run finds some of them remembered


def test_fingerprint_of_numbers():
    check(lambda *xs: [tf.fingerprint(x) for x in xs], sample("float32", 3, 2, 2), sample("int64", 4))
    check_rejects(tf.fingerprint, sample("int64", 4), np.array(b"other", object), match="method")


def test_crosses():
    indices = np.int64([[0, 0], [0, 1], [2, 0], [3, 0], [3, 1], [3, 2]])

    def build(indices, words, numbers, dense_words, dense_numbers):
        inputs = {"indices": [indices] * 2, "values": [words, numbers], "shapes": [np.int64([4, 3])] * 2}
        inputs["dense_inputs"] = [dense_words, dense_numbers]
        sparse = tf.SparseTensor(indices, words, [4, 3])
        mixed = [
            dense_numbers,
            tf.RaggedTensor.from_row_splits(numbers, [0, 1, 1, 4, 6], validate=False),
            sparse,
        ]
        old = {**inputs, "hash_key": 956888297470, "internal_type": tf.int64}
        return [
            R.SparseCross(**old, hashed_output=False, num_buckets=0, out_type=tf.string),
            [R.SparseCross(**old, hashed_output=True, num_buckets=n, out_type=tf.int64) for n in (0, 97)],
            R.SparseCrossV2(**inputs, sep="+"),
            R.SparseCrossHashed(**inputs, num_buckets=0, strong_hash=False, salt=[1, 2]),
            R.SparseCrossHashed(
                **inputs | {"dense_inputs": [dense_words]}, num_buckets=99, strong_hash=True, salt=[1, -2]
            ),
            tf.sparse.cross_hashed([dense_words[:, :1], dense_numbers[:, :1]], 1000),
            tf.ragged.cross(mixed),
            tf.ragged.cross_hashed(mixed, 1000),
        ]

    numbers = sample("int64", 6, extremes=True)
    check(build, indices, sample("string", 6), numbers, sample("string", 4, 2), sample("int64", 4, 2))
    check_rejects(lambda a, b: tf.sparse.cross([a, b]), sample("string", 2, 1), sample("string", 3, 1))


def test_joins():
    def build(x, y, scalar):
        axes = [0, -1, [0, 2], [2, 0], [1, 2, 0], tf.constant([], tf.int32)]
        return [
            tf.strings.join([x, scalar, y], "-"),
            tf.strings.join([scalar, scalar]),
            [tf.strings.reduce_join(x, a, keep, "-" * keep) for a in axes for keep in (False, True)],
        ]

    for shape in [(2, 3, 2), (2, 0, 2)]:
        x = noise(int(np.prod(shape)), TEXT).reshape(shape)
        check(build, x, x[::-1], np.array(b"s", object), shapes=SHAPES, export=True)
    check_rejects(
        lambda a, b: tf.strings.join([a, b]), strings("a"), strings("a", "b"), match="shapes", export=False
    )


def test_strings_are_moved_whole_in_an_exported_file():
    def build(x, rows):
        return [
            tf.gather(x, rows),
            x[1],
            tf.pad(x, [[0, 1], [1, 0]]),
            tf.pad(x, [[1, 0], [0, 1]], constant_values="?"),
        ]

    check(build, noise(6, TEXT).reshape(2, 3), np.int32([1, 1, 0]), export=True)


def test_segment_join():
    def build(x, ids):
        return tf.strings.unsorted_segment_join(x, ids, 4, "-")

    check(build, sample("string", 20, 3), np.arange(20) % 3)
    check(build, sample("string", 2, 2), np.int32([[3, 0], [0, 0]]))
    check_rejects(build, strings("a"), np.int32([4]), match="num_segments")


@pytest.mark.parametrize("x", [MESSY, MESSY[:50], MESSY[:1], strings(), strings("", "")], ids=len)
def test_splits(x):
    check(
        lambda x: [
            [
                R.StringSplit(input=x, delimiter=d, skip_empty=s)
                for d in ("", " ", ",; é")
                for s in (False, True)
            ],
            [R.StringSplitV2(input=x, sep=s, maxsplit=m) for s in ("", ",", "ab") for m in (-1, 0, 1, 2)],
        ],
        x,
        shapes=ONCE,
    )


@pytest.mark.parametrize("x", [noise(40, ["a", "é", ",", "b"]), strings("", "")], ids=["text", "blank"])
def test_splits_export(x):
    def build(x):
        old = [R.StringSplit(input=x, delimiter=",", skip_empty=skip) for skip in (False, True)]
        return [old, R.StringSplitV2(input=x, sep=","), R.StringSplitV2(input=x, sep="ab")]

    check(build, x, export=True)


def test_length_strip_and_case():
    check(
        lambda x: [
            [tf.strings.length(x, unit) for unit in ("BYTE", "UTF8_CHAR")],
            tf.strings.strip(x),
            [change(x, e) for change in (tf.strings.lower, tf.strings.upper) for e in ("", "utf-8")],
        ],
        MESSY.reshape(-1, 3),
    )


def test_case_and_script_of_every_character():
    codes = np.setdiff1d(np.arange(1, 0x20000), np.arange(0xD800, 0xE000))
    texts = strings(*(" ".join(map(chr, part)) for part in np.array_split(codes, 4000)))
    check(lambda x: [tf.strings.lower(x, "utf-8"), tf.strings.upper(x, "utf-8")], texts, shapes=ONCE)
    check(tf.strings.unicode_script, np.arange(-2, 0x110002, dtype=np.int32), shapes=ONCE)


@pytest.mark.parametrize("unit", ["BYTE", "UTF8_CHAR"])
def test_substr(unit):
    def build(x, pos, length):
        return tf.strings.substr(x, pos, length, unit=unit)

    x = MESSY + np.array(b"abcd", object)
    positions, lengths = np.arange(300) % 7 - 3, np.arange(300) % 5 - 1
    if unit != "BYTE":
        check_rejects(build, x, positions, lengths, match="out of range")
        lengths = np.where(positions < 0, abs(lengths), lengths)
    check(build, x, positions, lengths)
    check(build, x.reshape(2, -1), np.int32(-2), np.int32(2**31 - 1))
    check(build, x[:3], positions[3:7, None], lengths[:4, None])
    check_rejects(build, strings("abc"), np.int32(4), np.int32(1), match="out of range")


def test_ngrams():
    def build(x, splits):
        options = {"data": x, "data_splits": splits, "separator": "|", "left_pad": "<", "right_pad": ">"}
        return [
            R.StringNGrams(**options, ngram_widths=widths, pad_width=pad, preserve_short_sequences=keep)
            for widths in ([1], [2], [3, 1, 2], [6])
            for pad in (-1, 0, 1, 3)
            for keep in (False, True)
        ]

    check(build, sample("string", 12), np.int64([0, 0, 1, 3, 3, 12]), shapes=ONCE)
    check(build, strings(), np.int32([0, 0]), shapes=ONCE)
    check_rejects(build, strings("a"), np.int32([0, 2]), match="splits")


PATTERNS = [
    *("a*", "", "(a)|(b)", "^a", "$", r"\b", ".", "[^a]", r"\s+", r"\pL", "(?i)z", "a|ab", "[[:space:]]"),
    *(r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']', "[ab]+", " ", r"\C", r"[a\S]", "[[:^alpha:]]", r"[\t-,]"),
]


def test_regex_replace():
    rewrites = ["", "-", "<>", r"[\0\\]", r"\1", r"x\q"]
    check(
        lambda x: [
            tf.strings.regex_replace(x, pattern, rewrite, everywhere)
            for pattern in PATTERNS
            for rewrite in rewrites
            for everywhere in (True, False)
        ],
        MESSY[:40],
        shapes=ONCE,
    )
    check(lambda x: [tf.strings.regex_replace(x, "[ab]+", new) for new in ("", "-", "\0")], noise(40, TEXT))
    check(tf.strings.regex_replace, MESSY, np.array(b"(a)b?", object), np.array(rb"\1\1", object))


def test_regex_full_match():
    def build(x):
        return [tf.strings.regex_full_match(x, pattern) for pattern in [*PATTERNS, ".*", tf.constant("a.*")]]

    check(build, MESSY, shapes=ONCE)
    check(build, noise(50, TEXT, 2), shapes=ONCE, export=True)
    check(lambda x: tf.strings.regex_full_match(x, "(a+)+b"), strings("a" * 5000))  # no backtracking
    check_rejects(tf.strings.regex_full_match, MESSY, np.array(rb"(a)\1", object), match="Invalid pattern")


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16-BE", "utf16le", "UTF-32-BE", "ISO-8859-1", "US-ASCII"])
def test_unicode_decode(encoding):
    x = noise(200, [b"\0\0\0a", b"\0\1\xf6\0", b"\0", b"\0\0", *BYTES]) if "32" in encoding else MESSY

    def build(x):
        options = [
            {"input": x, "input_encoding": encoding, "errors": errors, "replace_control_characters": controls}
            for errors in ("replace", "ignore")
            for controls in (False, True)
        ]
        return [
            [R.UnicodeDecodeWithOffsets(**o, replacement_char=63) for o in options],
            R.UnicodeDecode(**options[0], Tsplits=tf.int32),
            [R.UnicodeTranscode(**o, output_encoding=e) for o in options for e in ("UTF-8", "UTF-32-BE")],
        ]

    check(build, x, shapes=ONCE)


def test_unicode_errors_and_encode():
    def encode(codes, splits, errors="strict", encoding="UTF-8"):
        return R.UnicodeEncode(
            input_values=codes, input_splits=splits, output_encoding=encoding, errors=errors
        )

    codes, splits = np.int32([97, 0, 0xD800, -1, 0x1F600, 0x110000, 0xFFFF]), np.int64([0, 3, 3, 7])
    ways = [
        (errors, name) for errors in ("replace", "ignore") for name in ("UTF-8", "UTF-16-BE", "UTF-32-BE")
    ]
    check(lambda *inputs: [encode(*inputs, *way) for way in ways], codes, splits)
    check_rejects(encode, codes, splits, match="out of range")
    check_rejects(lambda x: R.UnicodeDecode(input=x, input_encoding="UTF-8", errors="strict"), MESSY)
    check_refuses(lambda x: R.UnicodeDecode(input=x, input_encoding="Shift-JIS"), MESSY, match="Shift-JIS")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "complex64"])
def test_floats_as_strings(dtype):
    styles = [{}, {"precision": 0}, {"scientific": True, "precision": 2}, {"shortest": True}]
    x = sample(dtype, 12, extremes=True)
    check(
        lambda x: [tf.as_string(x, width=12, fill=f, **s) for s in styles for f in ("", *" +-0#")],
        np.concatenate([x, -x, x * x * x * x * x]),
        shapes=ONCE,
    )


def test_integers_as_strings():
    arrays = [sample(dtype, 6, extremes=True) for dtype in SIGNED + UNSIGNED]
    arrays += [sample("bool", 2, 2), sample("int8", 20, 20), sample("int8", 900, extremes=True), np.int64(7)]
    check(lambda *xs: [tf.as_string(x) for x in xs], *arrays, export=True)
    arrays.append(sample("string", 9))
    check(
        lambda *xs: [R.AsString(input=x, width=4, fill=f) for x in xs for f in " +-0"], *arrays, shapes=ONCE
    )


def test_string_to_number():
    floats = strings(" 1 ", "+.5e1", "0x1.8p1", "1e400", "1e39", "1e-60", "-INF", "nan(1)", "1.", "-0x1p9999")
    ties = strings(
        "1.00000005960464477539062500001", "1.000000059604644775390625", "16777217", "16777218.9999999999"
    )
    for texts in (floats, ties):
        check(lambda x: [tf.strings.to_number(x, t) for t in (tf.float32, tf.float64)], texts, tolerance=0)
    integers = [tf.int32, tf.int64, tf.uint32, tf.uint64, tf.float32]
    check(
        lambda x: [tf.strings.to_number(x, t) for t in integers],
        strings("+1", " 007", "2147483647"),
        export=True,
    )


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        ("", "float32"),
        ("1_0", "float32"),
        ("1.0", "int32"),
        ("2147483648", "int32"),
        ("-0", "uint32"),
        ("\u0661", "int64"),
    ],
)
def test_string_that_is_no_number(text, dtype):
    check_rejects(
        lambda x: tf.strings.to_number(x, dtype), strings("1", text), match="not a valid", export=False
    )


def test_string_format():
    arrays = [sample(d, 8, extremes=True) / 10 for d in ("float16", "float32", "float64")]
    arrays += [
        MESSY[:9],
        sample("bool", 2),
        sample("int8", 7, 2, 8),
        np.zeros((2, 0)),
        sample("bool", 0),
        np.int64(3),
    ]
    check(lambda *xs: [tf.strings.format("<{}>", [x], summarize=n) for x in xs for n in (-1, 0, 3)], *arrays)


def test_decode_raw():
    x = strings(*(sample("float16", 8, seed=seed).tobytes() for seed in range(4))).reshape(2, 2)
    kinds = ["uint8", "int16", "int64", "float16", "float32", "float64", "bfloat16"]
    check(
        lambda x, y: [
            [tf.io.decode_raw(x, kind, little) for kind in [*kinds, "complex64"] for little in (True, False)],
            [tf.io.decode_raw(y, kind, little, 8) for kind in kinds[:3] for little in (True, False)],
        ],
        x,
        MESSY,
        tolerance=0,
    )
    check(lambda x: tf.io.decode_raw(x, tf.int16), strings("", ""))
    check_rejects(lambda x: tf.io.decode_raw(x, tf.uint8), strings("a", "bc"), match="same size")
    check_rejects(lambda x: tf.io.decode_raw(x, tf.int16), strings("a"), match="multiple")


def test_base64():
    def build(x):
        encoded = [tf.io.encode_base64(x, pad) for pad in (False, True)]
        return [encoded, [tf.io.decode_base64(text) for text in encoded]]

    check(build, MESSY)
    for text in ("YQ=", "Y", "YW+/", "===="):
        check_rejects(tf.io.decode_base64, strings(text), match="ase64")


def test_decode_compressed():
    data = b"".join(MESSY) + sample("float64", 5000).tobytes()
    check(lambda x: tf.io.decode_compressed(x, "GZIP"), strings(gzip.compress(data) * 2, b""))
    check(
        lambda x: [tf.io.decode_compressed(x, k) for k in ("ZLIB", "")], strings(zlib.compress(data) + b"x")
    )
    check_rejects(lambda x: tf.io.decode_compressed(x, "ZLIB"), strings("plain"), match="not ZLIB")
    bomb = strings(gzip.compress(bytes(2**20)) * 1000)
    with pytest.raises(tfthaw.LimitError, match="expand"):
        Case(lambda x: tf.io.decode_compressed(x, "GZIP"), [bomb], "dynamic").tfthaw()


def test_serialized_tensors():
    def build(*xs):
        texts = [tf.io.serialize_tensor(x) for x in xs]
        return [texts, [tf.io.parse_tensor(text, x.dtype) for text, x in zip(texts, xs, strict=True)]]

    check(
        build, sample("string", 2, 2), sample("float16", 3), np.int64(3), np.zeros((0, 2)), sample("bool", 2)
    )
    check_rejects(
        lambda x: tf.io.parse_tensor(tf.io.serialize_tensor(x), tf.int32), np.int64(3), match="Type"
    )
    check_rejects(lambda x: tf.io.parse_tensor(x, tf.int32), np.array(b"\xff", object), match="parse")


def test_json_example():
    def build(x):
        features = {"a": tf.io.VarLenFeature(tf.string), "b": tf.io.FixedLenFeature([], tf.int64, 5)}
        return tf.io.parse_example(tf.io.decode_json_example(x), features)

    text = '{"features": {"feature": {"a": {"bytesList": {"value": ["/w=="]}}, '
    text += '"b": {"int64_list": {"value": [1]}}}}}'
    check(build, strings(text, "{}"))
    check_rejects(build, strings("{"), match="JSON")


def test_csv():
    def build(x, **options):
        return tf.io.decode_csv(x, [[7], [0.5], ["none"], tf.constant([], tf.int64)], **options)

    check(build, strings("1,2.5,a,4", " 2 ,, b ,5", ",nan,,6"))
    check(build, strings('1,"2","a,""b""\n",4', ',,"",5').reshape(2, 1))
    check(build, strings())
    options = {"field_delim": "|", "use_quote_delim": False, "na_value": "NA", "select_cols": [0, 2, 3, 4]}
    check(lambda x: build(x, **options), strings('NA|x|1|"q|4|y', "1||NA|NA|5"))
    check(lambda x: build(x, **options), strings('NA|x|1|"q|4|y'))
    for record in (
        "1,2,a",
        "1,2,a,",
        "1,2,a,4,",
        '1,2,a"b,4',
        '1,2,"a"b,4',
        '1,2,a,"4',
        "x,2,a,4",
        "1,2,a,4\r",
        "",
    ):
        check_rejects(build, strings("1,2,a,4", record))
