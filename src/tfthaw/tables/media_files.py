"""Images and sounds as a table with a row for each file, and text with a row for each line."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from tfthaw import dtypes
from tfthaw.compile.calling.function import Function
from tfthaw.errors import InputError, LimitError
from tfthaw.formats import storage
from tfthaw.media.decoding import Decoder, can_take, decodes_itself
from tfthaw.media.files import names_for, strays_note
from tfthaw.tables.chunks import CHUNK_BYTES, CHUNK_ROWS, CONTENT, IS_EMPTY, MAX_ROW_BYTES, MEDIA, Chunk
from tfthaw.tables.feeds import target_for
from tfthaw.tables.names import Wanted, listed
from tfthaw.tables.scoring import Options
from tfthaw.tables.sources import Source, TableWarning
from tfthaw.tables.text_files import open_text

FILES_IN_SOURCE = 96


def _kind(source: Source) -> str:
    return source.format if source.format in (*MEDIA, "lines", "stray") else "table"


def _of_one_kind(sources: Sequence[Source], function: Function) -> list[Source]:
    """A folder may hold labels beside its images, or a chart beside its tables. The rest is left out."""
    counts = Counter(map(_kind, sources))
    named = {_kind(source) for source in sources if source.folder is None}
    if len(named) > 1:
        raise InputError("Tables, text, images and sounds cannot go into one job. Give each kind its own.")

    def rank(kind: str) -> tuple[bool, bool, int, bool]:
        suits = kind == "table" or (kind in MEDIA and _takes(function, kind))
        return suits, kind != "stray", counts[kind], kind != "table"

    kind = named.pop() if named else max(counts, key=rank)
    strays = [source for source in sources if _kind(source) != kind]
    for source in strays if kind == "table" else ():
        warnings.warn(f"{source.path} is not a table, so it is left out.", TableWarning, stacklevel=1)
    if strays and kind != "table":
        note = strays_note([source.path.name for source in strays], "text" if kind == "lines" else kind)
        warnings.warn(note, TableWarning, stacklevel=1)
    return [source for source in sources if _kind(source) == kind]


def _takes(function: Function, kind: Any) -> bool:
    """Whether the model looks like one for images or sounds, and not like one for rows of numbers."""
    specs = [spec for spec in function.inputs.values() if spec.dtype is not dtypes.string]
    return decodes_itself(function, kind) or any(
        can_take(spec, kind) and (kind == "sound" or len(spec.shape or ()) != 2) for spec in specs
    )


def as_rows(sources: Sequence[Source], function: Function, options: Options) -> tuple[list[Source], Options]:
    """The sources of one kind, and options that feed their content and keep their names."""
    sources = _of_one_kind(sources, function)
    kind, paths = sources[0].format, [source.path for source in sources]
    if _kind(sources[0]) == "table":
        return sources, options
    column = "text" if kind == "lines" else CONTENT
    key = next((key for key, names in options.columns.items() if list(names) == [column]), None)
    key = _only_target(function, column) if key is None else target_for(key, function)
    columns, kept = (
        {name: names for name, names in options.columns.items() if list(names) != [column]},
        ["file"],
    )
    decoder = None
    if kind == "lines":
        is_numeric = key in function.inputs and function.inputs[key].dtype is not dtypes.string
        sources = [replace(source, is_matrix=is_numeric) for source in sources]
        kept += ["line"] if is_numeric else ["line", "text"]
    else:
        decoder = Decoder(function, key, "image" if kind == "image" else "sound", paths, options.expected)
    keep = [*(name for name in kept if name not in function.outputs), *options.keep]
    return _with_names(sources), replace(
        options, columns={**columns, key: [column]}, keep=keep, decoder=decoder
    )


def _with_names(sources: Sequence[Source]) -> list[Source]:
    """Several images or sounds make one source, and so can share a batch."""
    paths = [source.path for source in sources]
    names = names_for(paths, list({source.folder for source in sources if source.folder}))
    files, step = list(zip(paths, names, strict=True)), FILES_IN_SOURCE if sources[0].format in MEDIA else 1
    return [
        replace(
            sources[at],
            size=sum(s.size for s in sources[at : at + step]),
            files=tuple(files[at : at + step]),
            partition={},
        )
        for at in range(0, len(sources), step)
    ]


def _only_target(function: Function, column: str) -> str:
    """The input or feature that a file's content is for."""
    targets = [key for key in function.inputs if key not in function.features]
    features = [spec for specs in function.features.values() for spec in specs.values()]
    needed = [key for key in targets if key not in function.defaults] or targets
    texts = [spec for spec in features if spec.dtype is dtypes.string]
    choices = needed + ([s.name for s in texts if not s.has_default] or [s.name for s in texts])
    if len(choices) != 1:
        choices = targets + [spec.name for spec in features]
        raise InputError(
            f"The files can feed one input, but the model has {listed(choices) or 'none'}. Name it, as in "
            f"--column INPUT={column}. The others need defaults."
        )
    return choices[0]


def read_files(source: Source, wanted: Wanted) -> Iterator[Chunk]:
    """The files stay encoded until a worker takes them."""
    contents: list[bytes] = []
    for end, (path, _) in enumerate(source.files, 1):
        contents.append(_content(path))
        if (size := sum(map(len, contents))) >= CHUNK_BYTES or end == len(source.files):
            names = [name for _, name in source.files[end - len(contents) : end]]
            table = pa.table({"file": names, CONTENT: pa.array(contents, pa.large_binary())})
            yield Chunk(source, end - len(contents), table, table.column_names, size)
            contents = []


def _content(path: Path) -> bytes:
    if storage.is_local(path) and storage.file_size(path) > MAX_ROW_BYTES:
        raise LimitError(f"{path} has more than {MAX_ROW_BYTES:,} bytes. Cut it into shorter files.")
    return storage.read_file(path)


def read_text(source: Source, wanted: Wanted) -> Iterator[Chunk]:
    with open_text(source) as (text, file):
        row = done = 0
        while more := text.readlines(CHUNK_BYTES):
            for start in range(0, len(more), CHUNK_ROWS):
                lines = [line.rstrip("\r\n") for line in more[start : start + CHUNK_ROWS]]
                columns = {
                    "file": pa.repeat(source.files[0][1], len(lines)),
                    "line": pa.array(range(row + 1, row + len(lines) + 1)),
                    "text": pa.array(list(map(_as_list, lines)) if source.is_matrix else lines, pa.string()),
                }
                table = pa.table({**columns, IS_EMPTY: [not line.strip() for line in lines]})
                yield Chunk(source, row, table, list(columns), (position := file.tell()) - done)
                row, done = row + len(lines), position


def _as_list(line: str) -> str:
    """Numbers between spaces or commas, in the spelling of a list in a CSV cell."""
    items = re.split(r"\s*,\s*|\s+", line.strip())
    return f"[{', '.join(items)}]" if items[1:] and items[0][:1] != "[" else line
