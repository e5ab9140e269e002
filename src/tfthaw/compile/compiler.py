"""Turns the parts of one model into blocks that share its state."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

from tfthaw.compile.custom_ops import CustomOp, custom_signature, registered
from tfthaw.compile.entry import Emit, Entry, Request, graph_emitter, graph_entry
from tfthaw.compile.lowering import Lowering, Observer, Scope
from tfthaw.compile.ownership import take_ownership
from tfthaw.compile.refusals import obstacles, raise_obstacles, to_keep
from tfthaw.compile.rewrites import optimize
from tfthaw.compile.rewrites.idle_seeds import drop_assignments, needed, random_seeds
from tfthaw.compile.sizes import check_sizes, evaluate_within_limits
from tfthaw.dtypes import Array, DType
from tfthaw.errors import FormatError, NotFoundError, TfthawError, naming_the_model
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.calls import FREE_INLINED_NODES, check_growth
from tfthaw.graph.importer import Importer
from tfthaw.graph.signatures import Signature
from tfthaw.graph.variables import Variable
from tfthaw.locks import new_lock
from tfthaw.onnx.builder import building, parameter
from tfthaw.onnx.ir import Block, PartialShape
from tfthaw.onnx.passes import remove_unused
from tfthaw.runtime.plan import evaluate, prepare
from tfthaw.runtime.resources import Resources, Restorable, StoredTable
from tfthaw.runtime.sessions import Settings
from tfthaw.structs import struct

if TYPE_CHECKING:
    from tfthaw.graph.saved_functions import SavedFunction

Parameters = Sequence[tuple[DType, PartialShape]]


@struct
class Lowered:
    block: Block
    lowering: Lowering
    seeds: set[Variable]  # of random generators, among the variables that it assigns

    @property
    def versions(self) -> dict[str, int]:
        """Of the variables that became constants."""
        return {variable.name: version for variable, (version, _) in self.lowering.frozen.items()}


@dataclass(eq=False, repr=False)
class Origin:
    """What a function was made from."""

    compiler: "Compiler"
    request: Request
    settings: Settings
    signatures: Mapping[str, Signature]  # as they were then
    lowered: Lowered  # for the declared shapes


class Compiler:
    def __init__(self, model: BoundModel, custom_ops: Mapping[str, CustomOp] = registered) -> None:
        self.model = model
        model.saved.keeps_values = True
        self._custom_ops = custom_ops
        self.resources = Resources(model)
        self.importer = Importer(model.meta_graph, partial(custom_signature, custom_ops))
        self._compiling = new_lock()  # not the lock of the state, so that calls go on meanwhile
        self.is_restored = self._is_initialized = False
        self._stored_tables: dict[tuple[str, ...], StoredTable] = {}
        self._uninitialized: dict[object, TfthawError] = {}  # what an init op that failed would have set
        self.init_errors: list[TfthawError] = []

    @cached_property
    def functions(self) -> dict[str, "SavedFunction"]:
        from tfthaw.graph.saved_functions import saved_functions

        return saved_functions(self.model.meta_graph)

    def entry(self, request: Request) -> Entry:
        with naming_the_model(self.model.path):
            name = request.signature
            if (
                name
                and name not in self.model.signatures
                and name in self.functions
                and request == Request(name)
            ):
                from tfthaw.compile.function_entry import function_entry

                return function_entry(self.model, self.importer, self.functions[name])
            return graph_entry(self.model, self.importer, request)

    def obstacles(
        self,
        signature: str | None = None,
        *,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
    ) -> list[str]:
        """Why a signature, or these outputs, cannot run; nothing if they can."""
        try:
            entry = self.entry(Request.of(signature, inputs, outputs))
            lowered = self._lower(entry.emit, entry.parameters, Settings(), set())
            if lines := obstacles(lowered.block):
                return lines
            self.lower(entry, entry.parameters, Settings(), set())
        except TfthawError as error:
            return [str(error).removeprefix(f"{self.model.path}: ")]
        return []

    def outline(self, entry: Entry, observer: Observer | None = None) -> Block:
        """The block as the ops emit it. No variable is read for it."""
        variables = set(self.model.variable_by_node.values())
        with self._compiling:
            return self._lower(entry.emit, entry.parameters, Settings(), variables, observer).block

    def lower(
        self,
        entry: Entry,
        parameters: Parameters,
        settings: Settings,
        volatile: set[Variable],
        is_alone: bool = False,
    ) -> Lowered:
        """An optimized block that can run. Variables are constants, unless `volatile` or assigned in it.

        A block that `is_alone`, as in an exported file, shares its state with no other function.
        """
        with self._compiling, naming_the_model(self.model.path):
            self.initialize()
            lowered = self._lower(entry.emit, parameters, settings, volatile)
            if lowered.seeds:
                self._drop_idle_seeds(lowered, is_alone)
            raise_obstacles(lowered.block, entry.subject)
            check_sizes(lowered.block)
            for resource in lowered.lowering.used & self._uninitialized.keys():
                error = self._uninitialized[resource]
                raise type(error)(*error.args)
            take_ownership(self.model, lowered.block, lowered.lowering)
            self.model.saved.check_the_rest()
            with building(Block([]), evaluate):
                optimize(lowered.block)
            return lowered

    def changed_tables(self) -> dict[str, Array]:
        """The new contents of the tables that the checkpoint holds, by checkpoint key."""
        with self.resources.lock:
            changed = {keys: table for keys, table in self._stored_tables.items() if table.changed}
            return {
                k: a for keys, table in changed.items() for k, a in zip(keys, table.export(), strict=True)
            }

    def _lower(
        self,
        emit: Emit,
        parameters: Parameters,
        settings: Settings,
        volatile: set[Variable],
        observer: Observer | None = None,
    ) -> Lowered:
        while True:
            lowering = Lowering(self.importer, self.resources, settings, volatile, self._custom_ops, observer)
            with building(Block([parameter(*item) for item in parameters]), evaluate_within_limits) as block:
                block.outputs = emit(Scope(lowering), block.inputs)
            wrongly_frozen = {variable for variable in lowering.frozen if variable in lowering.written}
            if not wrongly_frozen:
                seeds = random_seeds(block) & lowering.written if lowering.written else set()
                remove_unused(block)
                return Lowered(block, lowering, seeds)
            volatile = volatile | wrongly_frozen

    def _drop_idle_seeds(self, lowered: Lowered, is_alone: bool) -> None:
        """Leave the seeds unchanged that no result depends on, so that the function counts as stateless."""
        seeds = lowered.seeds - needed(lowered.block, lowered.seeds)
        for name in () if is_alone or not seeds else dict.fromkeys([*self.model.signatures, *self.functions]):
            with suppress(TfthawError):  # a function that cannot run reads nothing
                entry = self.entry(Request(name))
                seeds -= needed(self._lower(entry.emit, entry.parameters, Settings(), seeds).block, seeds)
        drop_assignments(lowered.block, seeds)
        lowered.lowering.written -= seeds

    def initialize(self) -> None:
        """Do what TensorFlow does on loading: restore the resources, then run the init op."""
        if self._is_initialized:
            return
        model = self.model
        filled = {} if self.is_restored else {**model.restored_tables, **model.binding.restored.resources}
        for node, keys in filled.items():
            emit = graph_emitter(model, self.importer, [], [node], [])
            (handle,) = self._lower(emit, [], Settings(), set()).block.outputs
            if handle.array is not None and model.checkpoint is not None:
                resource = handle.array.item() if handle.array.size == 1 else None
                kind = "table" if node in model.restored_tables else "resource"
                if not isinstance(resource, StoredTable if kind == "table" else Restorable):
                    raise FormatError(f"the restore op fills '{node}' as a {kind}, which it is not")
                if isinstance(resource, StoredTable):
                    self._stored_tables[keys] = resource
                resource.restore(*(model.checkpoint[key] for key in keys))
            elif handle.array is not None and model.file.is_folder:
                absent = NotFoundError(f"The resource '{node}' has no content. {model.saved.why_absent}")
                self._uninitialized.update(dict.fromkeys(handle.array.flat, absent))
        lowered_count = 0
        for name in model.init_ops:
            if lowered_count > FREE_INLINED_NODES:  # each of many init ops may need the same large graph
                functions = self.importer.function_defs.values()
                check_growth(
                    len(self.importer.node_defs) + sum(len(f.node_def) for f in functions), lowered_count
                )
            lowered = self._lower(graph_emitter(model, self.importer, [], [], [name]), [], Settings(), set())
            lowered_count += lowered.lowering.node_count
            try:
                raise_obstacles(lowered.block, f"{model.path}: the init op '{name}'")
                check_sizes(lowered.block)
                prepare(lowered.block, Settings(threads=1))()
            except TfthawError as error:  # a function that uses none of this may still run
                self.init_errors.append(to_keep(error))
                self._uninitialized.update(dict.fromkeys(lowered.lowering.used, self.init_errors[-1]))
        self.resources.volatile.clear()
        self._is_initialized = model.keeps_assets = True  # what the init op read is in its tables
