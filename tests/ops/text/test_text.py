"""The ops of TensorFlow Text, on graphs and results that were recorded with the library."""

import pickle
import random
import struct
import tarfile
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from support.text_cases import CASES, INVALID, RECORDED, from_json

import tfthaw
from fuzz import tokenizers
from tfthaw.formats.strings import object_array
from tfthaw.ops.registry import all_ops
from tfthaw.ops.text import batches, fast_wordpiece, regex_split, sentencepiece
from tfthaw.ops.text.flatbuffer import Record
from tfthaw.ops.text.lattice import Lattice
from tfthaw.ops.text.library_search import LibrarySearch
from tfthaw.ops.text.trie import Trie
from tfthaw.proto import MetaGraphDef


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    with tarfile.open(RECORDED) as archive:
        for entry in archive:
            (folder / entry.name).parent.mkdir(exist_ok=True)
            (folder / entry.name).write_bytes(archive.extractfile(entry).read())
    return folder


def load(folder):
    """The function from a list of arrays to another, and the recorded lists."""
    inputs, outputs = (from_json((folder / f"{side}.json").read_text()) for side in ("inputs", "outputs"))
    names = [f"input{n}:0" for n in range(len(inputs))], [f"output{n}:0" for n in range(len(outputs))]
    return tfthaw.load(folder / "graph.meta").compile(inputs=names[0], outputs=names[1]), inputs, outputs


def call(function, *inputs):
    return list(function({f"input{n}:0": array for n, array in enumerate(inputs)}).values())


def assert_gives(function, inputs, outputs):
    for got, want in zip(call(function, *inputs), outputs, strict=True):
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, 1e-6, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_recorded_results(recorded, name):
    function, inputs, outputs = load(recorded / name)
    assert_gives(function, inputs, outputs)
    if len(inputs) == 1:
        for texts in (inputs[0][:0], object_array([b"", b""])):
            assert [array.ndim for array in call(function, texts)] == [array.ndim for array in outputs]


def test_every_op_is_in_a_recorded_graph(recorded):
    graphs = [MetaGraphDef.FromString(file.read_bytes()).graph_def for file in recorded.glob("*/graph.meta")]
    ours = {name for name, op in all_ops().items() if op.function.__module__.startswith("tfthaw.ops.text")}
    assert ours <= {node.op for graph in graphs for node in graph.node}


@pytest.mark.parametrize(
    "name",
    [
        "bert lower",
        "fast_wordpiece words",
        "sentencepiece marks",
        "fast_sentencepiece unigram",
        "normalize NFC",
    ],
)
def test_a_function_pickles(recorded, name):
    function, inputs, outputs = load(recorded / name)
    call(function, *inputs)
    assert_gives(pickle.loads(pickle.dumps(function)), inputs, outputs)


def test_an_id_outside_the_vocabulary_is_rejected(recorded):
    function, *_ = load(recorded / "fast_wordpiece_detokenize")
    for wrong in (-1, 10**6):
        with pytest.raises(tfthaw.ExecutionError, match="is not among"):
            call(function, np.int32([wrong]), np.int64([0, 1]))


def test_row_splits_are_checked(recorded):
    function, *_ = load(recorded / "fast_wordpiece_detokenize")
    with pytest.raises(tfthaw.ExecutionError, match="row splits"):
        call(function, np.int32([1]), np.int64([0, 2]))


def test_a_pattern_that_matches_nothing_is_an_error_and_no_hang():
    with pytest.raises(tfthaw.ExecutionError, match="hangs"):
        regex_split.split(object_array([b"ab"]), *(np.array(p, object) for p in (b"(x*)", b"")))


def seed(check):
    return next(
        fields[1] for fields in tokenizers.tokenizer_seeds(None) if tokenizers.KINDS[fields[0][0]][0] is check
    )


def test_sampling_gives_many_ways_to_spell_one_text():
    tokenizer, no = sentencepiece.Tokenizer(seed(tokenizers.pieces)), np.array(False)
    encode = sentencepiece.Encoder(tokenizer, gives_pieces=False, gives_offsets=False, gives_n_best=False)
    texts = object_array([b"the cats sat"] * 200)
    ids, splits = encode(texts, np.int32([-1, 1] * 100), np.array(0.1), no, no, no)
    rows = [tuple(row) for row in batches.rows_of(ids, splits)]
    assert len(Counter(rows[::2])) > 1 == len(Counter(rows[1::2]))
    assert tokenizer.detokenize(ids, splits, no, no, no).tolist() == texts.tolist()


