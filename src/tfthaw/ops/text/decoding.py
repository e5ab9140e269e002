"""The best sequence of states, and the best tree, for given scores. Of equal ones, TensorFlow's is chosen."""

from dataclasses import dataclass

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.registry import host_op
from tfthaw.ops.text.batches import ragged, vectors

_LOWEST = np.finfo(np.float32).min


def _last_best(scores: Array, is_allowed: Array) -> tuple[Array, Array]:
    """Along the first axis: the place of the highest allowed score, or -1, and that score."""
    scores = np.where(is_allowed & (scores >= _LOWEST), scores, -np.inf)
    best = scores.max(axis=0)
    places = len(scores) - 1 - scores[::-1].argmax(axis=0)
    return np.where(best >= _LOWEST, places, -1), np.maximum(best, _LOWEST)


@dataclass(frozen=True)
class _Transitions:
    """Matrices from state to state. Their last row and column stand for the start and the end."""

    is_allowed: Array
    weights: Array
    combine: np.ufunc

    def greedy(self, scores: Array) -> list[int]:
        states = [-1] * len(scores)
        for step, row in enumerate(scores):
            previous = states[step - 1] if step else -1
            is_allowed, row = self.is_allowed[previous, :-1], self.combine(row, self.weights[previous, :-1])
            if step == len(scores) - 1:
                is_allowed, row = (
                    is_allowed & self.is_allowed[:-1, -1],
                    self.combine(row, self.weights[:-1, -1]),
                )
            states[step] = int(_last_best(row, is_allowed)[0])
            if states[step] < 0:
                break
        return states

    def viterbi(self, scores: Array) -> list[int]:
        if not len(scores):
            return []
        is_reached, sources = self.is_allowed[-1, :-1], []
        totals = self._scaled(np.where(is_reached, self.combine(scores[0], self.weights[-1, :-1]), _LOWEST))
        for row in scores[1:]:
            paths = self.combine(
                self.combine(row, totals[:, None]).astype(np.float32), self.weights[:-1, :-1]
            )
            source, best = _last_best(paths, is_reached[:, None] & self.is_allowed[:-1, :-1])
            is_reached, totals = source >= 0, self._scaled(best)
            sources.append(source)
        paths = self.combine(totals.astype(np.float32), self.weights[:-1, -1])
        states = [int(_last_best(paths, is_reached & self.is_allowed[:-1, -1])[0])]
        for source in reversed(sources):
            states.append(source[states[-1]] if states[-1] >= 0 else -1)
        return states[::-1]

    def _scaled(self, totals: Array) -> Array:
        totals = totals.astype(np.float64)
        return totals / totals.max() if self.combine is np.multiply and totals.max() > 0 else totals


def _with_ends(matrix: Array, states: int, has_ends: bool, neutral: float) -> Array:
    size, whole = states + has_ends, np.full((states + 1, states + 1), neutral, matrix.dtype)
    if matrix.size:
        if matrix.shape != (size, size):
            raise ExecutionError(f"expected transitions of shape [{size}, {size}], got {list(matrix.shape)}")
        whole[:size, :size] = matrix
    return whole


@host_op("ConstrainedSequence", shapes=vectors)
def constrained_sequence(
    scores: Array,
    lengths: Array,
    is_allowed: Array,
    weights: Array,
    *,
    use_viterbi: bool,
    use_log_space: bool,
    use_start_and_end_states: bool,
) -> tuple[Array, Array]:
    scores, lengths = scores[None] if scores.ndim == 2 else scores, lengths.ravel()
    if scores.ndim != 3 or len(lengths) != len(scores) or ((lengths < 0) | (lengths > scores.shape[1])).any():
        raise ExecutionError(f"scores of shape {list(scores.shape)} do not fit the lengths {lengths}")
    if not use_log_space and not (weights >= 0).all():
        raise ExecutionError("The transition weights tensor must not contain negative values.")
    combine, layout = np.add if use_log_space else np.multiply, (scores.shape[2], use_start_and_end_states)
    transitions = _Transitions(
        _with_ends(is_allowed, *layout, True), _with_ends(weights, *layout, not use_log_space), combine
    )
    decode = transitions.viterbi if use_viterbi else transitions.greedy
    return ragged([decode(row[:length]) for row, length in zip(scores, lengths, strict=True)])


