"""WordPiece on a trie with failure links, which can also split text into words."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import LimitError, UnsupportedError
from tfthaw.formats.strings import object_array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.grouping import ranges, row_lengths, splits_of
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op
from tfthaw.ops.strings import rows
from tfthaw.ops.text.batches import joined_rows, step
from tfthaw.ops.text.characters import Characters, Kind, kinds_of
from tfthaw.ops.text.flatbuffer import Record, damaged, pieces_for
from tfthaw.ops.text.trie import MAX_STEPS_PER_BYTE, Trie

# A token is a number: whether it is a suffix, its id from bit 8 on, and its length less one.
_IS_SUFFIX, _ID_MASK = 1 << 30, (1 << 22) - 1
_ENDS_WORD = Kind.SPACE | Kind.OWN_WORD


class _Words(NamedTuple):
    """Ranges of a batch's bytes, and the nodes whose failure links were followed while each was read."""

    starts: Array
    ends: Array
    last_nodes: Array  # without a link; -1 for a word that could not be read to its end
    node_counts: Array
    nodes: Array

    def taken(self, chosen: Array) -> "_Words":
        nodes = self.nodes[ranges(splits_of(self.node_counts)[chosen], self.node_counts[chosen])]
        return _Words._make([*(column[chosen] for column in self[:-1]), nodes])


class _Texts:
    """For each byte of a batch, and one more: its character's size, and whether that ends a word."""

    def __init__(self, characters: Characters) -> None:
        self.data, self._splits = _padded(characters), characters.byte_splits
        self.is_ascii = len(characters.codes) == len(characters.data)
        self._kinds = np.append(kinds_of(characters.codes) & np.uint8(_ENDS_WORD), np.uint8(0))
        self.sizes = np.ones(len(self.data), np.uint8)
        if not self.is_ascii:
            sizes = np.diff(characters.offsets, append=len(self.data))
            self._kinds, self.sizes = self._kinds.repeat(sizes), sizes.astype(np.uint8).repeat(sizes)
        self._ends_stray = np.zeros(len(self.data), bool)  # a stray is punctuation that the trie lacks

    def likely_starts(self) -> Array:
        is_space, is_word = (self._kinds == np.uint8(kind) for kind in (Kind.SPACE, Kind.OWN_WORD))
        is_start: Array = is_word.copy()
        is_start[1:] |= is_space[:-1] | is_word[:-1] & ~is_space[1:]
        is_start &= (self._kinds == 0) | (self.data & 0xC0 != 0x80)
        is_start[self._splits] = True
        return is_start

    def settle(self, words: _Words, row_starts: Array, limits: Array) -> Array:
        """Extends the words whose reading stopped early, as unknown. Returns where each next word starts."""
        kinds, starts, ends = self._kinds, words.starts, words.ends
        skips_space = (kinds[ends] == Kind.SPACE) | (ends == limits)
        is_whole = skips_space | (ends > starts) & ((kinds[ends] | kinds[ends - 1]) & Kind.OWN_WORD > 0)
        if len(unknown := np.flatnonzero(~is_whole)):
            start, stop = starts[unknown], ends[unknown]
            end = stop + self.sizes[stop]
            self._ends_stray[end - 1] = kinds[stop] > 0
            # A stray is a word, and so is an unknown character after it.
            follows_stray = (stop == start) & (start > row_starts[unknown]) & self._ends_stray[start - 1]
            goes_on = (kinds[stop] == 0) & ~follows_stray
            word_end = np.minimum(self._word_ends[np.searchsorted(self._word_ends, end)], limits[unknown])
            ends[unknown], words.last_nodes[unknown] = np.where(goes_on, word_end, end), -1
            skips_space[unknown] = goes_on & (kinds[word_end] == Kind.SPACE)
        nexts: Array = ends + (skips_space & (ends < limits)) * self.sizes[ends]
        return nexts

    @cached_property
    def _word_ends(self) -> Array:
        return np.append(np.flatnonzero(self._kinds), self._splits[-1])


