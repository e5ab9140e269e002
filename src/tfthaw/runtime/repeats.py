"""String tensors that remember their distinct values, so that each is hashed or looked up only once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.runtime.packed import Strings


class _Storage(np.ndarray[Any, Any]):
    """Owns a tensor's memory. Kernels see plain views of it, so those that know nothing of this work too."""

    distinct: Array
    codes: Array


def repeated(distinct: Array, codes: Array) -> Array:
    """`distinct[codes]`, as a read-only vector. The codes must be in range."""
    storage = _Storage(len(codes), object)
    storage.distinct, storage.codes = distinct, codes
    distinct.take(codes, out=storage, mode="clip")
    storage.flags.writeable = False
    return storage.view(np.ndarray)


def for_each(compute: Callable[[Strings], Array], strings: Strings) -> Array:
    """`compute(strings)`, for a function that gives a vector with a result for each element."""
    if not isinstance(strings, np.ndarray):
        return compute(strings)
    storage: Any = strings.base
    while type(storage) is np.ndarray:
        storage = storage.base
    if type(storage) is _Storage and storage.size == strings.size and strings.flags.c_contiguous:
        return compute(storage.distinct).take(storage.codes)
    return compute(strings)