def lattice_of(pieces, scores):
    """With the unknown score that TensorFlow Text gives a model."""
    prefixes = sorted({piece[:size] for piece in pieces for size in range(len(piece) + 1)})
    bases = {prefix: 256 * (number + 1) for number, prefix in enumerate(prefixes)}
    units = np.full(256 * (len(prefixes) + 1), 2**31, np.uint32)
    for prefix, base in bases.items():
        place = bases[prefix[:-1]] ^ prefix[-1] if prefix else 0
        units[place] = (place ^ base) << 10 | (prefix in pieces) << 8 | (prefix[-1] if prefix else 0)
        if prefix in pieces:
            units[base] |= pieces.index(prefix)
    return Lattice(Trie(units), np.float32(scores), np.float32(scores).min() - np.float32(10))


@pytest.mark.parametrize("scale", [0, 1, 10, 1000])
def test_the_library_finds_the_lattices_paths(scale):
    """Runs of one letter tie but for rounding, and the largest scale passes the library's limit."""
    dice = random.Random(scale)
    pieces = [
        piece.encode() for piece in ["a", "b", "aa", "ab", "ba", "aaa", "é", "éé", "\ufffd", "日本", "<a"]
    ]
    lattice = lattice_of(pieces, [-scale * dice.uniform(1, 2) for _ in pieces])
    parts = [*pieces, b"z", b" ", b"\0", b"\1", b"<unk>", "日".encode(), "😀".encode(), *INVALID]
    texts = [
        b"".join(dice.choices(dice.sample(parts, 3) + pieces[:3], k=dice.choice([0, 1, 5, 40, 200])))
        for _ in range(300)
    ]

    def paths(search):
        rows = batches.rows_of(*search(texts))
        return [[b for a, b in pairwise([None, *row]) if not a == b == lattice.unknown] for row in rows]

    assert paths(LibrarySearch.of(lattice).search) == paths(lattice.search)


@pytest.mark.parametrize(("piece", "score"), [(b"\xff", -1), (b"a\0", -1), (b"b" * 121, -1), (b"b", 1)])
def test_an_unusual_model_is_kept_from_the_library(piece, score):
    assert LibrarySearch.of(lattice_of([b"a", piece], [-1, score])) is None


def test_a_cycle_of_failure_links_ends():
    model = bytearray(seed(tokenizers.wordpiece))
    links = Record(bytes(model)).vector(1, "(2,)<u4")
    start = model.find(links.tobytes())
    model[start : start + links.nbytes] = bytes(links.nbytes)
    with pytest.raises(tfthaw.FormatError, match="cycle"):
        fast_wordpiece.Tokenizer(bytes(model)).tokenize(object_array([b"zzz"]))


def test_a_cycle_in_a_trie_meets_the_limit():
    units = np.zeros(256, np.uint32)
    units[ord("a")] = ord("a") << 10 | ord("a")  # its base is the root's
    with pytest.raises(tfthaw.LimitError, match="overlap"):
        Trie(units).matches(b"a" * 5000, np.array([0, 5000]))


def test_strings_that_share_their_bytes_cannot_multiply_a_model():
    count, table = 500, struct.pack("<IHHHxxiI", 12, 6, 8, 4, 8, 4)
    references = [4 * (count - n) for n in range(count)]
    model = table + struct.pack(f"<{count + 2}I", count, *references, 1000) + bytes(1000)
    with pytest.raises(tfthaw.FormatError, match="longer than itself"):
        Record(model).strings(0)


def test_a_memo_is_bounded():
    memo, dice = batches.Memo(len), random.Random(0)
    for size in [4] * (batches.KEPT_RESULTS + 9) + [500] * 3000 + [10**6]:
        assert memo[dice.randbytes(size)] == size
        assert len(memo) <= batches.KEPT_RESULTS
    assert sum(map(len, memo)) <= batches.KEPT_KEY_LENGTH + 500
