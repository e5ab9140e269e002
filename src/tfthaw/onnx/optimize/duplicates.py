"""Computes once what a graph computes several times."""

from collections import ChainMap
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.onnx.ir import Block, Effect, Node, Value

COMPARED_ELEMENTS = 64  # larger constants are equal only to themselves
_COMPARED_DEPTH = 6  # of what a kernel holds; anything deeper is equal only to itself


def merge_duplicates(block: Block) -> None:
    """Of nodes that do the same to the same inputs, keep the first."""
    _merge(block, ChainMap(), {})


def _merge(block: Block, seen: ChainMap[Hashable, Node], replaced: dict[Value, Value]) -> None:
    nodes, block.nodes = block.nodes, []
    for node in nodes:
        if replaced:
            node.inputs = [None if value is None else replaced.get(value, value) for value in node.inputs]
        for body in node.bodies:
            _merge(body, seen.new_child(), replaced)
        first = seen.setdefault(_identity(node), node) if _is_pure(node) else node
        if first is node:
            block.nodes.append(node)
        else:
            replaced.update(zip(node.outputs, first.outputs, strict=True))
    block.outputs = [replaced.get(value, value) for value in block.outputs]


def _is_pure(node: Node) -> bool:
    """A variant is left alone, as it may be a list that its one user changes in place."""
    if node.bodies or node.effect is not Effect.NONE:
        return False
    return all(value is None or value.dtype is not dtypes.variant for value in (*node.inputs, *node.outputs))


def _identity(node: Node) -> Hashable:
    if node.op_type == "Gather" and (sizes := node.outputs[0].contents) and None not in sizes:
        # One step, such as a parser, may give the same size in many shapes.
        return next(node.operands()).producer, node.outputs[0].dtype, node.outputs[0].shape, sizes
    inputs = tuple(
        value if value is None or value.array is None else _constant(value) for value in node.inputs
    )
    outputs = tuple(value.dtype for value in node.outputs)
    attrs = dict(sorted(node.attrs.items()))  # protobuf gives a map's keys in any order
    return node.op_type, inputs, outputs, _frozen(attrs) if attrs else None, _frozen(node.kernel)


def _constant(value: Value) -> Hashable:
    assert value.array is not None
    return (value.dtype, _frozen(value.array)) if value.array.size <= COMPARED_ELEMENTS else value


def _frozen(item: Any, depth: int = 0) -> object:
    """Equal only for items that behave alike. Two functions do if they have the same code and variables."""
    if item is None or type(item) in (int, str, bytes):
        return item
    if isinstance(item, float | np.generic):
        return repr(item), type(item)  # 0.0 equals -0.0
    if isinstance(item, np.ndarray) and item.size <= COMPARED_ELEMENTS and item.dtype != object:
        return item.dtype, item.shape, item.tobytes()
    parts = _parts(item) if depth < _COMPARED_DEPTH else None
    if parts is None or len(parts) > COMPARED_ELEMENTS:
        return type(item), id(item)
    return type(item), tuple(_frozen(part, depth + 1) for part in parts)


def _parts(item: Any) -> Any:
    if isinstance(item, list | tuple):
        return item
    if isinstance(item, dict) and len(item) <= COMPARED_ELEMENTS:
        return [*item, *item.values()]
    if isinstance(item, np.ndarray) and item.size <= COMPARED_ELEMENTS:
        return [item.ndim, *item.shape, *item.flat]
    if isinstance(item, partial):
        return item.func, item.args, item.keywords
    if isinstance(item, FunctionType):
        with suppress(ValueError):  # one of its variables was never assigned
            cells = [cell.cell_contents for cell in item.__closure__ or ()]
            return item.__code__, item.__defaults__, item.__kwdefaults__, *cells
    return None
