"""Runs a block: ONNX segments, with host steps between them."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError, TfthawError
from tfthaw.formats.storage import release_mapped_pages
from tfthaw.onnx.builder import building
from tfthaw.onnx.folding import fold_constants
from tfthaw.onnx.ir import DEFERRED, TILES, VIEWS, Block, Node, Value, nodes_freed_with, producers, walk
from tfthaw.onnx.legalize import legalize
from tfthaw.onnx.legalize.large_tensors import Sizes
from tfthaw.onnx.legalize.targets import CPU
from tfthaw.onnx.passes import copy_nodes
from tfthaw.onnx.pipeline import switches
from tfthaw.runtime.large import LARGE_INPUT, by_batch, by_size, is_light, legalize_for
from tfthaw.runtime.large.networks import cut_before_network
from tfthaw.runtime.packed import PackedStrings, is_marked
from tfthaw.runtime.parallel import thread_limit
from tfthaw.runtime.schedule import constant_nodes, follows_from_sizes, schedule, segment_block
from tfthaw.runtime.segment import HEAVY_OPS, Segment
from tfthaw.runtime.sessions import Settings
from tfthaw.runtime.stepwise import as_single_step

Run = Callable[..., Sequence[Array]]

# How NumPy and its kin reject a value or a shape. Any other exception, such as a TypeError or an IndexError,
# is a bug in an op, and is left to surface as one.
BAD_ARGUMENTS = (ValueError, ArithmeticError, MemoryError)
MANY_FOLDED_BYTES = 2**24  # past this, the stored weights that they replace are worth letting go of
_PRODUCTS = HEAVY_OPS - {"Resize"}


def prepare(block: Block, settings: Settings) -> Run:
    """The block as a function from input arrays to output arrays that the caller owns."""
    _fold(block)
    may_split = not settings.recorder and settings.target is CPU and "-batches" not in switches()
    if may_split and (halves := cut_before_network(block)):
        head, network = (prepare(half, settings) for half in halves)
        return lambda *arrays: network(*head(*arrays))
    has_room = not settings.int8 and is_light(block)  # for more plans than one

    def plan(block: Block, sizes: Sizes = settings.sizes, threads: int | None = settings.threads) -> Run:
        sized = replace(settings, sizes=sizes, threads=threads)
        return Plan(_legalized(block, sized, with_numpy=has_room), sized).entry()

    plan_whole: Callable[[Block], Run] = partial(by_size, plan=plan) if has_room else plan
    if not may_split:
        return plan_whole(block)
    may_share = has_room or (settings.int8 and is_light(block, in_int8=True))
    return by_batch(block, plan_whole, partial(plan, threads=1) if may_share else None, settings.threads)


def prepare_step(block: Block, settings: Settings, is_stepwise: bool) -> Run:
    """Like `prepare`, for a block that is one host step of another plan."""
    if not is_stepwise:
        _fold(block)
    return Plan(_legalized(block, settings), settings, is_stepwise, nested=True)


def _fold(block: Block) -> None:
    """ONNX Runtime would fold too, but with every intermediate copy of the weights alive."""
    with building(Block([]), evaluate):
        if fold_constants(block) > MANY_FOLDED_BYTES:
            release_mapped_pages()


def _legalized(block: Block, settings: Settings, with_numpy: bool = False) -> Block:
    with building(Block([]), evaluate):
        legalize_for(block, settings.target, settings.sizes, with_numpy)
    return block


def evaluate(values: Sequence[Value]) -> None:
    """Compute constant values, the way that a run would."""
    missing = [value for value in dict.fromkeys(values) if value.array is None]
    if not missing:
        return
    copies: dict[Value, Value] = {}
    with nodes_freed_with(block := Block([])), building(Block([]), evaluate):
        block.nodes = copy_nodes(producers(missing, lambda value: value.array is not None), copies)
        block.outputs = [copies[value] for value in missing]
        legalize(block, CPU)
    for node in block.nodes:
        for value in node.outputs:
            value.is_constant = value.array is not None
    for value, array in zip(missing, Plan(block, Settings(optimize=False)).entry()(), strict=True):
        value.array, value.shape = array, array.shape


class _Step(NamedTuple):
    run: Run
    fetch: Callable[[list[Any]], Sequence[Any]]  # its inputs, from the slots
    outputs: slice
    finished: list[int]  # slots that no later step reads


def _fetcher(slots: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


class Plan:
    """One that `is_stepwise` is slower, but has no sessions of its own and keeps no computed constants."""

    def __init__(
        self, block: Block, settings: Settings, is_stepwise: bool = False, nested: bool = False
    ) -> None:
        self._settings, self._is_stepwise = settings, is_stepwise
        items: list[Node | list[Node]]
        if is_stepwise:
            items = [as_single_step(node) for node in block.nodes if not _is_computed(node)]
        else:
            items = schedule(block)
            _precompute(block, items)
        is_alone = len(items) == 1 and not nested
        self._as_arrays = _read_as_arrays(block, items)
        needed = set(block.outputs)
        fresh: set[Value] = set()  # all else may be a view of an input, a variable or a constant
        viewed: dict[Value, Value] = {}
        parts: list[tuple[Run, Sequence[Value | None], list[Value]]] = []
        for item in reversed(items):
            if isinstance(item, Node):
                inputs = [*item.inputs, *self._captures(item)]
                run = self._host_step(item)
                run = settings.recorder.timed_host_step(run, item.source) if settings.recorder else run
                parts.append((run, inputs, item.outputs))
                if item.op_type in VIEWS:
                    viewed[item.outputs[0]] = next(item.operands())
            else:
                segment = segment_block(item, needed)
                run = self._segment_step(segment, is_alone)
                if follows_from_sizes(segment):
                    from tfthaw.runtime.remembered import remembering

                    run = remembering(run)
                else:
                    fresh.update(segment.outputs)
                parts.append((run, segment.inputs, segment.outputs))
            needed.update(value for value in parts[-1][1] if value is not None)
        parts.reverse()

        slots: dict[Value | None, int] = {value: slot for slot, value in enumerate(block.inputs)}

        def slots_of(values: Sequence[Value | None]) -> list[int]:
            return [slots.setdefault(value, len(slots)) for value in values]

        self._steps: list[_Step] = []
        last_user: dict[int, _Step] = {}
        for run, reads, writes in parts:
            used, first = slots_of(reads), len(slots)
            self._steps.append(_Step(run, _fetcher(used), slice(first, first + len(writes)), []))
            last_user.update(dict.fromkeys(used + slots_of(writes), self._steps[-1]))
        outputs = slots_of(block.outputs)
        self._fetch_outputs = _fetcher(outputs)
        self._constants = [None if value is None else value.array for value in slots][len(block.inputs) :]
        for slot in last_user.keys() - set(outputs):
            last_user[slot].finished.append(slot)
        self._is_owned = []
        for value in block.outputs:
            while value in viewed:
                value = viewed[value]
            self._is_owned.append(value in fresh)
            fresh.discard(value)  # it may be returned twice
        self._is_one_call = len(parts) == 1 and parts[0][1:] == (block.inputs, block.outputs)

    @property
    def step_count(self) -> int:
        return len(self._steps)

    def entry(self) -> Run:
        """The plan as callers from outside use it."""
        return self._steps[0].run if self._is_one_call and all(self._is_owned) else self._run_for_caller

    def _run_for_caller(self, *arrays: Array) -> list[Array]:
        token = thread_limit.set(self._settings.threads)
        try:
            with np.errstate(all="ignore"):
                results = [*self(*arrays)]
        finally:
            thread_limit.reset(token)
        for position, is_owned in enumerate(self._is_owned):
            if not (is_owned or _is_fresh(results, position)):
                results[position] = results[position].copy()
        return results

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        slots: list[Any] = [*arrays, *self._constants]
        for run, fetch, outputs, finished in self._steps:
            slots[outputs] = run(*fetch(slots))
            for slot in finished:
                slots[slot] = None
        return self._fetch_outputs(slots)

    def _segment_step(self, block: Block, is_alone: bool) -> Run:
        built, recorder = Segment(block, self._settings, is_alone), self._settings.recorder
        segment = recorder.timed_segment(built, block) if recorder else built
        stepwise = cache(partial(Plan, block, self._settings, is_stepwise=True))

        def run(*arrays: Array) -> Sequence[Array]:
            try:
                return segment(*arrays)
            except ExecutionError:
                pass
            # A session rejects some empty tensors, and a check in it fails without a message. A segment is
            # pure, so it can be repeated node by node for the result or the reason.
            return stepwise().entry()(*arrays)

        return run

    def _host_step(self, node: Node) -> Run:
        if not node.bodies:
            return _kernel_step(node, self._as_arrays)
        from tfthaw.runtime.loops import HostLoop, is_map

        captures, settings, is_stepwise = self._captures(node), self._settings, self._is_stepwise
        if is_map(node) and all(inner.op_type not in _PRODUCTS for inner in walk([node])):
            settings = replace(settings, threads=1)  # a session's threads would hinder the other iterations

        def planner(block: Block) -> Callable[[], Plan]:
            """Built on first use: the constants of a branch that is never taken need not be valid."""
            return cache(partial(Plan, block, settings, is_stepwise, nested=True))

        if node.op_type == "Loop":
            return HostLoop(node, captures, planner, None if is_stepwise else evaluate)
        plans = [planner(Block(captures, body.nodes, body.outputs)) for body in node.bodies]
        return lambda condition, *captured: plans[0 if condition.item() else 1]()(*captured)

    def _captures(self, node: Node) -> list[Value]:
        """The outer values that the plans of a node's bodies are given. They see to other constants."""
        captures = dict.fromkeys(value for body in node.bodies for value in body.captures())
        return [v for v in captures if (v.array is None if self._is_stepwise else not v.is_constant)]


