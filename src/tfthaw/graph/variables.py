"""A model's variables: their values come from its checkpoint until they are assigned."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from tfthaw.dtypes import Array, DType
from tfthaw.errors import FormatError, InputError, MissingKeyError, NotFoundError
from tfthaw.formats.shapes import Shape
from tfthaw.formats.tensors import as_tensor
from tfthaw.graph.saved_values import SavedValues
from tfthaw.locks import new_lock
from tfthaw.wording import counted, quoted


@dataclass(eq=False, repr=False)
class Revision:
    """Counts the assignments to all the variables of one model."""

    count: int = 0


@dataclass(frozen=True)
class Part:
    """Where a part lies in a partitioned variable."""

    full_shape: tuple[int, ...]
    slices: tuple[slice, ...]


class Variable:
    """A named tensor that keeps its value between calls."""

    def __init__(self, name: str, dtype: DType, shape: Shape, revision: Revision) -> None:
        self.name = name
        self.dtype = dtype
        self.shape = shape
        self.trainable = False
        self.is_resource = True
        self.keys: tuple[str, ...] = ()  # every stored copy; the value is read from the first
        self.part: Part | None = None
        self.reshapes = False  # whether the saver reshapes the stored tensor
        self.saved: SavedValues | None = None
        self.is_edited = False  # whether a caller, and not the graph, has set the value
        self.version = 0
        self._revision = revision
        self._assigned: Array | None = None
        self._lock = new_lock()  # no one gets a view while the value changes in place

    @property
    def slices(self) -> tuple[tuple[slice, ...], ...]:
        """The parts of a partitioned variable, as indices into the whole. Any other variable has none."""
        return (self.part.slices,) if self.part else ()

    @property
    def is_assigned(self) -> bool:
        return self._assigned is not None

    @property
    def has_value(self) -> bool:
        return self.is_assigned or (bool(self.keys) and self.saved is not None and self.keys[0] in self.saved)

    @property
    def value(self) -> Array:
        """A copy of the current value. Setting it checks the dtype and shape."""
        return np.array(self.view(), order="C")

    @value.setter
    def value(self, value: object) -> None:
        try:
            array, _ = as_tensor(value, self.dtype)
        except InputError as error:
            raise InputError(f"The variable {self.name!r} cannot take that value. {error}") from None
        if not fits(array.shape, self.shape):
            raise InputError(
                f"The variable {self.name!r} has the shape {list(self.shape or ())}, but the new value has "
                f"{list(array.shape)}. Give a value of the same shape."
            )
        self.assign(np.array(array, order="C"))
        self.is_edited = True

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.view(), dtype, order="C")

    def view(self) -> Array:
        """The current value, not copied. Do not write to it."""
        with self._lock:
            if self._assigned is not None:
                return self._assigned
        if not self.keys or self.saved is None:
            reason = "The model's files hold none for it."
            if self.saved is not None and self.saved.checkpoint is None:
                reason = self.saved.why_absent
            raise NotFoundError(f"The variable {self.name!r} has no value. {reason}")
        return self._own_share(self.saved.view(self.keys[0], self.name))

    def assign(self, array: Array) -> None:
        """Replace the value, with no check and no copy. The caller must not write to the array again."""
        with self._lock:
            self._assigned = array
            self.version += 1
            self._revision.count += 1

    def restorer(self) -> Callable[[], None]:
        """A function that undoes the assignments from now on."""
        before = self._assigned

        def restore() -> None:
            with self._lock:
                self._assigned = before
                self.version += 1
                self._revision.count += 1

        return restore

    def update(self, change: Callable[[Array], None]) -> None:
        """Let `change` write to the value: to a copy of it, if anyone else still has it or a view of it."""
        with self._lock:
            # Each view holds a reference to the array that owns the memory. One is the argument's.
            is_shared = sys.getrefcount(self._assigned) > 2
            array = self.view()
            if is_shared or not (array is self._assigned and array.flags.owndata and array.flags.carray):
                array = np.array(array, order="C")
            change(array)
            self.assign(array)

    def _own_share(self, stored: Array) -> Array:
        wanted = self.part.full_shape if self.part else self.shape
        if self.reshapes and wanted is not None and prod(size or 0 for size in wanted) == stored.size:
            stored = stored.reshape([size or 0 for size in wanted])
        if stored.dtype != self.dtype.numpy or not fits(stored.shape, wanted):
            raise FormatError(
                f"The variable {self.name!r} is {self.dtype}{list(wanted or ())}, but the checkpoint's "
                f"{self.keys[0]!r} is {stored.dtype}{list(stored.shape)}. Check that the graph and the "
                "checkpoint come from the same export."
            )
        return stored[self.part.slices] if self.part else stored

    def __repr__(self) -> str:
        shape = "[...]" if self.shape is None else list(self.shape)
        notes = ["trainable"] * self.trainable + [f"{len(self.slices)} slices"] * (len(self.slices) > 1)
        return f"<Variable {self.name!r}: {', '.join([f'{self.dtype}{shape}', *notes])}>"


class PartitionedVariable(Variable):
    """The whole of a variable that the graph holds in parts."""

    def __init__(self, parts: list[tuple[Part, Variable]], revision: Revision) -> None:
        place, first = parts[0]
        super().__init__(first.keys[0], first.dtype, place.full_shape, revision)
        self.trainable, self.is_resource = first.trainable, first.is_resource
        self.keys, self.saved = first.keys, first.saved
        self.parts = sorted(parts, key=lambda item: [axis.start for axis in item[0].slices])

    @property
    def slices(self) -> tuple[tuple[slice, ...], ...]:
        return tuple(place.slices for place, _ in self.parts)

    @property
    def is_assigned(self) -> bool:
        return any(variable.is_assigned for _, variable in self.parts)

    def view(self) -> Array:
        if not self.is_assigned:
            return super().view()
        is_stored = self.saved is not None and self.keys[0] in self.saved
        whole = (
            super().view().copy() if is_stored else np.zeros(self.parts[0][0].full_shape, self.dtype.numpy)
        )
        for place, variable in self.parts:
            whole[place.slices] = variable.view()
        return whole

    def assign(self, array: Array) -> None:
        self.version += 1
        for place, variable in self.parts:
            variable.assign(array[place.slices])


class Variables(Mapping[str, Variable]):
    """Variables by name. A checkpoint key finds its variable too, and so does `name:0`."""

    def __init__(self, variables: Iterable[Variable]) -> None:
        self._by_name = {variable.name: variable for variable in variables}

    @cached_property
    def _by_key(self) -> dict[str, Variable]:
        return {key: variable for variable in self._by_name.values() for key in variable.keys}

    def __getitem__(self, name: str) -> Variable:
        text = str(name)
        found = (
            self._by_name.get(text) or self._by_name.get(text.removesuffix(":0")) or self._by_key.get(text)
        )
        if found is None:
            from difflib import get_close_matches

            close = get_close_matches(text, self._by_name, n=1)
            advice = f"Did you mean {close[0]!r}?" if close else "`tfthaw show` lists its variables."
            raise MissingKeyError(f"The model has no variable {name!r}. {advice}")
        return found

    def __setitem__(self, name: str, value: object) -> None:
        self[name].value = value

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'variable')}: {quoted(self)}>"


def fits(shape: tuple[int, ...], wanted: Shape) -> bool:
    if wanted is None:
        return True
    return len(shape) == len(wanted) and all(
        w is None or w == size for size, w in zip(shape, wanted, strict=True)
    )
