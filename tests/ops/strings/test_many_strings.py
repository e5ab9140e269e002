"""Batches that are large enough to pass from op to op in one buffer."""

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import Case, check, check_rejects

from tfthaw.ops.strings.simple_patterns import SimplePattern
from tfthaw.runtime.packed import PackedStrings
from tfthaw.runtime.string_index import StringIndex

R, S = tf.raw_ops, tf.strings
ONCE = ("dynamic",)
ASCII = [*(b"a", b"b", b"Z", b"7", b" ", b" ", b"\t", b"\n", b",", b"<br>", b"word", b"q" * 20)]
TEXT = ASCII + [letter.encode() for letter in "éΣ√😀¿İɤ"]
DAMAGED = [*TEXT, b"\xff", b"\xc3", b"\xe2\x88", b"\x80", b"\xed\xa0\x80"]
ALPHABETS = {"ASCII": ASCII, "text": TEXT, "damaged": DAMAGED, "zeros": [*DAMAGED, b"\0", b"\0"]}


def noise(count, pieces, longest=8):
    rng, pieces = np.random.default_rng(count), np.array(pieces, object)
    return np.array([b"".join(rng.choice(pieces, rng.integers(longest + 1))) for _ in range(count)], object)


@pytest.fixture(params=ALPHABETS)
def texts(request):
    return noise(600, ALPHABETS[request.param])


def test_each_op_on_packed_strings(texts):
    def uses(x):
        return [
            *(S.length(x), S.length(x, "UTF8_CHAR"), x == "", x == "a", x != "a\0"),
            *(S.to_hash_bucket_fast(x, 2**62), S.to_hash_bucket(x, 2**62)),
            S.to_hash_bucket_strong(x, 2**62, [1, 2]),
            *(S.lower(x), S.upper(x, "utf-8"), S.lower(x, "utf-8"), S.substr(x, 0, 3)),
            S.regex_replace(x, "[^a]", "-"),
            R.StringSplit(input=tf.reshape(x, [-1]), delimiter="a\0", skip_empty=False),
            R.StringSplit(input=tf.reshape(x, [-1]), delimiter="", skip_empty=False),
        ]

    def build(x):
        words, lowered = S.split(x), S.lower(x)
        sources = [words.values, lowered[::-1], tf.reshape(S.upper(x), [2, -1]), S.ngrams(words, 2).values]
        return [*map(uses, [x, *sources]), tf.shape(lowered), tf.gather(lowered, [3, 3]), lowered[7]]

    check(build, texts, shapes=ONCE)


def test_splits_and_ngrams(texts):
    def build(x):
        words = [S.split(x, separator) for separator in ("", ",", "\0", "ab")]
        options = {"pad_values": ("<s>", ""), "padding_width": 1, "preserve_short_sequences": True}
        grams = [S.ngrams(words[0], [3, 1], ", ", "#"), S.ngrams(words[1], [5], "", **options)]
        return [words, grams, R.StringSplit(input=x, delimiter=" ,"), S.unicode_split(x, "UTF-8")]

    check(build, texts, shapes=ONCE)
    check(build, np.array([b" ".join(texts), b""], object), shapes=ONCE)


def test_replacing_characters_and_words(texts):
    patterns = [
        *("[^ a-z.?!,¿]", r"\p{P}", r"\PL+", r"\W+", "([.?!,¿])", "(.)", r"(\s+)", "[[:^alpha:]]", "[é]+"),
        *(r"\p{Greek}", "[^\n]", "<br>", "qq", "é", "(a)+", "[]a]", "[^]a]", "{", r"[\t-,]", "[\0-a]"),
    ]
    rewrites = ["", "-", r" \0 ", r"\1\1", "é", "\0"]
    for x in (texts[:100], texts[:9]):
        check(lambda x: [S.regex_replace(x, p, new) for p in patterns for new in rewrites], x, shapes=ONCE)


@pytest.mark.parametrize("unit", ["BYTE", "UTF8_CHAR"])
def test_substrings(texts, unit):
    def build(x, positions, lengths):
        return S.substr(x, positions, lengths, unit=unit)

    x, positions = texts + np.array(b"abcd", object), np.arange(600, dtype=np.int32) % 9 - 4
    check(build, x, positions, np.where(positions < 0, 2, positions - 1), shapes=ONCE)
    check(build, x.reshape(2, -1), np.int64(-2), np.int64(2**31 - 1), shapes=ONCE)
    for position in (5, -5):
        check_rejects(build, x, np.int32(position), np.int32(1), match="out of range")


def test_lookups(texts):
    keys = sorted({*texts[::2], *b" ".join(texts[::3]).split(), b"q" * 300})

    def build(x):
        table = R.HashTableV2(key_dtype=tf.string, value_dtype=tf.int32)
        with tf.control_dependencies(
            [R.LookupTableImportV2(table_handle=table, keys=keys, values=tf.range(len(keys)))]
        ):
            asked = (tf.reshape(x, [2, -1]), S.split(x).values, S.lower(x))
            return [R.LookupTableFindV2(table_handle=table, keys=y, default_value=-5) for y in asked]

    check(build, np.tile(texts, 16), shapes=ONCE)


@pytest.mark.parametrize("longest", [0, 1, 7, 15, 16, 60, 300])
def test_an_index_finds_what_its_dict_does(longest):
    rng = np.random.default_rng(longest)
    drawn = [bytes(rng.choice(np.uint8([0, 1, 255]), size)) for size in rng.integers(0, longest + 1, 4000)]
    rows = {key: row for row, key in enumerate(drawn[::2])}
    asked = [*drawn, *(key + b"\0" * extra for key in drawn[:50] for extra in (1, 256))]
    assert StringIndex(rows)(PackedStrings.of(asked)).tolist() == [rows.get(key, -1) for key in asked]


