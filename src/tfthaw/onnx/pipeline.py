"""Runs passes, and shows what they do.

TFTHAW_PASSES is a list of words, separated by commas: `dump` prints the block after each pass, `check` tests
its invariants there, and `-NAME` leaves a pass out.
"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib import import_module
from textwrap import indent
from typing import Any, NamedTuple

from tfthaw.onnx.ir import Block, Value, walk
from tfthaw.onnx.passes import remove_unused


class Pass(NamedTuple):
    name: str
    apply: Callable[..., Any]
    needs: Sequence[str] = ()  # op types; a block with none of them is skipped


def on_use(name: str) -> Callable[..., Any]:
    """A function of tfthaw's, by its dotted name. A model that never calls it is spared the import."""
    module, _, function = f"tfthaw.{name}".rpartition(".")
    imported = cache(import_module)
    return lambda *arguments, **keywords: getattr(imported(module), function)(*arguments, **keywords)


def switches() -> list[str]:
    return os.environ.get("TFTHAW_PASSES", "").replace(",", " ").split()


def run_passes(block: Block, *passes: Pass) -> None:
    words, op_types = switches(), {node.op_type for node in walk(block.nodes)}
    for name, apply, needs in passes:
        if f"-{name}" in words or (needs and op_types.isdisjoint(needs)):
            continue
        apply(block)
        remove_unused(block)
        op_types = {node.op_type for node in walk(block.nodes)}
        if "dump" in words and block.inputs:
            print(f"# after {name}\n{as_text(block, {})}", file=sys.stderr)
        if "check" in words and (fault := next(faults(block, set()), None)):
            raise AssertionError(f"after {name}, {fault}")


def as_text(block: Block, numbers: dict[Value, int]) -> str:
    def listed(values: Sequence[Value | None], typed: bool = False) -> str:
        return ", ".join("_" if value is None else named(value, typed) for value in values)

    def named(value: Value, typed: bool) -> str:
        if value.array is not None:
            return repr(value.array.tolist() if value.array.size <= 8 else value)
        return f"%{numbers.setdefault(value, len(numbers))}{value if typed else ''}"

    lines = [f"({listed(block.inputs, True)}):"]
    for node in block.nodes:
        call = f"{node.op_type}({listed(node.inputs)}) {node.attrs or ''}".strip()
        lines.append(f"  {listed(node.outputs, True)} = {call}  # {node.source.name!r}")
        lines += [indent(as_text(body, numbers), "    ") for body in node.bodies]
    return "\n".join([*lines, f"  return {listed(block.outputs)}"])


def faults(block: Block, outer: set[Value]) -> Iterator[str]:
    """What breaks the invariants that passes rely on."""
    defined = outer | {*block.inputs}
    for node in block.nodes:
        if any(v is not None and v.array is None and v not in defined for v in node.inputs):
            yield f"{node} reads a value that is not computed before it"
        if any(value in defined or value.producer is not node for value in node.outputs):
            yield f"{node} is not the one producer of its outputs"
        for body in node.bodies:
            yield from faults(body, defined)
            if [v.dtype for v in body.outputs[node.op_type == "Loop" :]] != [v.dtype for v in node.outputs]:
                yield f"{node} has a body that gives {body.outputs}"
        defined.update(node.outputs)
    if any(value.array is None and value not in defined for value in block.outputs):
        yield "a block gives a value that it does not compute"
