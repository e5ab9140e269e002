"""Graphs with the ops of TensorFlow Text, and random inputs for them.

`make test-slow` compares them with the library itself. The quick tests replay a few results, which
tools/record_text_results.py stores together with the graphs.
"""

import io
import json
import random
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import numpy as np

RECORDED = Path(__file__).parents[1] / "ops/text/recorded.tar.xz"

SENTENCE = "the a cat cats sat on mat un believ able ing naïve café Straße ΟΔΟΣ привет 한국어 日本語"
WORDS = [*SENTENCE.split(), "it's", "we'll"]
PARTS = [
    WORDS,
    [" "],
    [" "],
    [*"abcstu#", "##", "[UNK]", "[unused1]", "'t", "'re", "'ve", "'m", "'d", "'S"],
    [
        *".,!?()'\"<>-:;…。」」«»¿",
        "...",
        "''",
        "U.S.",
        "A.",
        ":-)",
        ":)",
        "D:",
        "o.o",
        "O.O",
        ">.<",
        ":-.",
        "<3",
    ],
    [*"\t\n\r\0\x1f\x7f\x85\xa0\xad\u1680\u2003\u200b\u2028\u3000\ufeff\ufffd▁", "  "],
    [*"\u0300\u0301\u0307\u0316\u0323\u0327\u0334\u0340\u0344\u0345\u05b0\u093c\u0f71\u0f73\u3099\uff9e"],
    [*"eAÅİ\u017fẞǅﬁ½ΐᾳẛạ가각\u1100\u1161\u11a8\u3131\u314f\u0b47\u0b3e\u0958\u2126\ufdfaｶ㈱😀"],
    [
        *"\u1c89\ua7cb\U00010d50\U000105d2\U00011382\U000113c2\U000113c9\U0001611e\U0001ccd6\U0001e030\U000e0100"
    ],
]
INVALID = [
    b"\xff",
    b"\x80",
    b"\xc3",
    b"\xe2\x80",
    b"\xf0\x9f\x98",
    b"\xc0\xaf",
    b"\xed\xa0\x80",
    b"\xf4\x90\x80\x80",
]
VOCABULARY = [
    *["[UNK]", *WORDS[:-2], *"abstu#.,'日\u2028", "ca", "привет", "na"],
    *[f"##{piece}" for piece in [*"abcst#,é本\u2028", "at", "able", "believ", "ing", "abc"]],
]
VOCABULARY = list(dict.fromkeys(VOCABULARY))


def odd_text(dice, invalid=True, nul=True):
    groups = dice.sample(PARTS, dice.randint(1, len(PARTS)))
    parts = [dice.choice(dice.choice(groups)).encode() for _ in range(dice.choice([0, 1, 2, 4, 8, 16, 30]))]
    if dice.random() < 0.2:
        code = dice.randrange(dice.choice([0x600, 0x3400, 0x20000, 0x110000]))
        parts.insert(dice.randint(0, len(parts)), chr(code).encode(errors="ignore"))
    while invalid and dice.random() < 0.2:
        parts.insert(dice.randint(0, len(parts)), dice.choice(INVALID))
    return b"".join(parts) if nul else b"".join(parts).replace(b"\0", b"")


def texts(dice, count, **options):
    return [np.array([odd_text(dice, **options) for _ in range(count)], object)]


clean_texts = partial(texts, invalid=False, nul=False)


def ragged_numbers(dice, count, high, longest=8, dtype=np.int32):
    splits = np.cumsum([0] + [dice.randint(0, longest) for _ in range(count)])
    return [np.array([dice.randrange(high) for _ in range(splits[-1])], dtype), splits]


def ids(high):
    return partial(ragged_numbers, high=high)


def segments(dice, count):
    return [np.int32(dice.randint(0, 16)), *(a for _ in range(3) for a in ragged_numbers(dice, count, 4))]


def whole_numbers(dice, *shape, values=range(4), dtype=np.float32):
    return np.array(dice.choices(values, k=int(np.prod(shape))), dtype).reshape(shape)


@cache
def sentencepiece_model(**options):
    import sentencepiece

    dice, file = random.Random(0), io.BytesIO()
    lines = [" ".join(dice.choices([*WORDS, *".,!"], k=9)) for _ in range(200)]
    settings = {
        "vocab_size": 100 + 256 * options.get("byte_fallback", 0),
        "hard_vocab_limit": False,
        **options,
    }
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=file, minloglevel=2, num_threads=1, **settings
    )
    return file.getvalue()


