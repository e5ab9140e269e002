"""Reads Keras's HDF5 files. Some damage makes the library crash or hang, so it works in a child process."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable
from importlib import import_module

from tfthaw import dtypes
from tfthaw.contained import CAN_CONTAIN, Allowance, contained
from tfthaw.dtypes import Array
from tfthaw.formats.keras.weights import StoredWeights
from tfthaw.formats.keras.windows import Place, Window, most_unpacked
from tfthaw.formats.tensors import as_tensor
from tfthaw.threads import side_by_side

FREE_SECONDS, BYTES_PER_SECOND = 3, 2**20  # of processor time

Job = Callable[[], object]
Steps = Iterable[object]


def read_hdf5(window: Window, meanwhile: Steps, *checks: Job) -> tuple[dict[str, str], StoredWeights]:
    """The file's notes, such as `model_config`, and the model's weights. An optimizer's are left out.

    `meanwhile` fills the wait for the child, and `checks` run on threads while the weights are read.
    """

    def work() -> tuple[dict[str, str], StoredWeights]:
        from tfthaw.formats.keras.hdf5_outline import outline

        return outline(window)

    if threading.active_count() > 1:  # in the child, an import would wait for ever for another thread's
        import_module("tfthaw.formats.keras.hdf5_outline")
    allowance = Allowance(FREE_SECONDS + window.size / BYTES_PER_SECOND, 4 * most_unpacked(window.size))
    doing = "its HDF5 data is damaged: reading it"
    notes, weights = contained(work, allowance, os.times(), doing, meanwhile) if CAN_CONTAIN else work()

    def read_weights() -> None:
        weights.arrays = {key: _values(found, window) for key, found in weights.arrays.items()}

    side_by_side(read_weights, *checks)
    return notes, weights


def _values(found: Place | Array, window: Window) -> Array:
    array = window.array(found) if isinstance(found, Place) else found
    is_bfloat16 = array.dtype == "V2"  # h5py stores it as two opaque bytes
    array, _ = as_tensor(array.view(dtypes.bfloat16.numpy) if is_bfloat16 else array)
    array.flags.writeable = False
    return array
