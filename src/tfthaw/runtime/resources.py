"""The variables and tables that all functions of one model share."""

from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar, runtime_checkable

from tfthaw.dtypes import Array
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.variables import Variable
from tfthaw.locks import new_lock

T = TypeVar("T")


@runtime_checkable
class Restorable(Protocol):
    """A resource that the restore op fills. It gets the tensors in the order in which that op takes them."""

    def restore(self, *tensors: Any) -> None: ...


@runtime_checkable
class StoredTable(Restorable, Protocol):
    """A table that a checkpoint holds."""

    changed: bool  # since it was restored

    def export(self) -> tuple[Array, Array]: ...


class Preloaded:
    """A resource that the init op fills, and whose content is then compiled into the functions."""

    content: Any = None


class Resources:
    def __init__(self, model: BoundModel) -> None:
        self.model = model
        self.lock = new_lock()  # held during a call that touches state
        self.volatile: set[Variable] = set()  # variables that graphs assign, so they are no constants
        self._items: dict[Hashable, Any] = {}

    def shared(self, key: Hashable, create: Callable[[], T]) -> T:
        if key not in self._items:
            self._items.setdefault(key, create())
        item: T = self._items[key]
        return item

    def items(self) -> list[tuple[Hashable, Any]]:
        return list(self._items.items())
