"""Sends a compiled function to another process.

The copy does not load the model again. It gets the graph, and the variables and tables as they are now, so
no init op runs twice. Only what is large and still as it was stored is left in its files, with a checksum.
"""

from __future__ import annotations

import copy
import hashlib
import io
import os
import pickle
import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from tfthaw.compile.compiler import Compiler, Origin
from tfthaw.compile.custom_ops import CustomOp
from tfthaw.compile.entry import Request
from tfthaw.compile.ownership import reads_assets
from tfthaw.errors import FormatError, TfthawError, UnsupportedError
from tfthaw.formats import storage
from tfthaw.formats.checkpoint import load_checkpoint
from tfthaw.formats.model_files import ModelFile, read_model_file
from tfthaw.formats.snapshot import Snapshot
from tfthaw.formats.tensors import raw_bytes
from tfthaw.formats.wire import crc32c
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.saved_values import SavedValues
from tfthaw.graph.signatures import Signature
from tfthaw.graph.variables import Revision, Variable
from tfthaw.locks import new_lock
from tfthaw.proto import MetaGraphDef, SavedModel
from tfthaw.runtime.lookup_tables import Table
from tfthaw.runtime.resources import Preloaded
from tfthaw.runtime.sessions import Settings

F = TypeVar("F")

MAX_CARRIED_BYTES = 2**25  # of stored weights, and of a stored graph
KEPT_COPIES = 8  # in each process, so that a pool's worker compiles a function once

_LOCKS = type(threading.Lock()), type(threading.RLock())


@dataclass(frozen=True)
class _StoredGraph:
    position: int
    checksum: int  # of the file


@dataclass(frozen=True)
class _Parcel:
    """What stays the same until a variable is assigned."""

    file: ModelFile  # with one meta graph, or with none if that is stored
    stored_graph: _StoredGraph | None
    signatures: Mapping[str, Signature]
    request: Request
    by_node: dict[str, Variable]
    by_object: dict[int, Variable]
    volatile: set[Variable]
    checkpoint: Path | None
    is_mapped: bool
    checksums: dict[Variable, int]  # of the values that are left in the checkpoint
    final_tables: dict[Hashable, Any]
    assets: dict[str, bytes | None]


class _CarriedModel(BoundModel):
    """A model that is already restored and initialized."""

    def __init__(self, parcel: _Parcel) -> None:
        file = parcel.file
        if parcel.stored_graph:
            if crc32c(storage.read_file(file.path)) != parcel.stored_graph.checksum:
                raise FormatError(f"{file.path} has changed.")
            meta_graph = read_model_file(file.path).saved_model.meta_graphs[parcel.stored_graph.position]
            file = replace(file, saved_model=SavedModel(meta_graphs=[meta_graph]))
        super().__init__(file)
        self.signatures, self.new_assets, self.init_ops = parcel.signatures, parcel.assets, []
        self._parcel = parcel
        self.saved = SavedValues(
            load_checkpoint(parcel.checkpoint, mmap=parcel.is_mapped) if parcel.checkpoint else None
        )
        self.saved.keeps_values = True  # what is checked is what will be used
        for variable, checksum in parcel.checksums.items():
            variable.saved = self.saved
            if _checksum(variable) != checksum:
                raise FormatError(f"{parcel.checkpoint} has changed: {variable.name!r} has another value.")

    @property
    def variable_by_node(self) -> Mapping[str, Variable]:
        return self._parcel.by_node

    @property
    def variable_by_object(self) -> Mapping[int, Variable]:
        return self._parcel.by_object


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _LOCKS):
            return new_lock, ()
        if isinstance(value, Table):
            return object.__new__, (type(value),), {**vars(value), "_index": None}
        return NotImplemented


def _dumps(value: object) -> bytes:
    file = io.BytesIO()
    _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
    return file.getvalue()


def _checksum(variable: Variable) -> int:
    return crc32c(raw_bytes(variable.view()))


def _refuse_state(origin: Origin) -> None:
    if written := origin.lowered.lowering.written:
        names = sorted(
            repr(item.name) if isinstance(item, Variable) else "a lookup table" for item in written
        )
        raise UnsupportedError(
            f"This function changes state ({', '.join(names[:5])}), so it cannot run in other processes: "
            "each would change a copy of its own. Run it in this process, or choose another signature."
        )


_sent: WeakKeyDictionary[Origin, tuple[Hashable, bytes, bytes]] = WeakKeyDictionary()
_copies: dict[int, dict[Hashable, Any]] = {}  # by process, since threads do not survive a fork


