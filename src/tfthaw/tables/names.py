"""Finds a column by its name, as people type it."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from tfthaw.errors import InputError
from tfthaw.tables.chunks import Format
from tfthaw.wording import quoted

NAMES_LISTED = 20


def loose(name: str) -> str:
    """What is left of a name without its case, its padding and the way that it joins words."""
    plain = unicodedata.normalize("NFKC", name).casefold().replace("\ufeff", "").replace("\u200b", "")
    return re.sub(r"[\s_-]+", "_", plain.strip().removesuffix(":0"))


def listed(names: Collection[str]) -> str:
    return quoted([name[:60] for name in names], NAMES_LISTED)


@dataclass(frozen=True)
class Wanted:
    """The columns that a job can use. Readers leave the others alone."""

    names: frozenset[str]
    kept: frozenset[str] = frozenset()  # those that go to the output, and so must keep their type
    #: If the model takes tf.Example records as they are: the names that it needs besides.
    beside_records: frozenset[str] | None = None
    kept_as: Format | None = None  # the output's format, which decides what a kept column may hold

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset(map(loose, self.names))

    def __contains__(self, column: str) -> bool:
        return loose(column) in self.keys

    def keeps(self, column: str) -> bool:
        return loose(column) in map(loose, self.kept)

    def find(self, columns: Sequence[str], table: str) -> dict[str, int]:
        """The position of each name that is among the columns. The exact spelling wins."""
        by_key: dict[str, list[int]] = {}
        for position, column in enumerate(columns):
            by_key.setdefault(loose(column), []).append(position)
        found = {}
        for name in self.names:
            alike = by_key.get(loose(name), [])
            matches = [
                p for p in alike if columns[p].strip() == name.removesuffix(":0") or columns[p] == name
            ]
            matches = matches or [p for p in alike if columns[p].strip() not in self.names]
            if len(matches) > 1:
                rivals = listed([columns[position] for position in matches])
                raise InputError(f"{table} has several columns for {name!r}: {rivals}. Rename all but one.")
            if matches:
                found[name] = matches[0]
        return found
