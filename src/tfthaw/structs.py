"""Dataclasses that are cheap to define, for the modules that every start imports."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def struct(cls: type[T]) -> type[T]:
    """A dataclass with only `__init__`, since Python compiles each method anew. Only mypy freezes it."""
    return dataclass(cls, repr=False, eq=False)