def decimals(count, most_digits, has_points):
    rng = np.random.default_rng(most_digits)
    for _ in range(count):
        digits = "".join(rng.choice(list("00123456789"), rng.integers(1, most_digits + 1)))
        cut = rng.integers(len(digits) + 1)
        point = "." * (has_points and rng.random() < 0.8)
        yield (rng.choice(["", "", "-", "+", " "]) + digits[:cut] + point + digits[cut:]).encode()


def test_numbers():
    ties = [
        b"16777217",
        b"16777219",
        b"9007199254740993",
        b"1.000000059604645",
        b"-0",
        b"-.0",
        b"1e3",
        b"inf",
    ]
    floats = np.array([*decimals(9000, 22, True), *ties], object)
    check(lambda x: [tf.bitcast(S.to_number(x, t), tf.uint8) for t in (tf.float32, tf.float64)], floats)
    for dtype, digits, edges in (
        ("int32", 9, [b"2147483647", b"-2147483648"]),
        ("int64", 18, [b"9" + b"0" * 18]),
    ):
        texts = np.array([*decimals(600, digits, False), *edges], object)
        check(lambda x, dtype=dtype: S.to_number(x, dtype), texts, shapes=ONCE)


@pytest.mark.parametrize(
    ("dtype", "texts"),
    [
        ("float32", [b"", b"-", b".", b"1.2.3", b"1-", b"--1", b"1\0", b"1_0", b":"]),
        ("int32", [b"1.", b"2147483648", b"-2147483649"]),
        ("uint32", [b"-0"]),
    ],
)
def test_one_bad_number_among_many(dtype, texts):
    for text in texts:
        x = np.array([b"12"] * 600 + [text], object)
        check_rejects(lambda x: S.to_number(x, dtype), x, match="not a valid", export=False)


def test_csv():
    def build(x):
        defaults = [[0.5], ["none"], [7]]
        chosen = tf.io.decode_csv(x, defaults[1:], select_cols=[1, 2])
        return [tf.io.decode_csv(x, defaults, na_value="b"), chosen]

    words = noise(600, [b"a", b"b", b" ", b"\0", b"\xff"], 2)
    numbers = [number if n % 9 else b"" for n, number in enumerate(decimals(600, 9, True))]
    rows = [b"%s,%s,%s" % (x, word, b"3" * (len(word) % 2)) for x, word in zip(numbers, words, strict=True)]
    for last in (b",,", b'1,"a,b",2'):
        check(build, np.array([*rows, last], object), shapes=ONCE, tolerance=0)
    for last in (b"1,a", b"", b"1,a\n,2"):
        check_rejects(build, np.array([*rows, last], object), match="field")


def made_up_patterns(count):
    rng = np.random.default_rng(count)
    members = [*"ab7 .}", r"\w", r"\s", r"\D", r"\.", "[^a]", "[a-z,]", "[[:punct:]]", r"\pL", r"\p{Greek}"]
    times = [*[""] * 6, "*", "+", "?", "*?", "+?", "??", "{2}", "{0,2}", "{1,}"]

    def piece(depth):
        if (kind := rng.integers(8)) == 0:
            return rng.choice(["^", "$", r"\b", r"\b", r"\z", "|"])
        if kind == 1 and depth:
            return rng.choice(["(", "(?:"]) + pattern(depth - 1) + rng.choice([")", ")?"])
        return rng.choice(members) + rng.choice(times)

    def pattern(depth):
        return "".join(piece(depth) for _ in range(rng.integers(1, 5)))

    return [pattern(2) for _ in range(count)]


def test_simple_patterns_in_python(monkeypatch):
    def build(x, pattern):
        rewrites = [("", True), (r"%s\\", True), (r"<\0%\\>", False), (r"\1\0", True)]
        changed = [S.regex_replace(x, pattern, *rewrite) for rewrite in rewrites]
        return S.regex_full_match(x, pattern), *changed

    used, sort_out = set(), SimplePattern.sort_out
    monkeypatch.setattr(SimplePattern, "sort_out", lambda self, x: used.add(self) or sort_out(self, x))
    case = Case(build, [noise(600, [*ASCII, b"\v", b"\0", b".", "é".encode()], 5), np.array(b"a")], "dynamic")
    predict, (texts, _) = case.compile(), case.feeds.values()
    for pattern in [*made_up_patterns(150), "(a+)+b", "a{,2}", "a{02}", r"(?i)z", r"\Ba"]:
        got = predict(dict(zip(case.feeds, [texts, pattern], strict=True)))
        for ours, theirs in zip(got.values(), build(texts, tf.constant(pattern)), strict=True):
            assert ours.tolist() == theirs.numpy().tolist(), pattern
    assert len(used) > 90


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint64"])
def test_many_integers_as_text(dtype):
    def build(x):
        return S.as_string(x), S.to_hash_bucket_fast(S.as_string(x), 1000), S.as_string(x, width=4)

    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    x = rng.integers(limits.min, limits.max, 600, dtype) >> rng.integers(0, limits.bits, 600, dtype)
    x[:4] = limits.min, limits.max, 0, 100
    for numbers in (x.reshape(2, -1), x % 101 * 99):
        check(build, numbers, shapes=ONCE)


def test_lookups_of_scattered_integers():
    keys = np.unique(np.random.default_rng(0).integers(-(2**63), 2**63 - 1, 900))

    def build(x):
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, keys // 3), -1).lookup(x)

    check(build, np.stack([keys, keys + 1, keys[::-1]]), shapes=ONCE)
