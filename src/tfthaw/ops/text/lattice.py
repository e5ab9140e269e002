"""The best way to cut texts into scored pieces, with Fast SentencePiece's rounding and order of ties."""

from itertools import pairwise

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.ops.common.grouping import ranges, splits_of
from tfthaw.ops.text.batches import joined
from tfthaw.ops.text.flatbuffer import damaged
from tfthaw.ops.text.trie import Trie


class Lattice:
    """A piece has a number, and the one after the last stands for an unknown byte."""

    def __init__(self, pieces: Trie, scores: Array, unknown_score: float | None) -> None:
        self.pieces, self.unknown_score = pieces, unknown_score
        self.scores, self.unknown = np.append(scores, np.float32(unknown_score or 0)), len(scores)

    def search(self, texts: list[bytes]) -> tuple[Array, Array]:
        """The numbers of the pieces, and their row splits. A row that cannot be cut has none.

        Node n lies after n bytes, and all rows start from one more. Sums are in float32.
        """
        data, splits = joined(texts)
        sources, ends, numbers, bounds = self._edges(data, splits)
        totals, sums = np.full(len(data) + 2, -np.inf, np.float32), self.scores.take(numbers)
        totals[-1] = 0
        with np.errstate(all="ignore"):
            for low, high in pairwise(bounds.tolist()):
                sums[low:high] += totals.take(sources[low:high])
                np.maximum.at(totals, ends[low:high], sums[low:high])
        best, chosen = (
            np.flatnonzero((sums == totals.take(ends)) & (sums > -np.inf)),
            np.full(len(totals), len(ends)),
        )
        np.minimum.at(chosen, ends.take(best), best)  # of equal paths, the one that TensorFlow tries first
        is_on_path, nodes = np.zeros(len(totals), bool), splits[1:]
        while len(nodes := nodes[chosen.take(nodes) < len(ends)]):
            is_on_path[nodes] = True
            nodes = sources.take(chosen.take(nodes))
        path = np.flatnonzero(is_on_path)
        return numbers.take(chosen.take(path)), path.searchsorted(splits, "right")

    def _edges(self, data: bytes, splits: Array) -> tuple[Array, Array, Array, Array]:
        """Their two nodes and their pieces, grouped by where in its row each starts; and the bounds."""
        starts, ends, numbers = self.pieces.matches(data, splits)
        if numbers.max(initial=-1) >= self.unknown:
            raise damaged("a piece has no score")
        if self.unknown_score is not None:
            starts, ends = np.append(np.arange(len(data)), starts), np.append(np.arange(len(data)) + 1, ends)
            numbers = np.append(np.full(len(data), self.unknown, np.int32), numbers)
        lengths = np.diff(splits)
        places = ranges(0, lengths).astype(np.min_scalar_type(lengths.max(initial=0))).take(starts)
        order, sources = places.argsort(kind="stable"), np.where(places, starts, len(data) + 1)
        return sources.take(order), ends.take(order), numbers.take(order), splits_of(np.bincount(places))
