"""One job: tables in, a table out."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tfthaw.compile.calling.function import Function
from tfthaw.cores import usable_cores
from tfthaw.errors import InputError
from tfthaw.formats import storage
from tfthaw.tables.chunks import RowError, Scored
from tfthaw.tables.media_files import as_rows
from tfthaw.tables.memory import as_frame, is_frame, is_in_memory, read_memory
from tfthaw.tables.notes import Notes
from tfthaw.tables.reading import parts_of, placed, read_part
from tfthaw.tables.schemas import stacked
from tfthaw.tables.scoring import Options, Scorer
from tfthaw.tables.sources import Source, find_sources
from tfthaw.tables.threads import score_in_threads
from tfthaw.tables.writers import Encoder, Target

Progress = Callable[[int, int | None], object]


class Job:
    """Checks what it can before a model is loaded."""

    def __init__(
        self,
        tables: Any,
        output: storage.PathLike | None,
        *,
        encoding: str,
        overwrite: bool,
        escape_formulas: bool,
    ) -> None:
        self._target = None if output is None else Target(storage.as_path(output), overwrite, escape_formulas)
        self._table: Any = tables if is_in_memory(tables) else None
        self._sources: list[Source] = []
        self._rows = 0
        if self._table is None:
            self._sources = find_sources(tables if isinstance(tables, list | tuple) else [tables], encoding)

    def run(
        self,
        function: Function,
        options: Options,
        *,
        threads: int | None,
        ray: bool | str,
        progress: Progress | None,
    ) -> Any:
        """The number of rows that were written, or without a target the results."""
        if threads is not None and threads < 1:
            raise InputError(f"threads must be at least 1, not {threads}")
        if self._sources:
            self._sources, options = as_rows(self._sources, function, options)
        if self._target and any(storage.is_same(self._target.path, source.path) for source in self._sources):
            raise InputError(
                f"{self._target.path} is one of the tables to score. Write the results somewhere else."
            )
        # An Arrow table, like Parquet, has one type for each column. A frame gets its own columns back.
        in_memory = Encoder(None if is_frame(self._table) else "parquet")
        encoder = self._target.encoder if self._target else in_memory
        scorer, notes = Scorer(function, replace(options, encoder=encoder)), Notes()
        header, escaped_names = encoder.header([*scorer.wiring.keep, *scorer.outputs])
        try:
            with closing(self._scored(scorer, threads, ray)) as scored:
                contents = self._contents(scorer, scored, notes, progress)
                if self._target:
                    self._target.write(header, contents)
                else:
                    results = stacked(list(contents))
        except RowError as error:
            raise placed(error, scorer.wiring.wanted) from None
        notes.warn(escaped_names)
        if self._target:
            return self._rows
        return as_frame(results, self._table, scorer.wiring.wanted) if is_frame(self._table) else results

    def _scored(self, scorer: Scorer, threads: int | None, ray: bool | str) -> Generator[Scored]:
        wanted = scorer.wiring.wanted
        parts = (part for source in self._sources for part in parts_of(source))
        in_memory = None if self._table is None else read_memory(self._table, wanted)
        if ray:
            from tfthaw.tables.cluster import score_on_ray

            return score_on_ray(scorer, in_memory or parts, None if ray is True else ray, threads or 1)
        chunks = in_memory or (chunk for part in parts for chunk in read_part(part, wanted))
        return score_in_threads(scorer, chunks, threads or usable_cores())

    def _contents(
        self, scorer: Scorer, scored: Iterator[Scored], notes: Notes, progress: Progress | None
    ) -> Iterator[Any]:
        total = sum(source.size for source in self._sources) or None
        with suppress(TypeError):  # a stream has no length
            total = total or len(self._table)
        done = 0
        for result in scored:
            notes.add(result)
            yield result.content
            self._rows += result.rows
            done += result.size
            if progress:
                progress(done, total)
        if not notes.lacking:  # an empty JSON Lines or TFRecord file does not even name its columns
            yield _blank(scorer, scorer.wiring.keep)
        if progress:
            progress(total or done, total or done)


def _blank(scorer: Scorer, keep: Sequence[str]) -> Any:
    table = scorer.no_rows()
    for position, name in enumerate(keep):
        table = table.add_column(position, name, pa.nulls(0, pa.string()))
    return scorer.options.encoder(table)[0]
