"""The layers for categories and text, as families for a `Sweep`."""

from itertools import product

import numpy as np
from support.keras_sweeps import one_of

WORDS = ["a", "b", "cat", "été", "two words", "", "[UNK]", "other", "zebra"]
NUMBERS = [0, 1, 3, 7, -1, 12, 40, -5]
TEXTS = ["The cat, the hat!", "", "a  cat\tsat\non it", "Été à Paris", "it's a dog-eat-dog world", "cat"]


def _small(rng, shape):
    return rng.integers(0, 5, shape)


def categories(s):
    add, x, s.can_export = s.add, s.input(3), False
    s.sizes = ((4, 1), (2, 1))  # called eagerly, tf_keras takes a batch of one id for a column
    ids, one_id = s.input(4, dtype="int32", values=_small), s.input(1, dtype="int64", values=_small)
    words, word = (s.input(n, dtype="string", values=one_of(WORDS)) for n in (3, 1))
    for mode, given in product(("one_hot", "multi_hot", "count"), (ids, one_id)):
        if s.is_new or mode != "one_hot" or given is one_id:
            add("CategoryEncoding", given, 5, mode)
            add("Hashing", given, 4, output_mode=mode)
            add("Discretization", x if given is ids else s.input(1), [-0.5, 0.0, 1.0], output_mode=mode)
    add("CategoryEncoding", s.input(dtype="int32", values=_small), 5, "one_hot")
    add("CategoryEncoding", s.input(2, values=_small), 5, "multi_hot")
    add("CategoryEncoding", ids, 5, "count", call={"count_weights": s.input(4)})
    add("Discretization", x, [-0.5, 0.0, 1.0])
    add("Discretization", ids, [1.0, 2.5])
    adapted = s.layers.Discretization(num_bins=4)
    adapted.adapt(np.linspace(-2, 2, 50, dtype="float32"))
    s.keep(adapted(x), "adapted")
    add("Hashing", words, 7)
    add("Hashing", words, 7, mask_value="", salt=3)
    add("Hashing", ids, 7, mask_value=0, salt=[1, 2])
    add("HashedCrossing", (word, one_id), 9)
    add("HashedCrossing", (one_id, one_id), 5, "one_hot")


def _lookups(s, make):
    for name, values, dtype in (("StringLookup", WORDS, "string"), ("IntegerLookup", NUMBERS, "int64")):
        many, one = (s.input(n, dtype=dtype, values=one_of(values)) for n in (4, 1))
        known, mask = (WORDS[:5], "") if dtype == "string" else ([7, 3, 1, 12], 0)
        for options in (
            {},
            {"mask_token": mask, "num_oov_indices": 3},
            {"output_mode": "one_hot"},
            {"output_mode": "multi_hot", "mask_token": mask, "num_oov_indices": 2},
            {"output_mode": "count", "max_tokens": 9, "pad_to_max_tokens": True},
            {"output_mode": "tf_idf"},
        ):
            given = one if options.get("output_mode") == "one_hot" else many
            s.keep(make(getattr(s.layers, name), known, options)(given), f"{name} {options}")
        inverse = make(getattr(s.layers, name), known, {"invert": True, "mask_token": mask})
        s.keep(inverse(s.input(3, dtype="int64", values=one_of(range(9)))), f"{name} inverted")


def _vectorizations(s, make):
    column, row = (s.input(*shape, dtype="string", values=one_of(TEXTS)) for shape in ((1,), ()))
    for options in (
        {},
        {"output_sequence_length": 4, "max_tokens": 30},
        {"standardize": "lower", "ngrams": 2},
        {"standardize": None, "split": "character", "output_sequence_length": 6},
        {"standardize": "strip_punctuation", "output_mode": "multi_hot", "ngrams": (1, 3)},
        {"output_mode": "count", "max_tokens": 30, "pad_to_max_tokens": True},
        {"output_mode": "tf_idf"},
    ):
        s.keep(make(s.layers.TextVectorization, options)(column), f"{options}")
    s.keep(s.layers.TextVectorization(split=None, vocabulary=["cat", "the cat the hat"])(column), "not split")
    ids = s.keep(make(s.layers.TextVectorization, {"output_sequence_length": 5})(row), "a row")
    s.add("GRU", s.layers.Embedding(40, 3, mask_zero=True)(ids), 2)


def given_vocabularies(s):
    def make(kind, known, options):
        weights = (
            {"idf_weights": [0.5 + n for n in range(len(known))]} if "tf_idf" in options.values() else {}
        )
        return kind(vocabulary=known, **weights, **options)

    s.can_export = False
    _lookups(s, make)
    _vectorizations(s, lambda kind, options: make(kind, ["cat", "the", "a", "the cat", "été", "t"], options))


def adapted_vocabularies(s):
    def adapt(kind, data, options):
        layer = kind(**options)
        layer.adapt(np.array(data))
        return layer

    s.formats, s.can_export = ("model.keras",), False  # no other format holds an adapted vocabulary
    _lookups(s, lambda kind, known, options: adapt(kind, [known[:3], known[1:4], known[:3][::-1]], options))
    _vectorizations(s, lambda kind, options: adapt(kind, [[text] for text in TEXTS[:5]], options))
