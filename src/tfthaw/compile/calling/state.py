"""Undoes what calls do to a model, for those that are made only to try or to measure it."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from tfthaw.graph.variables import Variable
from tfthaw.runtime.lookup_tables import Table

if TYPE_CHECKING:
    from tfthaw.compile.calling.function import Function


@contextmanager
def state_kept(function: Function) -> Iterator[None]:
    """Put back the variables and tables that the function assigns. Other threads' calls wait meanwhile."""
    with ExitStack() as stack:
        if function.changes_state:
            stack.enter_context(function.origin.compiler.resources.lock)
        for item in function.origin.lowered.lowering.written:
            if isinstance(item, Variable):
                stack.callback(item.restorer())
            elif isinstance(item, Table):
                before = {name: copy.copy(part) for name, part in vars(item).items() if name != "_lock"}
                stack.callback(vars(item).update, before)
        yield
