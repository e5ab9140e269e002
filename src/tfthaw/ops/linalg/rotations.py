"""Singular vectors and eigenvectors with TensorFlow's signs.

A vector's sign is whatever the algorithm leaves, and LAPACK leaves others. So these take the same reflections
and rotations as TensorFlow's CPU kernels, on a whole stack of real matrices at once.
"""

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.ops.linalg.matrices import identity_like

MAX_SWEEPS = 60
QR_STEPS_PER_ROW = 30
SHAKES, SHAKEN_ULPS = 48, 4


def _scaled(x: Array) -> Array:
    scale = np.abs(x).max((1, 2), initial=0, keepdims=True)
    return np.asarray(x / np.where(scale == 0, 1, scale))


def _turn(rows: Array, p: int, q: int, cosine: Array, sine: Array) -> None:
    """Rotate two rows in place. The batch is the last axis."""
    rows[p], rows[q] = cosine * rows[p] - sine * rows[q], sine * rows[p] + cosine * rows[q]


def _batch_last(x: Array) -> Array:
    return x.transpose(1, 2, 0).copy()


def _sorted(keys: Array, *vectors: Array) -> list[Array]:
    """Put the first columns of each of `vectors` in the order of their keys."""
    order = _selection_order(keys)
    for columns in vectors:
        columns[..., : order.shape[1]] = np.take_along_axis(columns, order[:, None], -1)
    return list(vectors)


def _selection_order(keys: Array) -> Array:
    """Ascending, with ties where a selection sort leaves them."""
    each = np.arange(len(keys))
    order = np.tile(np.arange(keys.shape[1]), (len(keys), 1))
    for i in range(keys.shape[1] - 1):
        least = i + np.take_along_axis(keys, order[:, i:], -1).argmin(-1)
        order[each, i], order[each, least] = order[each, least], order[each, i]
    return order


def _pivoted_qr(x: Array, is_full: bool) -> tuple[Array, Array, Array]:
    """Q, a square R, and the permutation matrix that puts the longest remaining column first."""
    each, size = np.arange(len(x)), x.shape[2]
    rest, permutation = x.copy(), identity_like(x[:, :size])
    for k in range(size - 1):
        best = k + np.square(rest[..., k:]).sum(1).argmax(-1)
        for array in (rest, permutation):
            array[each, :, k], array[each, :, best] = array[each, :, best], array[each, :, k]
        unit = (
            rest[..., k, None]
            / np.maximum(np.linalg.norm(rest[..., k], axis=1), np.finfo(x.dtype).tiny)[:, None, None]
        )
        rest -= unit * (unit.mT @ rest)
    q, r = np.linalg.qr(x @ permutation, "complete" if is_full else "reduced")
    return q, r[:, :size], permutation


def singular_vectors(x: Array, is_full: bool) -> list[Array]:
    """U and V, by two-sided Jacobi rotations."""
    work = _scaled(x)
    rows, columns = x.shape[1:]
    if rows > columns:
        u, work, v = _pivoted_qr(work, is_full)
    elif rows < columns:
        v, work, u = _pivoted_qr(work.mT, is_full)
        work = work.mT
    else:
        u, v = identity_like(x), identity_like(x)
    values, left, right = _diagonalized(work)
    size = min(rows, columns)
    u[..., :size] = u[..., :size] @ left * np.where(values < 0, -1, 1)[:, None]
    v[..., :size] = v[..., :size] @ right
    return _sorted(-np.abs(values), u, v)


def _diagonalized(x: Array) -> tuple[Array, Array, Array]:
    """The diagonal that rotations from both sides leave, and those rotations."""
    limits, size = np.finfo(x.dtype), x.shape[1]
    work, left, right = _batch_last(x), _batch_last(identity_like(x)), _batch_last(identity_like(x))
    largest = np.abs(work.diagonal()).max(1, initial=0)
    pairs = [(p, q) for p in range(size) for q in range(p)]
    for _ in range(MAX_SWEEPS):
        is_done = True
        for p, q in pairs:
            threshold = np.maximum(2 * limits.eps * largest, limits.tiny)
            is_active = np.maximum(np.abs(work[p, q]), np.abs(work[q, p])) > threshold
            if not is_active.any():
                continue
            is_done = False
            first, second = _block_angles(work[p, p], work[p, q], work[q, p], work[q, q])
            for angle, sides in ((first, (work, left)), (second, (work.swapaxes(0, 1), right))):
                cosine, sine = np.cos(angle * is_active), np.sin(angle * is_active)
                for side in sides:
                    _turn(side, p, q, cosine, sine)
            largest = np.maximum(largest, np.maximum(np.abs(work[p, p]), np.abs(work[q, q])))
        if is_done:
            break
    return work.diagonal(), left.T, right.T


def _block_angles(a: Array, b: Array, c: Array, d: Array) -> tuple[Array, Array]:
    """For the rows and columns of [[a, b], [c, d]]: one turn makes it symmetric, the next one diagonal."""
    skew = np.where(c == b, 0, np.arctan2(np.abs(c - b), np.where(c < b, -(a + d), a + d)))
    cosine, sine = np.cos(skew), np.sin(skew)
    coupling, gap = cosine * b + sine * d, cosine * (a - d) + sine * (c + b)
    angle = np.arctan2(2 * np.where(gap > 0, -coupling, coupling), np.abs(gap)) / 2
    return angle - skew, angle