def pack(origin: Origin) -> tuple[bytes, bytes, bytes, bytes, Settings]:
    """The arguments for `restore`."""
    import cloudpickle

    _refuse_state(origin)
    compiler = origin.compiler
    with compiler.resources.lock:
        final, changing = dict[Hashable, Any](), dict[Hashable, Any]()
        used = origin.lowered.lowering.used
        for key, item in compiler.resources.items():
            if not isinstance(item, Table | Variable | Preloaded) or item in used:
                is_final = item.is_final if isinstance(item, Table) else isinstance(item, Preloaded)
                (final if is_final else changing)[key] = item
        is_stored = _is_still_stored(compiler.model)
        version = (compiler.model.revision.count, is_stored, *final)
        if origin not in _sent or _sent[origin][0] != version:
            parcel = _dumps(_parcel(origin, final, is_stored))
            _sent[origin] = version, hashlib.sha256(parcel).digest(), parcel
        _, digest, parcel = _sent[origin]
        state = _dumps(changing)
    ops = {name: op for name, op in origin.lowered.lowering.ops.items() if isinstance(op, CustomOp)}
    return digest, parcel, state, cloudpickle.dumps(ops), origin.settings


def _is_still_stored(model: BoundModel) -> bool:
    try:
        model.file.snapshot.check(model.saved.files)
    except TfthawError:
        return False
    return True


def _parcel(origin: Origin, final_tables: dict[Hashable, Any], is_stored: bool) -> _Parcel:
    compiler, lowering = origin.compiler, origin.lowered.lowering
    model, revision = compiler.model, Revision()
    needed = [item for item in lowering.used | lowering.frozen.keys() if isinstance(item, Variable)]
    values = {variable: variable.view() for variable in needed if variable.has_value}
    stored = {variable for variable in values if not variable.is_assigned and variable.dtype.itemsize}
    if not is_stored or sum(values[variable].nbytes for variable in stored) <= MAX_CARRIED_BYTES:
        stored = set()
    twins: dict[Variable, Variable] = {}
    for variable in (*model.variable_by_node.values(), *model.variable_by_object.values()):
        if variable not in twins:
            twin = twins[variable] = copy.copy(variable)
            value = None if variable in stored else values.get(variable)
            vars(twin).update(
                saved=None,
                _revision=revision,
                _assigned=None if value is None else np.asarray(value, order="C"),
            )
    stored_graph = _stored_graph(model.file, model.meta_graph)
    return _Parcel(
        replace(
            model.file,
            saved_model=SavedModel(meta_graphs=[] if stored_graph else [model.meta_graph]),
            weights=None,
            snapshot=model.file.snapshot if reads_assets(lowering) else Snapshot(),  # it has the assets
        ),
        stored_graph,
        origin.signatures,
        origin.request,
        {name: twins[variable] for name, variable in model.variable_by_node.items()},
        {number: twins[variable] for number, variable in model.variable_by_object.items()},
        {twins[variable] for variable in compiler.resources.volatile if variable in twins},
        model.checkpoint.prefix if stored and model.checkpoint is not None else None,
        bool(stored and model.checkpoint and model.checkpoint.is_mapped),
        {twin: _checksum(variable) for variable, twin in twins.items() if variable in stored},
        final_tables,
        model.new_assets if reads_assets(lowering) else {},
    )


def _stored_graph(file: ModelFile, meta_graph: MetaGraphDef) -> _StoredGraph | None:
    """Where a large graph is stored, if it still is."""
    if meta_graph.ByteSize() <= MAX_CARRIED_BYTES:
        return None
    try:
        checksum = crc32c(storage.read_file(file.path))
        return _StoredGraph(
            list(read_model_file(file.path).saved_model.meta_graphs).index(meta_graph), checksum
        )
    except (TfthawError, ValueError):
        return None


def restore(
    make: Callable[..., F], digest: bytes, parcel: bytes, state: bytes, ops: bytes, settings: Settings
) -> F:
    """What `make` gives for a compiler, a request and settings, now or for an equal pickle before."""
    copies = _copies.setdefault(os.getpid(), {})
    key = digest, hashlib.sha256(state).digest(), hashlib.sha256(ops).digest(), repr(settings)
    function: F = copies.pop(key, None) or make(*_unpack(*map(pickle.loads, (parcel, state, ops))), settings)
    copies[key] = function
    for oldest in list(copies)[:-KEPT_COPIES]:
        copies.pop(oldest, None)
    return function


def _unpack(
    parcel: _Parcel, state: dict[Hashable, Any], ops: dict[str, CustomOp]
) -> tuple[Compiler, Request]:
    compiler = Compiler(_CarriedModel(parcel), ops)
    compiler.is_restored = True  # the parcel holds the resources
    for key in (items := {**parcel.final_tables, **state}):
        compiler.resources.shared(key, partial(items.get, key))
    compiler.initialize()
    compiler.resources.volatile |= parcel.volatile
    return compiler, parcel.request