class Tokenizer:
    """Reads all the words of a batch at once, a character in each step."""

    def __init__(self, model: bytes) -> None:
        record = Record(model)
        self._trie = Trie(record.vector(0, "<u4"))
        # For a node that cannot go on: the node to go on from, and the range of tokens that this passes.
        self._links, self._passed = np.ascontiguousarray(record.vector(1, "(2,)<i4").T)
        self._tokens, self._tokens_of_mark = record.vector(2, "<i4"), record.vector(8, "<i4")
        count = self._trie.dead_end
        if not count or len(self._links) != count or self._links.max() >= count:
            raise damaged("its failure links do not fit its trie")
        self._suffix_root, self._after_punctuation = record.number(3, "I"), record.number(9, "I")
        self._max_word_bytes, self._suffix_mark = record.number(4, "i"), record.string(5)
        self._unknown, self._unknown_id = record.string(6), record.number(7, "i")
        self._splits_words = record.number(10, "?")
        if self._splits_words and not self._suffix_root:
            raise UnsupportedError("it splits text without a suffix mark, and TensorFlow then loses words")

    def tokenize(self, strings: Array) -> tuple[Array, ...]:
        """Ids, row splits, starts, ends, and whether each piece continues a word."""
        characters = Characters(rows.items(strings))
        words = self._words_of_texts(characters) if self._splits_words else self._whole_words(characters)
        tokens, counts, is_unknown = self._tokens_of(words)
        splits = splits_of(counts)
        firsts, unknown = splits[:-1][counts > 0], splits[:-1][is_unknown]
        ids, lengths = tokens >> 8 & _ID_MASK, (tokens & 0xFF) + 1
        lengths[firsts] += len(self._suffix_mark) * (tokens[firsts] & _IS_SUFFIX > 0)  # it is in the text
        ids[unknown], lengths[unknown] = self._unknown_id, (words.ends - words.starts)[is_unknown]
        row_splits = splits[np.searchsorted(words.starts, characters.byte_splits)]
        bounds = splits_of(lengths)
        starts = bounds[:-1] + (words.starts - bounds[splits[:-1]]).repeat(counts)
        starts -= characters.byte_splits[:-1].repeat(row_splits[1:] - row_splits[:-1])
        continues = np.ones(len(ids), bool)
        continues[firsts] = False
        return ids, row_splits, starts, starts + lengths, continues

    def pieces(self, strings: Array, ids: Array, splits: Array, *places: Array) -> Array:
        rows.check_size(len(ids) * (len(self._unknown) + len(self._suffix_mark)), "the pieces")
        starts, ends, continues = places
        spans = zip(
            strings.ravel().repeat(np.diff(splits)).tolist(), starts.tolist(), ends.tolist(), strict=True
        )
        pieces = object_array([text[start:end] for text, start, end in spans])
        unknown, mark = object_array([self._unknown]), object_array([self._suffix_mark])
        pieces[ids == self._unknown_id] = unknown
        pieces[continues] = mark + pieces[continues]
        return pieces

    def _whole_words(self, characters: Characters) -> _Words:
        splits = characters.byte_splits
        filled = np.flatnonzero(splits[1:] > splits[:-1])
        words = self._read(_padded(characters), None, splits[filled], splits[filled + 1])
        words.last_nodes[words.ends < splits[filled + 1]] = -1
        return words._replace(ends=splits[filled + 1])

    def _words_of_texts(self, characters: Characters) -> _Words:
        """Reads from every place where a word is likely to start, and then from those that were missed."""
        texts, splits = _Texts(characters), characters.byte_splits
        is_start = texts.likely_starts()
        found: list[tuple[Array, ...]] = []
        starts = np.flatnonzero(is_start[:-1])
        while len(starts) or not found:
            counts = np.diff(np.searchsorted(starts, splits))
            limits = splits[1:].repeat(counts)
            words = self._read(texts.data, None if texts.is_ascii else texts.sizes, starts, limits)
            nexts = texts.settle(words, splits[:-1].repeat(counts), limits)
            found.append((*words, nexts))
            starts = np.array(sorted(set(nexts[~is_start[nexts]].tolist())), np.int64)
            is_start[starts] = True
        *columns, nexts = map(np.concatenate, zip(*found, strict=True))
        words = _Words(*columns)
        is_chain = np.array_equal(nexts, np.append(words.starts[1:], splits[-1]))
        return words if is_chain else words.taken(_chain(words.starts, nexts))

    def _read(self, data: Array, sizes: Array | None, starts: Array, limits: Array) -> _Words:
        """Reads from each start until neither the trie nor its links go on: by `sizes`, or else by bytes."""
        numbers, nodes, places = np.arange(len(starts)), np.zeros(len(starts), np.intp), starts
        limits = np.minimum(limits, starts + self._max_word_bytes)
        turns, steps_left = 2 * (limits - starts).max(initial=0) + 2, MAX_STEPS_PER_BYTE * len(data)
        failures = [(numbers[:0], nodes[:0], places[:0])]
        while len(numbers):
            turns, steps_left = turns - 1, steps_left - len(numbers)
            if turns < 0:
                raise damaged("its failure links form a cycle")
            if steps_left < 0:
                raise LimitError(f"the model's pieces overlap by more than {MAX_STEPS_PER_BYTE} on average")
            children, nexts = self._trie.children(nodes, data.take(places)), places + 1
            if sizes is not None and len(wide := np.flatnonzero(sizes.take(places) > 1)):
                ends = places[wide] + sizes[places[wide]]
                while len(wide):
                    children[wide] = self._trie.children(children[wide], data[nexts[wide]])
                    nexts[wide] += 1
                    wide, ends = (each[nexts[wide] < ends] for each in (wide, ends))
            failing = np.flatnonzero((children == self._trie.dead_end) | (nexts > limits))
            stuck, stuck_at = nodes.take(failing), places.take(failing)
            failures.append((numbers.take(failing), stuck, stuck_at))
            children[failing], nexts[failing] = self._links.take(stuck), stuck_at
            alive = np.flatnonzero(children >= 0)
            numbers, nodes, places, limits = (each.take(alive) for each in (numbers, children, nexts, limits))
        numbers, nodes, places = map(np.concatenate, zip(*failures, strict=True))
        order, counts = np.argsort(numbers, kind="stable"), np.bincount(numbers, minlength=len(starts))
        lasts, nodes = order[counts.cumsum() - 1], nodes[order]
        is_passed = self._links.take(nodes) >= 0
        return _Words(starts, places[lasts], nodes[~is_passed], counts - 1, nodes[is_passed])

    def _tokens_of(self, words: _Words) -> tuple[Array, Array, Array]:
        """All tokens, their number in each word, and which words are unknown. Those have one stand-in."""
        values, passed = self._trie.values.take(words.nodes), self._passed.take(words.nodes).view(np.uint32)
        # A source is a range of the tokens in `pool`. Each word has one for each node, and one for itself.
        pool = np.concatenate([np.zeros(1, np.int32), self._tokens_of_mark, values, self._tokens])
        first_value, is_word = 1 + len(self._tokens_of_mark), words.ends > words.starts
        starts = np.where(values < 0, len(values) + (passed >> 8), np.arange(len(values))) + first_value
        lengths = np.where(values < 0, (passed & 0xFF).astype(np.int64) + 1, 1)
        is_mark = is_word & (words.last_nodes == self._suffix_root) & (words.node_counts == 0)
        is_known = (words.last_nodes == self._suffix_root) | (words.last_nodes == self._after_punctuation)
        if (self._tokens_of_mark >> 8 & _ID_MASK).tolist() == [self._unknown_id]:
            is_known &= ~is_mark
        is_unknown, is_mark = is_word & ~is_known, is_mark & is_known
        lengths[is_unknown.repeat(words.node_counts)] = 0
        node_splits, own_lengths = splits_of(words.node_counts), is_unknown + is_mark * (first_value - 1)
        counts = np.diff(splits_of(lengths)[node_splits]) + own_lengths
        if (counts > words.ends - words.starts).any() or (starts + lengths).max(initial=0) > len(pool):
            raise damaged("its failure links give pieces that do not fit")
        own = np.flatnonzero(own_lengths)
        starts, lengths = (
            np.insert(of_nodes, node_splits[own], of_words[own])
            for of_nodes, of_words in ((starts, is_mark), (lengths, own_lengths))
        )
        return pool[ranges(starts, lengths)].astype(np.int64), counts, is_unknown