@dataclass
class _Vertex:
    """A node, or a cycle that was contracted. The arrays describe its best arc from each source."""

    scores: Array
    targets: Array  # -1 where there is no arc
    source: int = -1  # of the chosen arc
    cycle: int = -1  # the vertex that it was contracted into

    def choose(self) -> None:
        if not len(sources := np.flatnonzero(self.targets >= 0)[::-1]):
            raise ExecutionError("Infeasible digraph")
        self.source = int(sources[self.scores[sources].argmax()])


def _contracted(members: list[_Vertex], is_outside: Array) -> _Vertex:
    """An arc into a cycle is worth what it gains over the arc that it replaces."""
    whole = _Vertex(np.zeros_like(members[0].scores), np.full_like(members[0].targets, -1))
    for member in members:
        gains = member.scores - member.scores[member.source]
        is_better = is_outside & (member.targets >= 0) & ((whole.targets < 0) | (gains > whole.scores))
        whole.scores[is_better], whole.targets[is_better] = gains[is_better], member.targets[is_better]
    return whole


def _best_sources(scores: Array, is_forest: bool) -> Array:
    """Chu, Liu and Edmonds's algorithm. Source 0 is a root above the nodes, which count from 1."""
    count = len(scores)
    arcs = np.column_stack([scores.diagonal(), scores])
    exists = np.isfinite(arcs) & ~np.eye(count, count + 1, 1, bool)
    if not is_forest and exists.any():  # makes a second root cost more than any tree can gain
        arcs[:, 0] -= 1 + (count + 1) * np.ptp(arcs[exists])
    vertices = [_Vertex(arcs[0], arcs[0], 0)]
    vertices += [_Vertex(arcs[node], np.where(exists[node], node + 1, -1)) for node in range(count)]
    outermost = np.arange(count + 1)  # for each node, the vertex that holds it
    for number, vertex in enumerate(vertices):  # which grows
        if not number:
            continue
        vertex.choose()
        path = [number]
        while 0 < (above := int(outermost[vertices[path[-1]].source])) < number:
            path.append(above)
        if above == number:
            is_inside = np.isin(outermost, path)
            outermost[is_inside] = len(vertices)
            for member in path:
                vertices[member].cycle = len(vertices)
            vertices.append(_contracted([vertices[member] for member in path], ~is_inside))
    sources, is_broken = np.empty(count + 1, np.int64), np.zeros(len(vertices), bool)
    for number in range(len(vertices) - 1, 0, -1):
        if not is_broken[number]:
            vertex = vertices[number]
            inner = vertex.targets[vertex.source]
            sources[inner] = vertex.source
            while inner != number:
                is_broken[inner], inner = True, vertices[inner].cycle
    if not is_forest and np.count_nonzero(sources[1:] == 0) != 1:
        raise ExecutionError("Infeasible digraph")
    return np.where(sources[1:], sources[1:] - 1, np.arange(count))


def _tree_shapes(counts: Value, scores: Value) -> list[PartialShape]:
    return [(None,), (None, None) if scores.shape is None else scores.shape[:2]]


@host_op("MaxSpanningTree", shapes=_tree_shapes)
def max_spanning_tree(counts: Array, scores: Array, *, forest: bool) -> tuple[Array, Array]:
    is_square = scores.ndim == 3 and scores.shape[1] == scores.shape[2]
    if not is_square or counts.shape != scores.shape[:1] or ((counts < 1) | (counts > scores.shape[1])).any():
        raise ExecutionError(f"scores of shape {list(scores.shape)} do not fit the numbers of nodes {counts}")
    totals, sources = np.zeros(len(counts), scores.dtype), np.full(scores.shape[:2], -1)
    for row, count in enumerate(counts.tolist()):
        sources[row, :count] = _best_sources(scores[row, :count, :count], forest)
        totals[row] = scores[row, np.arange(count), sources[row, :count]].cumsum()[-1]
    return totals, sources
