"""Turns YDF's conditions into tests on one table of floats.

The table's columns are the numbers, the booleans and the codes of the categories; then, for oblique
conditions, the numbers again; then a flag for each item of a set that a condition asks for.
"""

from typing import NamedTuple

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import LimitError, UnsupportedError
from tfthaw.ops.common.grouping import splits_of
from tfthaw.ops.trees.forest import Splits, Test, Trees
from tfthaw.ops.trees.message_arrays import Spans
from tfthaw.ops.trees.schemas import expect
from tfthaw.ops.trees.ydf_files import MAX_CATEGORIES, Bank, Headers

MISSING = -1  # as a category
CODE_SHIFT = 2  # from a category to its code
MAX_MEMBERS = 2**27  # of all conditions on categories and sets


class Layout(NamedTuple):
    """What is needed to make the table from the op's inputs."""

    widths: Array  # by bank
    category_counts: Array
    set_sizes: Array
    fillers: Array | None  # what stands for each missing number in an oblique condition
    flags: Array  # by an item's code plus the codes of the sets before: its flag, or the last if it has none
    is_plain: bool  # whether YDF would use its plain engine, and none of its fast ones


class _Items(NamedTuple):
    owners: Array
    values: Array


class _Conditions:
    def __init__(self, headers: Headers, spans: Spans) -> None:
        passes_missing, attributes, tests = spans.fields(1, 2, 3)
        kinds = tests.fields(*range(1, 8))
        found = np.array([kind.is_present for kind in kinds])
        if not found.any(0).all():
            raise UnsupportedError("it has a condition on a sequence of vectors, or of an unknown kind")
        expect(found.sum(0) == 1, "a node has two conditions")
        self._is_na, self._is_higher, self._is_true, _, _, self._is_bucket, self._is_oblique = found
        _, higher, _, listed, bitmap, bucket, oblique = (kind.at(kind.is_present) for kind in kinds)
        numbers = sorted(headers.banks, key=headers.banks.__getitem__)
        self._features = [headers.columns[number] for number in numbers]
        self._banks = np.array([headers.banks[number] for number in numbers], np.int64)
        self._positions = np.full(len(headers.columns), -1)
        self._positions[numbers] = np.arange(len(numbers))
        self._sizes = np.array([feature.categories.count for feature in self._features], np.int64)
        with np.errstate(over="ignore"):
            self._means = np.array([feature.numbers.mean for feature in self._features], np.float32)

        self._columns = self._columns_of(attributes.integers())
        self._passes_missing = (passes_missing.integers() != 0) | self._is_na
        banks = self._banks[self._columns]
        self._is_category, self._is_set = banks == Bank.CATEGORY, banks == Bank.SET
        self._is_contains = found[3] | found[4]
        expect(banks[self._is_higher | self._is_bucket] == Bank.NUMBER, "a threshold is not on a number")
        expect(banks[self._is_true] == Bank.BOOLEAN, "a test for truth is not on a boolean")
        expect(banks[self._is_contains] >= Bank.CATEGORY, "a list of categories is on a number")
        self._is_category &= ~self._is_oblique
        self._is_set &= ~self._is_oblique

        self._thresholds = np.full(len(banks), np.nan, np.float32)  # no number is at least NaN
        self._thresholds[self._is_higher] = higher.fields(1)[0].floats()
        self._thresholds[self._is_bucket] = self._boundaries(bucket.fields(1)[0].integers())
        self._members = self._read_members(listed, found[3], bitmap, found[4])
        self._read_oblique(oblique)

    def _columns_of(self, attributes: Array) -> Array:
        expect((attributes >= 0) & (attributes < len(self._positions)), "a condition is on no column")
        columns: Array = self._positions[attributes]
        expect(columns >= 0, "a condition is on a column that is no input")
        return columns

    def _boundaries(self, buckets: Array) -> Array:
        """Where these buckets of the discretized columns start."""
        lists = [np.array(feature.boundaries.values, np.float32) for feature in self._features]
        counts, columns = np.array(list(map(len, lists)), np.int64), self._columns[self._is_bucket]
        expect((buckets > 0) & (buckets <= counts[columns]), "a condition is on a bucket that does not exist")
        return np.asarray(np.concatenate([*lists, []])[splits_of(counts)[columns] + buckets - 1])

    def _read_members(self, listed: Spans, is_listed: Array, bitmaps: Spans, is_bitmap: Array) -> _Items:
        elements, counts = listed.fields(1)[0].packed_integers()
        content, sizes = bitmaps.fields(1)[0].packed("u1")
        bits = np.unpackbits(content, bitorder="little").view(bool)
        if len(elements) + np.count_nonzero(bits) > MAX_MEMBERS:
            raise LimitError(f"its conditions name more than {MAX_MEMBERS:,} categories")
        places, starts = np.flatnonzero(bits), 8 * splits_of(sizes)
        holders = starts.searchsorted(places, "right") - 1
        owners = np.concatenate(
            [np.flatnonzero(is_listed).repeat(counts), np.flatnonzero(is_bitmap)[holders]]
        )
        values = np.concatenate([elements, places - starts[holders]])
        can_occur = (values >= 0) & (values < self._sizes[self._columns[owners]])
        return _Items(owners[can_occur], values[can_occur])

    def _read_oblique(self, spans: Spans) -> None:
        attributes, weights, thresholds, replacements = spans.fields(1, 2, 3, 4)
        numbers, counts = attributes.packed_integers()
        self._terms = _Items(np.flatnonzero(self._is_oblique).repeat(counts), self._columns_of(numbers))
        self._weights, weight_counts = weights.packed("<f4")
        self._replacements, replacement_counts = replacements.packed("<f4")
        self._is_replaced = (replacement_counts > 0).repeat(counts)
        self._thresholds[self._is_oblique] = thresholds.floats()
        is_whole = (weight_counts == counts) & ((replacement_counts == 0) | (replacement_counts == counts))
        expect(is_whole, "an oblique condition has too many or few weights")
        expect(self._banks[self._terms.values] == Bank.NUMBER, "an oblique condition is not on numbers")

    def _passes_usual(self) -> Array:
        """Whether each condition holds for its feature's mean, or most frequent value."""
        usual = np.array([feature.categories.most_frequent for feature in self._features], np.int64)
        mostly = np.array([f.booleans.true_count >= f.booleans.false_count for f in self._features], bool)
        passes = np.where(
            self._is_true, mostly[self._columns], self._means[self._columns] >= self._thresholds
        )
        owners, values = self._members
        passes[owners[values == usual[self._columns[owners]]]] = True
        return np.where(self._is_set | self._is_oblique, self._passes_missing, passes)

    def _choose_engine(self, trees: Trees, is_plain: bool) -> tuple[bool, bool]:
        """Whether YDF uses its plain engine, and whether it replaces every missing number by the mean.

        Its fast engines replace missing values by usual ones. It picks them if that changes no path,
        but does not look below oblique conditions. Missing values then go where that engine sends them.
        """
        is_examined, nodes = np.zeros(len(self._columns), bool), trees.roots
        while (nodes := nodes[nodes >= 0]).size:
            is_examined[nodes], nodes = True, trees.children[nodes[~self._is_oblique[nodes]]].ravel()
        usual, is_number = self._passes_usual(), self._is_higher | self._is_bucket
        differs = is_examined & (usual != self._passes_missing)
        if is_plain or differs[~is_number & ~self._is_na].any():
            return True, False
        fills_numbers = not (differs | is_examined & self._is_na).any()
        is_filled = self._is_category & ~self._is_na | fills_numbers
        self._passes_missing = np.where(is_filled, usual, self._passes_missing) & ~self._is_oblique
        return False, fills_numbers

    def _fillers(self, is_plain: bool, fills_numbers: bool) -> Array:
        """For the copy of the numbers."""
        columns = self._terms.values
        fillers = self._means.copy() if fills_numbers else np.full(len(self._means), np.nan, np.float32)
        if is_plain:
            wanted = np.full(len(columns), np.nan, np.float32)
            wanted[self._is_replaced] = self._replacements
            fillers[columns] = wanted
            if not np.array_equal(fillers[columns], wanted, equal_nan=True):
                raise UnsupportedError("its oblique conditions replace a missing number in different ways")
        return np.compress(self._banks == Bank.NUMBER, fillers)

    def splits(self, trees: Trees, is_plain: bool) -> tuple[Splits, Layout]:
        is_plain, fills_numbers = self._choose_engine(trees, is_plain)
        fillers = self._fillers(is_plain, fills_numbers) if self._is_oblique.any() else None
        # A fast engine takes any number but 0 as true. The table then holds a boolean's absolute value.
        self._thresholds[self._is_true] = 0.5 if is_plain else np.finfo(np.float32).tiny
        self._thresholds[self._is_set] = 1
        is_listing = self._is_category | self._is_set
        with_missing = np.flatnonzero(is_listing & self._passes_missing)
        owners = np.concatenate([self._members.owners, with_missing])
        items = np.concatenate([self._members.values, np.full(len(with_missing), MISSING)]) + CODE_SHIFT

        set_sizes, in_set = self._sizes[self._banks == Bank.SET], self._is_set[owners]
        first_set, offsets = len(self._banks) - len(set_sizes), splits_of(set_sizes + CODE_SHIFT + 1)
        if offsets[-1] > MAX_CATEGORIES:
            raise LimitError(f"its sets have more than {MAX_CATEGORIES:,} different items")
        codes = offsets[self._columns[owners[in_set]] - first_set] + items[in_set]
        asked, numbers = np.unique(codes, return_inverse=True)
        flags = np.full(offsets[-1], len(asked))
        flags[asked] = np.arange(len(asked))
        items[in_set] = first_set + (0 if fillers is None else len(fillers)) + numbers

        weights = np.concatenate([np.ones(len(owners), np.float32), self._weights])
        owners = np.concatenate([owners, self._terms.owners])
        items, order = np.concatenate([items, first_set + self._terms.values]), owners.argsort(kind="stable")
        is_sum = self._is_set | self._is_oblique
        splits = Splits(
            np.select([self._is_category, is_sum], [Test.AMONG, Test.SUM_AT_LEAST], Test.AT_LEAST),
            np.where(is_sum, 0, self._columns),
            self._thresholds,
            self._passes_missing & ~is_listing,
            np.bincount(owners, minlength=len(is_sum)),
            items[order],
            weights[order],
        )
        widths, counts = (
            np.bincount(self._banks, minlength=len(Bank)),
            self._sizes[self._banks == Bank.CATEGORY],
        )
        return splits, Layout(widths, counts, set_sizes, fillers, flags, is_plain)


def read_conditions(headers: Headers, spans: Spans, trees: Trees, is_plain: bool) -> tuple[Splits, Layout]:
    return _Conditions(headers, spans).splits(trees, is_plain)
