"""TreeEnsemble's kernel merges a membership test with the next on its column if their subtrees look alike.

It overlooks targets and missing values when it compares them. So the two tests read different copies.
"""

import numpy as np

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Node, Value

_MEMBER = 6  # among the modes


def kept_apart(node: Node) -> Value | None:
    (table,), attrs = node.operands(), node.attrs
    columns, is_member = attrs["nodes_featureids"].copy(), attrs["nodes_modes"] == _MEMBER
    parents = np.flatnonzero(is_member & (attrs["nodes_falseleafs"] == 0))
    followers = attrs["nodes_falsenodeids"][parents]
    is_next = is_member[followers] & (columns[followers] == columns[parents])
    if not is_next.any():
        return None
    parents, followers, is_moved = parents[is_next], followers[is_next], np.zeros(len(columns), bool)
    while (is_moved[followers] == is_moved[parents]).any():  # each round settles one more link of a chain
        is_moved[followers] = ~is_moved[parents]
    copied, places = np.unique(columns[is_moved], return_inverse=True)
    columns[is_moved] = ox.static_size(table, 1) + places
    table = ox.emit("Concat", table, ox.emit("Gather", table, ox.constant(copied), axis=1), axis=1)
    return ox.emit(node.op_type, table, **{**attrs, "nodes_featureids": columns})