def settled_eigenvectors(lower: Array) -> Array:
    """Refused where a sign flips with the last digits, which TensorFlow's reflections round otherwise."""
    found, generator = _eigenvectors(lower), np.random.default_rng(0)
    is_reflected = np.tril(lower, -2).any((1, 2))
    work, expected = lower[is_reflected], found[is_reflected]
    for _ in range(SHAKES if len(work) else 0):
        noise = generator.uniform(-SHAKEN_ULPS, SHAKEN_ULPS, lower.shape[1:]) * np.finfo(lower.dtype).eps
        shaken = work * (1 + noise)
        if ((_eigenvectors(shaken.astype(work.dtype)) * expected).sum(1) < 0.5).any():
            raise UnsupportedError("rounding decides the signs of TensorFlow's eigenvectors for this input")
    return found


def _eigenvectors(lower: Array) -> Array:
    """Of symmetric matrices, by implicit QR steps with Wilkinson's shift."""
    work = _scaled(lower + np.tril(lower, -1).mT)
    basis = _tridiagonalize(work)
    size, limits, each = work.shape[1], np.finfo(work.dtype), np.arange(len(work))
    main, side = work.diagonal(0, 1, 2).T.copy(), work.diagonal(-1, 1, 2).T.copy()
    vectors, places = basis.T.copy(), np.arange(1, size)[:, None]
    for _ in range(QR_STEPS_PER_ROW * size + 1):
        side[np.square(side / limits.eps) <= np.abs(main[:-1]) + np.abs(main[1:])] = 0
        side[np.abs(side) < limits.tiny] = 0
        if not side.any():
            return _sorted(main.T, vectors.T.copy())[0]
        end = (places * (side != 0)).max(0)
        start = (places * ((side == 0) & (places < end))).max(0)
        half_gap, last = (main[end - 1, each] - main[end, each]) / 2, side[end - 1, each]
        longer, shorter = (pick(np.abs(half_gap), np.abs(last)) for pick in (np.maximum, np.minimum))
        reach = half_gap + np.copysign(longer * np.sqrt(1 + np.square(shorter / longer)), half_gap)
        shift = main[end, each] - np.where(half_gap == 0, np.abs(last), last * last / reach)
        _qr_step(main, side, vectors, start, end, main[start, each] - shift, side[start, each])
    raise ExecutionError("its eigenvalues do not converge")


def _tridiagonalize(work: Array) -> Array:
    """In place. Returns the product of the reflections."""
    basis = identity_like(work)
    for i in range(work.shape[1] - 2):
        normal = work[:, i + 1 :, i, None].copy()
        is_needed = np.square(normal[:, 1:]).sum(1, keepdims=True) > np.finfo(work.dtype).tiny
        length = np.linalg.norm(normal, axis=1)
        normal[:, 0] += np.where(normal[:, 0] >= 0, length, -length)
        normal = np.where(is_needed, normal / np.linalg.norm(normal, axis=1, keepdims=True), 0)
        for rows in (work[:, i + 1 :], work.mT[:, i + 1 :], basis.mT[:, i + 1 :]):
            rows -= 2 * normal * (normal.mT @ rows)
    return basis


def _givens(x: Array, y: Array) -> tuple[Array, Array]:
    """The cosine and sine that turn `y` to zero, rounded as in TensorFlow."""
    is_flat = np.abs(x) > np.abs(y)
    longer, shorter = np.where(is_flat, x, y), np.where(is_flat, y, x)
    slope = shorter / longer
    major = 1 / np.copysign(np.sqrt(1 + slope * slope), longer)
    return np.where(is_flat, major, slope * major), -np.where(is_flat, slope * major, major)


def _qr_step(
    main: Array, side: Array, vectors: Array, start: Array, end: Array, x: Array, bulge: Array
) -> None:
    """Chase a bulge down the rows from `start` to `end` of each matrix. Other rows turn by no angle."""
    for k in range(start[end > 0].min(), end.max()):
        is_active = (start <= k) & (k < end) & (bulge != 0)
        c, s = _givens(x, bulge)
        c, s = np.where(is_active, c, 1), np.where(is_active, s, 0)
        upper, coupling, lower = main[k], side[k], main[k + 1]
        first, second = s * upper + c * coupling, s * coupling + c * lower
        main[k] = c * (c * upper - s * coupling) - s * (c * coupling - s * lower)
        main[k + 1], side[k] = s * first + c * second, c * first - s * second
        if k > 0:
            side[k - 1] = np.where(start < k, c * side[k - 1] - s * bulge, side[k - 1])
        if k + 1 < len(side):
            x, bulge = np.where(is_active, side[k], x), np.where(is_active, -s * side[k + 1], bulge)
            side[k + 1] *= c
        _turn(vectors, k, k + 1, c, s)
