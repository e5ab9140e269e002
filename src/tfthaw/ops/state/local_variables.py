"""Variables that last for one call: a TemporaryVariable, or a constant that freezing left in place of one.

They exist only while lowering, where an assignment names a new value. So they keep no state, and export.
"""

from collections.abc import Callable, Sequence

from tfthaw import dtypes
from tfthaw.graph.variables import Revision, Variable
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import current
from tfthaw.onnx.emitter import Value

Body = Callable[[], list[Value]]


class LocalVariable(Variable):
    def __init__(self, name: str, first: Value) -> None:
        super().__init__(name, first.dtype, None, Revision())
        self.first = first

    @property
    def has_value(self) -> bool:
        return True


def local_variable(handle: Value) -> LocalVariable | None:
    is_handle = handle.dtype is dtypes.resource and handle.array is not None and handle.array.size == 1
    item = ox.static(handle).item() if is_handle else None
    return item if isinstance(item, LocalVariable) else None


class LocalVariables:
    """The value that each one has at the node that is being lowered."""

    def __init__(self) -> None:
        self.assigned: dict[LocalVariable, Value] = {}
        self._thawed: dict[int, LocalVariable] = {}  # by the identity of the constant's array

    def __getitem__(self, variable: LocalVariable) -> Value:
        return self.assigned.get(variable, variable.first)

    def thaw(self, constant: Value) -> LocalVariable:
        variable = LocalVariable(constant.tensor.removesuffix(":0"), constant)
        return self._thawed.setdefault(id(ox.static(constant)), variable)

    def latest(self, constant: Value) -> Value:
        variable = self._thawed.get(id(constant.array))
        return constant if variable is None else self[variable]

    def through(self, emit: Callable[[list[LocalVariable]], list[Value]]) -> list[Value]:
        """Emit a loop or branch, again if its bodies turn out to assign variables from outside.

        `emit` takes the variables to carry, and returns their last values after its own outputs.
        """
        before, nodes = self.assigned, current().nodes
        mark, carried = len(nodes), list[LocalVariable]()
        while True:
            self.assigned = dict(before)
            results = emit(carried)
            outer = {*before, *self._thawed.values()}.difference(carried)
            missed = [v for v, new in self.assigned.items() if v in outer and new is not before.get(v)]
            if not missed:
                count = len(results) - len(carried)
                self.assigned = before | dict(zip(carried, results[count:], strict=True))
                return results[:count]
            del nodes[mark:]
            carried += missed

    def within(self, carried: Sequence[LocalVariable], values: Sequence[Value], body: Body) -> list[Value]:
        """The outputs of a body that starts with these values, and then the values that it ends with."""
        self.assigned.update(zip(carried, values, strict=True))
        return [*body(), *(self[variable] for variable in carried)]
