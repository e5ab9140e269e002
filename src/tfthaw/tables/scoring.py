"""Runs a function on a chunk's rows, batch by batch."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from tfthaw.compile.calling.function import Function
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, FormatError, InputError, UnsupportedError
from tfthaw.media.decoding import Decoder
from tfthaw.media.files import Expected
from tfthaw.media.labels import Ranking
from tfthaw.onnx.ir import walk
from tfthaw.tables.cells import Converter
from tfthaw.tables.chunks import CONTENT, Chunk, EmptyRows, RowError, Scored
from tfthaw.tables.empty_rows import sift
from tfthaw.tables.feeds import Feeder, NoBatchAxis, Uneven, Wiring
from tfthaw.tables.results import as_rows, row_count, to_column, with_batch_axis
from tfthaw.tables.schemas import stacked
from tfthaw.tables.writers import Encoder

MAX_BATCH_SIZE = 2**13
BATCH_ELEMENTS = 2**22  # in the largest tensor that a batch makes
BATCHES_IN_CHUNK = 4
_GUESSED_SIZE = 16  # of an axis that only the data decides


@dataclass(frozen=True)
class Options:
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    keep: Sequence[str] = ()
    batch_size: int | None = None
    decimal_comma: bool = False
    empty_rows: EmptyRows | None = None
    encoder: Encoder = field(default_factory=Encoder)
    expected: Expected = field(default_factory=Expected)
    skip_unreadable: bool = False
    decoder: Decoder | None = None  # for images or sounds
    ranking: Ranking | None = None


class Scorer:
    """Threads may share it."""

    def __init__(self, function: Function, options: Options) -> None:
        self.function, self.options = function, options
        self.wiring = Wiring(function, options.columns, options.keep, options.encoder.format)
        self.outputs = options.ranking.outputs if options.ranking else function.outputs
        self._is_stopped = False
        self._converter = Converter(options.decimal_comma)
        if not function.outputs:
            raise InputError("The function has no outputs. Choose some with --signature or --outputs.")
        if odd := [
            k
            for k, s in function.outputs.items()
            if s.kind == "composite" or (s.dtype and s.dtype.kind == "opaque")
        ]:
            raise UnsupportedError(
                f"A column cannot hold the output {odd[0]!r}. Choose others with --outputs."
            )
        sizes = [spec.shape[0] for spec in function.inputs.values() if spec.shape and spec.shape[0]]
        self._fixed_size = max(sizes, default=None)
        if options.batch_size is not None and options.batch_size < 1:
            raise InputError(f"The batch size must be at least 1, not {options.batch_size}.")
        if options.empty_rows not in (None, "skip", "score"):
            raise InputError(f"empty_rows must be 'skip' or 'score', not {options.empty_rows!r}.")
        suitable = _suitable_size(function, self._fixed_size)
        self.batch_size = (
            self._fixed_size or options.batch_size or (1 if function.changes_state else suitable)
        )
        #: The heavier the model, the shorter the chunks, so that a small table still keeps all workers busy.
        self.chunk_rows = math.ceil(BATCHES_IN_CHUNK * suitable / self.batch_size) * self.batch_size
        self._is_dense = not function.features and all(
            spec.kind == "dense" for spec in (*function.inputs.values(), *function.outputs.values())
        )

    def __call__(self, chunk: Chunk) -> Scored:
        feeder = Feeder(self.wiring, chunk, self._converter)
        table, places, question = sift(chunk, feeder, self.options.empty_rows)
        skipped, unreadable, cut = chunk.table.num_rows - table.num_rows, list[str](), list[str]()
        if decoder := self.options.decoder:
            table, places = self._decoded(decoder, chunk, feeder, unreadable, cut)
        try:
            outputs = self._score(feeder, table) if table.num_rows else self.no_rows()
        except RowError as error:
            raise RowError(places[error.row], error.reason, error.column, chunk.source) from None
        for position, (name, column) in enumerate(feeder.kept.items()):
            outputs = outputs.add_column(position, name, table.column(column))
        content, escaped = self.options.encoder(outputs)
        rows, defaulted = table.num_rows, frozenset(feeder.defaulted)
        notes = skipped, question, places[-1] if rows else -1, escaped, unreadable, cut
        return Scored(chunk.origin, content, rows, chunk.size, defaulted, *notes)

    def _decoded(
        self, decoder: Decoder, chunk: Chunk, feeder: Feeder, unreadable: list[str], cut: list[str]
    ) -> tuple[pa.Table, Array]:
        """The rows whose files can be read, and their places. The feeder gets what they hold."""
        assert chunk.source is not None
        table, rows, items = chunk.table, list[int](), list[Array]()
        for row, data in enumerate(table[CONTENT]):
            path, name = chunk.source.files[chunk.first_row + row]
            try:
                value, is_cut = decoder(data.as_py(), path)
            except FormatError as error:
                if not self.options.skip_unreadable:
                    raise FormatError(
                        f"{error} To go on without such files, add --skip-unreadable."
                    ) from None
                unreadable.append(str(error))
                continue
            rows.append(row)
            items.append(value)
            cut += [name] * is_cut
        feeder.decoded[decoder.key] = items, decoder.has_batch_axis
        is_feature = decoder.key not in self.function.inputs or decoder.key in self.function.features
        cells = (
            pa.array([item.item() for item in items], pa.binary())
            if is_feature
            else pa.array(range(len(items)))
        )
        return pa.table(
            {"file": table["file"].take(pa.array(rows, pa.int64())), CONTENT: cells}
        ), chunk.first_row + np.array(rows)

    def stop(self) -> None:
        """End the calls that other threads have under way, after their current batch."""
        self._is_stopped = True

    def _run(self, feeds: dict[str, Any], has_batch_axis: bool = True) -> dict[str, Any]:
        if self._is_stopped:
            raise CancelledError
        results, ranking = self.function(feeds), self.options.ranking
        return ranking(results, has_batch_axis) if ranking else results

    def no_rows(self) -> pa.Table:
        """The outputs' columns, as far as the model declares them."""
        columns = {}
        for key, spec in self.outputs.items():
            if spec.dtype is None or spec.kind != "dense":
                columns[key] = pa.nulls(0)
            else:
                shape = [0, *(size or 0 for size in (spec.shape or ())[1:])]
                columns[key] = as_rows(np.empty(shape, spec.dtype.numpy), spec.shape)
        return pa.table(columns)

    def _score(self, feeder: Feeder, table: pa.Table) -> pa.Table:
        try:
            if self._is_dense and not self.function.changes_state:
                return self._together(feeder, table)  # converts once, and cuts the arrays into batches
            return self._in_steps(self._together, feeder, table, self.batch_size)
        except NoBatchAxis:
            return self._in_steps(self._alone, feeder, table, 1)

    def _in_steps(
        self, score: Callable[[Feeder, pa.Table], pa.Table], feeder: Feeder, table: pa.Table, step: int
    ) -> pa.Table:
        pieces = []
        for start in range(0, table.num_rows, step):
            try:
                pieces.append(score(feeder, table.slice(start, step)))
            except RowError as error:
                raise error.at(start + error.row) from None
        return stacked(pieces)

    def _alone(self, feeder: Feeder, row: pa.Table) -> pa.Table:
        try:
            results = self._run(feeder.feeds(row, has_batch_axis=False), has_batch_axis=False)
        except ExecutionError as error:
            raise RowError(0, f"the model rejects it. {error}") from None
        return pa.table({key: to_column(with_batch_axis(result), None) for key, result in results.items()})

    def _together(self, feeder: Feeder, table: pa.Table) -> pa.Table:
        rows = table.num_rows
        count = rows + -rows % (self._fixed_size or 1)  # copies of the last row fill a batch of fixed size
        try:
            feeds = feeder.feeds(
                table if count == rows else table.take(np.minimum(np.arange(count), rows - 1))
            )
        except Uneven as uneven:
            return self._in_groups(feeder, table, uneven.keys[:rows])
        if self.function.changes_state and count > rows:
            raise RowError(
                0,
                f"the model changes its state and takes {count} rows at once, but only {rows} are at hand "
                "here. Call the compiled function with whole batches instead.",
            )
        try:
            batches = [(self._run(batch), size) for batch, size in self._batches(feeds, count)]
        except ExecutionError as error:
            if rows == 1 or self.function.changes_state:
                raise RowError(0, f"the model rejects it. {error}") from None
            # Halving finds the row, or else a size that the model can take.
            return self._in_steps(self._together, feeder, table, (rows + 1) // 2)
        return self._table(batches).slice(0, rows)

    def _batches(self, feeds: dict[str, Any], rows: int) -> Iterator[tuple[dict[str, Any], int]]:
        if rows <= self.batch_size:
            yield feeds, rows
            return
        for start in range(0, rows, self.batch_size):
            end = min(start + self.batch_size, rows)
            yield (
                {key: array[start:end] if array.ndim else array for key, array in feeds.items()},
                end - start,
            )

    def _in_groups(self, feeder: Feeder, table: pa.Table, keys: Any) -> pa.Table:
        """Padding would change the results, so rows go together only with others of their shape."""
        kinds = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        order = np.argsort(kinds, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1)
        pieces = []
        for group in groups if len(groups) > 1 else order[:, None]:
            try:
                pieces.append(self._together(feeder, table.take(group)))
            except RowError as error:
                raise error.at(group[error.row]) from None
        return stacked(pieces).take(np.argsort(order))

    def _table(self, batches: list[tuple[dict[str, Any], int]]) -> pa.Table:
        columns = {}
        for key, spec in self.outputs.items():
            results = [self._by_row(key, outputs[key], size) for outputs, size in batches]
            if len(results) > 1 and len({result.shape[1:] for result in results}) == 1:
                results = [np.concatenate(results)]
            pieces = [pa.table({key: to_column(result, spec.shape)}) for result in results]
            columns[key] = stacked(pieces).column(0)
        return pa.table(columns)

    def _by_row(self, key: str, result: Any, rows: int) -> Any:
        shape = self.outputs[key].shape
        can_follow = not shape or shape[0] in (None, self._fixed_size)
        if can_follow and row_count(result) == rows:
            return result
        if self.batch_size == 1:
            return with_batch_axis(result)
        raise InputError(
            f"The output {key!r} does not have one item for each row of a batch. Leave it out with "
            "--outputs, or get all of it for each row with --batch-size 1."
        )

    def __repr__(self) -> str:
        return f"<Scorer {self.function!r} in batches of {self.batch_size:,}>"


def _suitable_size(function: Function, fixed_size: int | None) -> int:
    """A batch size that depends on the model alone, so that results do not depend on the machine."""
    block, widest = function.origin.lowered.block, 1
    for value in (*block.inputs, *(value for node in walk(block.nodes) for value in node.outputs)):
        sizes = [size for size in value.shape or () if isinstance(size, int)]
        if unknown := len(value.shape or ()) - len(sizes):
            widest = max(widest, math.prod(sizes) * _GUESSED_SIZE ** (unknown - 1))
        elif fixed_size and not value.is_constant:
            widest = max(widest, math.prod(sizes) // fixed_size)
    return max(1, min(MAX_BATCH_SIZE, BATCH_ELEMENTS // widest))
