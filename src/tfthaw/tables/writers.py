"""Where results go. A file appears only once it is complete."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tfthaw.errors import InputError
from tfthaw.formats import atomic
from tfthaw.tables.chunks import Format
from tfthaw.tables.schemas import conformed, stacked, widened
from tfthaw.tables.sources import named_format
from tfthaw.tables.text_rows import csv_rows, json_rows

ROW_GROUP_ROWS = 2**17
ROW_GROUP_BYTES = 2**25
_CODECS: dict[str, Any] = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}


@dataclass(frozen=True)
class Encoder:
    """Prepares results for their writer. That is work which can be spread, unlike the writing."""

    format: Format | None = None
    delimiter: str = ","
    escape_formulas: bool = True

    def __call__(self, table: pa.Table) -> tuple[Any, int]:
        """The content, and the number of formulas that were escaped in it."""
        if self.format == "csv":
            return csv_rows(table, self.delimiter, self.escape_formulas)
        return json_rows(table) if self.format == "json" else table, 0

    def header(self, names: Sequence[str]) -> tuple[bytes, int]:
        return self(pa.table({name: [name] for name in names})) if self.format == "csv" else (b"", 0)


@dataclass(frozen=True)
class Target:
    path: Path
    overwrite: bool
    escape_formulas: bool

    def __post_init__(self) -> None:
        last = Path(self.path.name.lower().removesuffix(self._codec_suffix))
        format = named_format(Path(f"table{last.suffix}"))
        if format in (None, "tfrecord") or (format == "parquet" and self._codec_suffix):
            raise InputError(
                f"{self.path} does not name a format to write. End it in .parquet, .csv, .tsv or .jsonl; "
                f"text can also be compressed, with {', '.join(_CODECS)}."
            )

    @property
    def _codec_suffix(self) -> str:
        return self.path.suffix.lower() if self.path.suffix.lower() in _CODECS else ""

    @property
    def _delimiter(self) -> str:
        return "\t" if self.path.name.lower().removesuffix(self._codec_suffix).endswith(".tsv") else ","

    @property
    def encoder(self) -> Encoder:
        return Encoder(named_format(self.path), self._delimiter, self.escape_formulas)

    def write(self, header: bytes, contents: Iterable[Any]) -> None:
        """Both come from the encoder. There is at least one content."""
        with atomic.new_file(self.path, overwrite=self.overwrite) as staged:
            if self.encoder.format == "parquet":
                _write_parquet(staged, contents)
                return
            with pa.output_stream(str(staged), compression=_CODECS.get(self._codec_suffix)) as stream:
                stream.write(header)
                for content in contents:
                    stream.write(content)


def _row_groups(tables: Iterable[pa.Table]) -> Iterable[pa.Table]:
    group: list[pa.Table] = []
    rows = size = 0
    for table in tables:
        if table.num_rows and (rows >= ROW_GROUP_ROWS or size >= ROW_GROUP_BYTES):
            yield stacked(group)
            group, rows, size = [], 0, 0
        group.append(table)
        rows, size = rows + table.num_rows, size + table.nbytes
    yield stacked(group)


def _write_parquet(path: Path, tables: Iterable[pa.Table]) -> None:
    writer: pq.ParquetWriter | None = None
    try:
        for table in _row_groups(tables):
            if writer is None:
                writer = _parquet_writer(path, table.schema)
            elif (schema := widened(writer.schema, table.schema)) != writer.schema:
                writer.close()
                earlier = path.rename(path.with_name(f"earlier-{path.name[:40]}"))
                writer = _parquet_writer(path, schema)
                with pq.ParquetFile(earlier) as file:
                    for group in range(file.num_row_groups):
                        writer.write_table(conformed(file.read_row_group(group), schema))
                earlier.unlink()
            writer.write_table(conformed(table, writer.schema))
    except pa.ArrowNotImplementedError as error:
        raise InputError(f"Parquet cannot hold a column: {error}. Write JSON Lines instead.") from None
    finally:
        if writer is not None:
            writer.close()


def _parquet_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    """Scores hardly repeat, so a dictionary or compression would cost time and save nothing."""
    paths, kinds = [], []
    for field in schema:
        name, kind = field.name, field.type
        while hasattr(kind, "value_field"):
            name, kind = f"{name}.list.element", kind.value_type
        paths.append(name)
        kinds.append(kind)
    is_float = dict(zip(paths, map(pa.types.is_floating, kinds), strict=True))
    codecs: Any = {name: "none" if floats else "snappy" for name, floats in is_float.items()}
    repeating: Any = [
        name for name, kind in zip(paths, kinds, strict=True) if not pa.types.is_primitive(kind)
    ]
    return pq.ParquetWriter(path, schema, compression=codecs, use_dictionary=repeating)