def _read_as_arrays(block: Block, items: list[Node | list[Node]]) -> set[Value]:
    """The strings that cannot stay packed."""
    nodes = [node for item in items for node in ([item] if isinstance(item, Node) else item)]
    read = (value for node in nodes if not is_marked(node.kernel) for value in node.operands())
    return {value for value in (*block.outputs, *read) if value.dtype is dtypes.string}


def _is_fresh(results: list[Array], position: int) -> bool:
    """Whether a result is large, and nothing else refers to it or to its memory. A copy would add nothing."""
    # Two references are the list's or the view's, and the argument's.
    if results[position].size < LARGE_INPUT or sys.getrefcount(results[position]) > 2:
        return False
    array = results[position]
    if array.base is not None and (type(array.base) is not np.ndarray or sys.getrefcount(array.base) > 2):
        return False
    owner = array if array.base is None else array.base
    return array.flags.carray and owner.flags.owndata and owner.nbytes == array.nbytes


def _is_computed(node: Node) -> bool:
    return bool(node.outputs) and all(value.array is not None for value in node.outputs)


def _precompute(block: Block, items: list[Node | list[Node]]) -> None:
    """Evaluate the constants that the host needs or makes. The others are left to ONNX Runtime."""
    wanted = [*block.outputs]
    for item in items:
        if isinstance(item, Node):
            wanted += [value for value in item.inputs if value is not None]
        else:
            made_by_host = (node for node in constant_nodes(item) if node.kernel)
            wanted += [value for node in made_by_host for value in node.outputs]
    evaluate([value for value in wanted if value.is_constant])


