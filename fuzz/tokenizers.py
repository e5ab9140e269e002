"""The fuzz target for the models of tokenizers. An input is the model's kind, its bytes, and texts."""

import tarfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from tfthaw import ExecutionError
from tfthaw.formats.attrs import to_python
from tfthaw.formats.strings import object_array
from tfthaw.ops.text import fast_normalizer, fast_sentencepiece, fast_wordpiece, phrases, sentencepiece
from tfthaw.proto import MetaGraphDef

RECORDED = Path(__file__).parents[1] / "tests/ops/text/recorded.tar.xz"
IDS, SPLITS, YES = np.int32([3, 0, 1, 2, 5]), np.int64([0, 2, 2, 5]), np.array(True)
TEXTS = [b"the cats sat, unbelievable", b"", b"##", "naïve 日本語\u2028".encode() + b"\xff\0"]


def wordpiece(model, texts):
    tokenizer = fast_wordpiece.Tokenizer(model)
    for tokenizer._splits_words in (False, True):  # a model that says so itself is too large to be a seed
        ids, splits, *places = tokenizer.tokenize(texts)
        assert len(tokenizer.pieces(texts, ids, splits, *places)) == splits[-1]
    with suppress(ExecutionError):
        fast_wordpiece.Detokenizer(model).detokenize(IDS, SPLITS)


def normalizer(model, texts):
    results, offsets, _ = fast_normalizer.Normalizer(model).normalize(texts, with_offsets=True)
    assert len(offsets) == sum(map(len, results)) + len(texts)


def phrase(model, texts):
    tokenizer = phrases.Tokenizer(model)
    tokenizer.tokenize(texts)
    tokenizer.detokenize(IDS, SPLITS)


def pieces(model, texts):
    tokenizer = sentencepiece.Tokenizer(model)
    encode = sentencepiece.Encoder(tokenizer, gives_pieces=False, gives_offsets=True, gives_n_best=False)
    ids, splits, *_ = encode(texts, np.array(0), np.array(1.0), YES, YES, YES)
    tokenizer.detokenize(ids, splits, YES, YES, YES)


def fast_pieces(model, texts):
    fast_sentencepiece.Tokenizer(model).tokenize(texts, YES, YES, YES)


def fast_text(model, texts):
    fast_sentencepiece.Detokenizer(model).detokenize(IDS, SPLITS)


# What reads a model, the recorded graph that holds one, and which of its models that is.
KINDS = [
    (wordpiece, "fast_wordpiece_detokenize", 0),
    (normalizer, "fast_normalizer cased", 0),
    (phrase, "phrases endings", 0),
    (pieces, "sentencepiece marks", 0),
    (fast_pieces, "fast_sentencepiece marks", 0),
    (fast_text, "fast_sentencepiece marks", 1),
]


def fuzz_tokenizer(fields, folder):
    kind, model, *texts = [*fields, b""]
    KINDS[sum(kind) % len(KINDS)][0](model, object_array(texts))


def tokenizer_seeds(folder):
    with tarfile.open(RECORDED) as archive:
        graphs = {entry.name: archive.extractfile(entry).read() for entry in archive}
    for number, (_, name, position) in enumerate(KINDS):
        nodes = MetaGraphDef.FromString(graphs[f"{name}/graph.meta"]).graph_def.node
        values = [
            to_python(node.attr[key]) for node in nodes for key in ("value", "model") if key in node.attr
        ]
        models = [bytes(value) for value in values if isinstance(value, bytes) or value.dtype == np.uint8]
        yield [bytes([number]), models[position], *TEXTS]