class Lazy:
    """A module that is imported on first use."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, name):
        return getattr(import_module(self._name), name)


tf, text = Lazy("tensorflow"), Lazy("tensorflow_text")
CASES = {}  # by name: a function that builds the graph, and one that draws its inputs


def case(draw=texts, **variants):
    def register(build):
        for name, options in (variants or {"": {}}).items():
            CASES[f"{build.__name__} {name}".strip()] = partial(build, **options), draw

    return register


def rows(values, splits):
    return tf.RaggedTensor.from_row_splits(values, splits, validate=False)


def raw_ops(module):
    return getattr(import_module(f"tensorflow_text.python.ops.{module}"), f"gen_{module}")


def table(words=VOCABULARY):
    contents = tf.lookup.KeyValueTensorInitializer(words, np.arange(len(words)))
    return tf.lookup.StaticVocabularyTable(contents, 1)


@case()
def case_fold(x):
    return text.case_fold_utf8(x)


@case(**{form: {"form": form} for form in ("NFC", "nfd", "NFKC", "NFKD")})
def normalize(x, form):
    result, offsets_map = text.normalize_utf8_with_offsets_map(x, form)
    offsets = tf.ragged.range(tf.constant(-1, tf.int64), tf.cast(tf.strings.length(result), tf.int64) + 2)
    return text.normalize_utf8(x, form), result, text.find_source_offsets(offsets_map, offsets)


def marks(dice, count):
    groups = [PARTS[6], PARTS[7], PARTS[8], [*"\u1100\u1161\u11a8가\u0301\u0334\u0316"]]
    found = [
        dice.choices(dice.choice(groups) + dice.choice(groups), k=dice.randint(2, 6)) for _ in range(count)
    ]
    return [np.array(["".join(characters).encode() for characters in found], object)]


for name in list(CASES):
    CASES[f"{name} marks"] = CASES[name][0], marks

PATTERNS = {
    "classes": {"pattern": r"\s+|[!-/]|\p{P}|é|[[:upper:]\]]", "kept": r"\p{P}|  |\n"},
    "runs": {"pattern": r"[^\pL\s]+|\s+|\[unused\d+\]", "kept": r"\S+"},
    "overlapping": {"pattern": r"a|[a-t]+", "kept": ".."},
    "anchors": {"pattern": r"^.|\bs|(t)$| ?\p{Lu}+", "kept": r"(?i)[a-z]"},
}


@case(**PATTERNS)
def regex_split(x, pattern, kept):
    return text.regex_split_with_offsets(x, pattern, kept)


@case(clean_texts, **PATTERNS)
def regex_split_valid(x, pattern, kept):
    return text.regex_split_with_offsets(tf.strings.regex_replace(x, "unused", ""), pattern, kept)


@case(clean_texts, lower={"lower_case": True}, cased={"preserve_unused_token": True, "keep_whitespace": True})
def bert(x, **options):
    return text.BertTokenizer(table(), **options).tokenize_with_offsets(x)


@case(
    usual={},
    limits={"max_bytes_per_word": 9, "max_chars_per_token": 2},
    characters={"split_unknown_characters": True, "suffix_indicator": "#"},
    no_unknown={"split_unknown_characters": True, "unknown_token": None, "max_bytes_per_word": 20},
)
def wordpiece(x, **options):
    return text.WordpieceTokenizer(table(), token_out_type=tf.string, **options).tokenize_with_offsets(x)


@case(cased={"lower": False}, lower={"lower": True})
def fast_normalizer(x, lower):
    normalizer = text.FastBertNormalizer(lower)
    return normalizer.normalize(x), normalizer.normalize_with_offsets(x)


@case(
    words={"no_pretokenization": True, "max_bytes_per_word": 12},
    text={},
    unmarked={"no_pretokenization": True, "suffix_indicator": ""},
    short={"max_bytes_per_word": 2},
    spaced={"more": ["a c", "## t", "\ts"]},
    marked={"suffix_indicator": "u", "more": ["uat", "us", "ub"]},
)
def fast_wordpiece(x, more=(), **options):
    model = text.FastWordpieceTokenizer([*VOCABULARY, *more], **options)._model
    return raw_ops("fast_wordpiece_tokenizer").fast_wordpiece_tokenize_with_offsets(x, model)


@case(ids(len(VOCABULARY)))
def fast_wordpiece_detokenize(*x):
    options = {"no_pretokenization": True, "support_detokenization": True}
    return text.FastWordpieceTokenizer(VOCABULARY, **options).detokenize(rows(*x))


PLAIN = {"normalization_rule_name": "identity"}
MODELS = {
    "unigram": {"model": {}},
    "marks": {"model": PLAIN, "add_bos": True, "add_eos": True, "reverse": True},
    "spaces": {
        "model": {**PLAIN, "remove_extra_whitespaces": False, "add_dummy_prefix": False},
        "add_eos": True,
    },
}
MORE_MODELS = {
    "bytes": {"model": {**PLAIN, "model_type": "bpe", "byte_fallback": True, "user_defined_symbols": "##"}},
    "kept_spaces": {"model": {**PLAIN, "remove_extra_whitespaces": False}, "add_bos": True},
}


@case(
    **MODELS, **MORE_MODELS, n_best={"model": PLAIN, "return_nbest": True, "nbest_size": 3, "add_eos": True}
)
def sentencepiece(x, model, **options):
    tokenizers = [
        text.SentencepieceTokenizer(sentencepiece_model(**model), kind, **options)
        for kind in (tf.int32, tf.string)
    ]
    return [(each.tokenize(x), each.tokenize_with_offsets(x), each.string_to_id(x)) for each in tokenizers]


@case(ids(60), **MODELS, **MORE_MODELS)
def sentencepiece_detokenize(values, splits, model, **options):
    tokenizer = text.SentencepieceTokenizer(sentencepiece_model(**model), **options)
    x = rows(values * values % tokenizer.vocab_size() + values % 2, splits) % tokenizer.vocab_size()
    return tokenizer.detokenize(x), tokenizer.id_to_string(x)


@case(**MODELS, **MORE_MODELS)
def sentencepiece_round_trip(x, model, **options):
    tokenizer = text.SentencepieceTokenizer(sentencepiece_model(**model), tf.string, **options)
    return tokenizer.detokenize(tokenizer.tokenize(x))


@case(**MODELS, kept_spaces=MORE_MODELS["kept_spaces"])
def fast_sentencepiece(x, model, **options):
    tokenizer = text.FastSentencepieceTokenizer(sentencepiece_model(**model), **options)
    return tokenizer.tokenize(x), tokenizer.detokenize(tokenizer.tokenize(x))


@case(whole={}, endings={"split_end_punctuation": True}, shortest={"prob": 100})
def phrases(x, **options):
    words = ["<UNK>", *WORDS, "the cat", "a cat sat", "it", "'s", "'ll", "'t", "'d", "!", ".", "cat .", "a a"]
    tokenizer = text.PhraseTokenizer(words, **options)
    found = raw_ops("phrase_tokenizer").phrase_tokenize(x, tokenizer._model)
    return found, tokenizer.detokenize(tokenizer.tokenize(x))


@case()
def whitespace(x):
    codes = tf.strings.unicode_decode(x, "UTF-8")
    old = raw_ops("whitespace_tokenizer").whitespace_tokenize_with_offsets(codes.values, codes.row_splits)
    return text.WhitespaceTokenizer().tokenize_with_offsets(x), old


@case(dropped={"keep": False}, kept={"keep": True})
def scripts(x, keep):
    return text.UnicodeScriptTokenizer(keep).tokenize_with_offsets(x)


def labelled_texts(dice, count):
    (x,) = texts(dice, count)
    return [x + b"abc", whole_numbers(dice, count, 250, 2)]


@case(labelled_texts, forced={"force": True}, free={"force": False})
def labels(x, logits, force):
    by_labels = text.SplitMergeTokenizer().tokenize_with_offsets(x, tf.cast(logits[..., 0], tf.int32), force)
    return by_labels, text.SplitMergeFromLogitsTokenizer(force).tokenize_with_offsets(x, logits)


@case()
def bytes_and_bits(x):
    _, starts, ends = text.WhitespaceTokenizer().tokenize_with_offsets(x)
    pieces = text.ByteSplitter().split_by_offsets(x, tf.cast(starts, tf.int32), tf.cast(ends, tf.int32))
    return text.ByteSplitter().split_with_offsets(x), pieces, text.utf8_binarize(x, 2, 35, -7)


def punctuation(dice, count):
    return [
        np.array(["".join(dice.choices([*PARTS[4], *" aS"], k=9)).encode() for _ in range(count)], object)
    ]


for name, draw in {"": texts, " punctuation": punctuation}.items():
    CASES[f"sentences{name}"] = (
        lambda x: raw_ops("state_based_sentence_breaker_op").sentence_fragments_v2(x),
        draw,
    )


def flagged_tokens(dice, count):
    choices = [word.encode() for word in [*PARTS[4], *WORDS[:9]]] + INVALID[:1]
    numbers, splits = ragged_numbers(dice, count, len(choices), 12)
    flags = whole_numbers(dice, len(numbers), values=[0, 0, 0, 1, 0x80, 0x100], dtype=np.int64)
    return [np.array(choices, object)[numbers], flags, splits]


@case(flagged_tokens)
def sentences_of_tokens(words, flags, splits):
    return text.sentence_fragments(rows(words, splits), *[rows(flags, splits)] * 3)


@case(segments)
def trimmer(budget, *x):
    given = [rows(values, splits) for values, splits in zip(x[::2], x[1::2], strict=True)]
    trimmer = text.RoundRobinTrimmer(budget)
    return trimmer.trim(given), trimmer.generate_mask(given), trimmer.trim([tf.strings.as_string(given[0])])


@case()
def ngrams(x):
    words, join = tf.strings.split(x), partial(text.ngrams, reduction_type=text.Reduction.STRING_JOIN)
    dense = tf.stack([x, x + "a", "b" + x], 1)
    return (
        join(words, 2),
        join(tf.strings.bytes_split(words), 3, string_separator=""),
        join(dense, 2),
        join(dense, 5),
    )


@case(segments, usual={"alpha": 0.3}, tensor2tensor={"alpha": -1})
def rouge(_, *x, alpha):
    return text.metrics.rouge_l(rows(*x[:2]), rows(*x[2:4]), alpha)


def spans(dice, count):
    found = []
    for longest in (6, 3):
        lengths, splits = ragged_numbers(dice, count, 4, longest)
        starts = [start for size in np.diff(splits) for start in sorted(dice.choices(range(12), k=size))]
        found += [np.int32(starts), np.int32(starts) + lengths, splits]
    tags = [b"O", b"B-x", b"I-y", b"E-z", b"S-w", b"?", b"B-"]
    return [*found, whole_numbers(dice, len(found[0]), values=tags, dtype=object)]


@case(spans, loose={"strict": False}, strict={"strict": True})
def span_tags(starts, ends, splits, firsts, lasts, span_splits, tags, strict):
    tokens = rows(starts, splits), rows(ends, splits)
    given = [rows(values, span_splits) for values in (firsts, lasts, tf.strings.as_string(lasts))]
    return text.offsets_to_boise_tags(*tokens, *given, strict), text.boise_tags_to_offsets(
        *tokens, rows(tags, splits)
    )


def state_scores(dice, count):
    lengths = whole_numbers(dice, count, values=range(6), dtype=np.int32)
    allowed = whole_numbers(dice, 4, 4, values=[0, 1, 1], dtype=bool)
    return [whole_numbers(dice, count, 5, 3) / 3, lengths, allowed, whole_numbers(dice, 4, 4) / 7]


@case(state_scores, sums={"use_log_space": True}, products={"use_log_space": False})
def constrained(scores, lengths, allowed, weights, **options):
    constraints = [(allowed, weights, True), (None, weights[1:, 1:], False), (allowed[1:, 1:], None, False)]
    return [
        decode(scores, lengths, *matrices, use_start_and_end_states=has_ends, **options)
        for decode in (text.greedy_constrained_sequence, text.viterbi_constrained_sequence)
        for *matrices, has_ends in constraints
    ]


def arc_scores(dice, count):
    scores = whole_numbers(dice, count, 6, 6, values=[-np.inf, 0, 1, 2, 3, 0.1, 7.3])
    scores[:, :, 0] = np.maximum(scores[:, :, 0], -3)
    return [whole_numbers(dice, count, values=range(1, 7), dtype=np.int32), scores]


@case(arc_scores)
def spanning_tree(counts, scores):
    whole = tf.cast(tf.maximum(scores, -9), tf.int32)
    return [text.max_spanning_tree(counts, x, forest) for x in (scores, whole) for forest in (False, True)]


class Comparison:
    """One case's graph in TensorFlow, for inputs of any size."""

    def __init__(self, name):
        from support.oracle import Case

        build, self.draw = CASES[name]
        self.case = Case(build, self.draw(random.Random(0), 1), "dynamic")

    def run(self, inputs):
        self.case.feeds = dict(zip(self.case.feeds, inputs, strict=True))
        return self.case.tensorflow()


def to_json(arrays):
    def plain(array):
        return (
            [item.decode("latin-1") for item in array.flat]
            if array.dtype == object
            else array.ravel().tolist()
        )

    return json.dumps([[array.dtype.name, array.shape, plain(array)] for array in map(np.asarray, arrays)])


def from_json(data):
    return [
        np.array([item.encode("latin-1") for item in items] if dtype == "object" else items, dtype).reshape(
            shape
        )
        for dtype, shape, items in json.loads(data)
    ]
