import os
import tracemalloc

import numpy as np
import pytest
from support.checkpoint_files import entry, write_by_hand, write_with_tensorflow

from fuzz import checkpoints as fuzz
from tfthaw import FormatError, TfthawError, dtypes, load_checkpoint, save_checkpoint
from tfthaw.formats import wire
from tfthaw.formats.ckpt.slices import from_extents, slice_key
from tfthaw.formats.tensors import from_shape
from tfthaw.proto import SavedTensorSlices


def damaged_forms(data):
    yield from (data[:size] for size in range(len(data)))
    for bit in range(8 * len(data)):
        yield (int.from_bytes(data) ^ 1 << bit).to_bytes(len(data))


@pytest.mark.parametrize("version", [1, 2])
def test_every_truncation_and_flipped_bit_is_caught(tmp_path, version):
    tensors = {"f": np.float32([1, 2]), "s": np.array([b"ab", b""], object)}
    if version == 1:
        write_with_tensorflow(tmp_path / "ckpt", tensors, version)
    else:
        save_checkpoint(
            tmp_path / "ckpt", {**tensors, "v": fuzz.VALUES["v"], "p": [1, 2]}, partitions={"p": [2]}
        )
    for file in load_checkpoint(tmp_path / "ckpt").files:
        whole = file.read_bytes()
        with file.open("r+b", buffering=0) as stream:
            for data in [*damaged_forms(whole), whole]:
                stream.seek(0)
                stream.truncate(stream.write(data))
                for mmap in (False, True) if data != whole else ():
                    with pytest.raises(TfthawError):
                        dict(load_checkpoint(tmp_path / "ckpt", mmap=mmap))


def test_every_problem_is_reported_and_the_rest_stays_readable(tmp_path):
    prefix = save_checkpoint(tmp_path / "ckpt", dict.fromkeys("abcdef", np.int64(1)), max_shard_size=16)
    _, first, second, third = load_checkpoint(prefix).files
    first.write_bytes(b"\2" + first.read_bytes()[1:])
    second.unlink()
    os.truncate(third, 12)
    checkpoint = load_checkpoint(prefix, verify=False)
    causes = ["'a': its bytes fail their checksum", "00001-of-00003 is missing", "'f': the file is cut short"]
    for problem, cause in zip(checkpoint.problems(), causes, strict=True):
        assert cause in problem
    assert [checkpoint[key] for key in "abe"] == [2, 1, 1]


def test_a_file_that_shrinks_between_views_is_an_error(tmp_path):
    prefix = save_checkpoint(tmp_path / "ckpt", dict.fromkeys("ab", np.ones(4096)))
    checkpoint = load_checkpoint(prefix, mmap=True)
    first = checkpoint.view("a")
    os.truncate(checkpoint.files[1], first.nbytes)
    with pytest.raises(FormatError, match="cut short"):
        checkpoint.view("b")


def test_the_miscounted_variants_of_tensorflow_1_5(tmp_path):
    source = load_checkpoint(save_checkpoint(tmp_path / "a", {"state": fuzz.VALUES["v"], "step": 3}))
    data = source.files[1].read_bytes()
    variant, step = data[:-8], data[-8:]
    crc = wire.masked(wire.crc32c(variant[0].to_bytes(8, "little") + variant[1:]))
    entries = {
        b"state": entry(dtypes.variant, [1], size=len(variant) + 7, crc32c=crc),
        b"step": entry(dtypes.int64, [], step, offset=len(variant) + 7),
    }
    checkpoint = load_checkpoint(write_by_hand(tmp_path / "b", entries, data))
    assert (checkpoint["state"][0].metadata, checkpoint.view("step")) == (b"m", 3)
    (problem,) = checkpoint.problems()
    assert "7 bytes too large" in problem


def sliced(shape, pieces, data):
    messages = [from_extents(extents) for extents in pieces]
    entries = {b"w": entry(dtypes.uint8, shape, slices=messages)}
    for extents, message in zip(pieces, messages, strict=True):
        entries[slice_key("w", message)] = entry(dtypes.uint8, [length for _, length in extents], data)
    return entries, data


@pytest.mark.parametrize(
    ("entries", "data"),
    [
        ({b"w": entry(dtypes.float32, [2**36], size=2**38)}, b""),
        ({b"w": entry(dtypes.float32, [2**36], b"1234")}, b"1234"),
        ({b"w": entry(dtypes.float32, [0, 2**62, 2**62])}, b""),
        ({b"w": entry(dtypes.uint8, [1] * 100, b"1")}, b"1"),
        ({b"w": entry(dtypes.string, [2**36], b"12345")}, b"12345"),
        ({b"w": entry(dtypes.variant, [2**36], size=2**40)}, bytes(50)),
        ({b"w": entry(dtypes.uint8, [1], b"1", shard_id=3)}, b"1"),
        sliced([2**36], [((0, 1),)], b"1"),
        sliced([2000 * 2**19], [((n * 2**19, 2**19),) for n in range(2000)], bytes(2**19)),
        sliced([4], [((0, 2),), ((1, 2),)], b"12"),
        sliced([4], [((0, 2),), ((3, 2),)], b"12"),
    ],
    ids=lambda value: "",
)
def test_false_claims_are_refused_without_taking_memory(tmp_path, entries, data):
    checkpoint = load_checkpoint(write_by_hand(tmp_path / "ckpt", entries, data))
    tracemalloc.start()
    try:
        with pytest.raises(TfthawError):
            checkpoint["w"]
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_a_v1_listing_of_many_slices_with_a_long_name_is_cheap(tmp_path):
    listing = SavedTensorSlices()
    listing.meta.tensor.add(name="w" * 200_000, shape=from_shape([]), type=1, slice=[{}] * 50_000)
    (tmp_path / "ckpt").write_bytes(fuzz.as_table([b"", listing.SerializeToString()]))
    (problem,) = load_checkpoint(tmp_path / "ckpt").problems()
    assert "listed twice" in problem


def test_compression_bombs_in_a_table_are_refused():
    with pytest.raises(FormatError, match="claim to hold"):
        fuzz.table_items(fuzz.table_of(wire.pack_varint(2**31) + bytes(9), compression=1))
    growing_keys = fuzz.block_of((0, bytes(10**5), b""), *((10**5 + n, b"a", b"") for n in range(10**4)))
    with pytest.raises(TfthawError, match="times the size"):
        fuzz.table_items(fuzz.table_of(growing_keys))


def test_snappy_blocks_are_read():
    block = fuzz.block_of((0, b"key", b"a" * 500), (2, b"z", b"b"))
    assert fuzz.table_items(fuzz.table_of(wire.snappy(block), 1)) == {b"key": b"a" * 500, b"kez": b"b"}