def _padded(characters: Characters) -> Array:
    return np.frombuffer(characters.data + b"\0", np.uint8)


def _chain(starts: Array, nexts: Array) -> Array:
    """The words that follow one another from the start of the batch."""
    numbers, following = dict(zip(starts.tolist(), range(len(starts)), strict=True)), nexts.tolist()
    chosen, place = [], 0
    while place in numbers:
        chosen.append(numbers[place])
        place = following[chosen[-1]]
    return np.array(chosen, np.int64)


@op("FastWordpieceTokenizeWithOffsets")
def tokenize(strings: Value, model: Value, *, context: Context) -> list[Value]:
    """In two steps, as most graphs want only the ids."""
    tokenizer = Tokenizer(ox.static(model).tobytes())
    outputs = [(dtype, (None,)) for dtype in (*[dtypes.int64] * 4, dtypes.bool_)]
    found = ox.host(tokenizer.tokenize, [strings], outputs, name=context.op)
    return (
        ox.host(tokenizer.pieces, [strings, *found], [(dtypes.string, (None,))], name=context.op) + found[:4]
    )


class Detokenizer:
    def __init__(self, model: bytes) -> None:
        record = Record(model)
        self._vocabulary, self._is_suffix = record.strings(12), record.vector(13, "u1") > 0
        self._suffix_mark = record.string(5)
        if len(self._vocabulary) != len(self._is_suffix):
            raise damaged("the lists of its vocabulary differ in length")

    def detokenize(self, ids: Array, splits: Array) -> Array:
        pieces = pieces_for(self._vocabulary, ids)
        is_first = np.zeros(ids.size, bool)
        is_first[splits[:-1][row_lengths(splits, ids.size) > 0]] = True
        leads = object_array([b" ", b"", b"", self._suffix_mark])
        return joined_rows(leads[2 * is_first + self._is_suffix[ids.ravel()]] + pieces, splits)


@op("TFText>FastWordpieceDetokenize")
def detokenize(ids: Value, splits: Value, model: Value, *, context: Context) -> list[Value]:
    return step(context, Detokenizer(ox.static(model).tobytes()).detokenize, ids, splits)