def _kernel_step(node: Node, as_arrays: set[Value]) -> Run:
    kernel, source = node.kernel, node.source
    assert kernel is not None
    wanted = [(v.dtype.numpy, partial(_as_result, v.dtype, v not in as_arrays)) for v in node.outputs]
    only, convert_only = wanted[0] if len(wanted) == 1 else (None, None)
    names_itself = node.op_type in (DEFERRED, TILES)

    def run(*arrays: Array) -> Sequence[Array]:
        try:
            results = kernel(*arrays)
            if convert_only is not None:
                is_ready = type(results) is np.ndarray and results.dtype == only
                return (results if is_ready else convert_only(results),)
            return [
                result if type(result) is np.ndarray and result.dtype == numpy else convert(result)
                for result, (numpy, convert) in zip(results if wanted else (), wanted, strict=True)
            ]
        except TfthawError as error:
            if names_itself:
                raise
            raise type(error)(f"{source}: {error}") from error
        except BAD_ARGUMENTS as error:
            raise ExecutionError(f"{source}: {error}") from error
        except Exception as error:
            error.add_note(f"while running {source}")
            raise

    return run


def _as_result(dtype: DType, may_be_packed: bool, result: Any) -> Any:
    if may_be_packed and type(result) is PackedStrings and result.is_worth_keeping:
        return result
    if dtype.kind == "opaque" and not isinstance(result, np.ndarray):
        array = np.empty((), object)
        array[()] = result
        return array
    return (
        np.asarray(result, object)
        if dtype is dtypes.string
        else np.asarray(result).astype(dtype.numpy, copy=False)
    )
