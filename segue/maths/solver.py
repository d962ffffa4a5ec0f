"""Conjugate gradients for many small least-squares rows. The refit and the fold-in both run on this.

Each row solves (D + Σ extraᵢ yᵢyᵢᵀ) x = Σ targetᵢ yᵢ with D = YᵀY + penalty·I. The caller turns Y so that
YᵀY is diagonal. A step over n entries then costs O(nf) instead of O(nf + f²), and D is a free
preconditioner that leaves every eigenvalue at 1 or more.
"""

import math

import numpy as np
from numpy.typing import NDArray

from segue.maths.jit import kernel
from segue.maths.lanes import LANES, dot, fma, load, over, padded, plus, prefetch, spread, store, times, total

Floats = NDArray[np.float32]
Entries = tuple[NDArray[np.int32], Floats, Floats]  # each entry's row of Y, its extra and its target

_LEAD = 12  # entries between a prefetch and its use
_CACHED = 64_000  # a row that gathers fewer floats than this finds them in cache on its next pass
_ROUNDING = 2.0**-24
_NEGLIGIBLE = 1e-30


def spectrum_of(gram: NDArray[np.float64]) -> tuple[Floats, NDArray[np.float64]]:
    """Return the eigenvalues, largest first, positive and padded, and the rotation that goes with them."""
    values, rotation = np.linalg.eigh(gram)
    spectrum = np.ones(padded(len(values)), np.float32)
    spectrum[: len(values)] = np.maximum(values[::-1], max(1e-12 * values[-1], 1e-12))
    return spectrum, rotation[:, ::-1]


@kernel(inner=True)
def _gather(
    entries: Entries,
    start: int,
    stop: int,
    fixed: Floats,
    p: Floats,
    q: Floats,
    with_targets: bool,
    lead: int,
) -> np.float32:
    """Add Σ extraᵢ(yᵢᵀp)yᵢ to q. `with_targets`, also take off Σ targetᵢ yᵢ and return its product with p."""
    items, extra, targets = entries
    width = fixed.shape[1]
    matched = np.float32(0)
    i = start
    while i < stop:
        # Four entries share each load of p and q. Past the row's end, the last repeats with no weight.
        i0, i1 = np.uint64(i), np.uint64(min(i + 1, stop - 1))
        i2, i3 = np.uint64(min(i + 2, stop - 1)), np.uint64(min(i + 3, stop - 1))
        on1, on2, on3 = np.float32(i0 != i1), np.float32(i1 != i2), np.float32(i2 != i3)
        y0, y1, y2, y3 = items[i0] * width, items[i1] * width, items[i2] * width, items[i3] * width
        if lead and i + lead + 3 < len(items):
            n0, n1 = items[np.uint64(i + lead)] * width, items[np.uint64(i + lead + 1)] * width
            n2, n3 = items[np.uint64(i + lead + 2)] * width, items[np.uint64(i + lead + 3)] * width
            c = 0
            while c < width:
                prefetch(fixed, n0 + c), prefetch(fixed, n1 + c)
                prefetch(fixed, n2 + c), prefetch(fixed, n3 + c)
                c += LANES
        a0 = a1 = a2 = a3 = spread(0)
        c = 0
        while c < width:
            v = load(p, c)
            a0, a1 = fma(load(fixed, y0 + c), v, a0), fma(load(fixed, y1 + c), v, a1)
            a2, a3 = fma(load(fixed, y2 + c), v, a2), fma(load(fixed, y3 + c), v, a3)
            c += LANES
        s0, s1, s2, s3 = total(a0), total(a1), total(a2), total(a3)
        w0, w1, w2, w3 = extra[i0] * s0, extra[i1] * s1, extra[i2] * s2, extra[i3] * s3
        if with_targets:
            t0, t1, t2, t3 = targets[i0], targets[i1], targets[i2], targets[i3]
            w0, w1, w2, w3 = w0 - t0, w1 - t1, w2 - t2, w3 - t3
            matched += t0 * s0 + on1 * t1 * s1 + on2 * t2 * s2 + on3 * t3 * s3
        a0, a1, a2, a3 = spread(w0), spread(on1 * w1), spread(on2 * w2), spread(on3 * w3)
        c = 0
        while c < width:
            v = fma(load(fixed, y1 + c), a1, fma(load(fixed, y0 + c), a0, load(q, c)))
            store(q, c, fma(load(fixed, y3 + c), a3, fma(load(fixed, y2 + c), a2, v)))
            c += LANES
        i += 4
    return matched


@kernel(inner=True)
def _descend(
    entries: Entries, start: int, stop: int, fixed: Floats, steps: int, precision: float, scratch: Floats
) -> tuple[float, float, float]:
    """Improve x, which starts as p. Return its loss before, the loss it shed, and its relative error."""
    x, p, diagonal, inverse, q, r = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4], scratch[5]
    width = fixed.shape[1]
    loss = gain = 0.0
    rz = first_rz = size = np.float32(0)
    # Step 0 finds the residual r = b - Ax. It is an ordinary step from r = 0 that leaves x in place.
    for step in range(steps + 1):
        for c in range(0, width, LANES):
            store(q, c, times(load(diagonal, c), load(p, c)))
        lead = _LEAD if step == 0 or (stop - start) * width > _CACHED else 0
        matched = _gather(entries, start, stop, fixed, p, q, step == 0, lead)
        curvature = dot(q, 0, p, width)
        if step == 0:
            loss, move, length = curvature - matched, np.float32(0), np.float32(1)
        elif 0 < curvature < np.inf:
            move = length = rz / curvature
            gain += length * rz
        else:
            break
        rz_lanes = size_lanes = spread(0)
        for c in range(0, width, LANES):
            position = fma(spread(move), load(p, c), load(x, c))
            residual = fma(spread(-length), load(q, c), load(r, c) if step else spread(0))
            store(x, c, position)
            store(r, c, residual)
            rz_lanes = fma(times(residual, load(inverse, c)), residual, rz_lanes)
            size_lanes = fma(times(position, load(diagonal, c)), position, size_lanes)
        previous, rz, size = rz, total(rz_lanes), total(size_lanes)
        first_rz = first_rz if step else rz
        if step == steps or not rz > precision * precision * size + _NEGLIGIBLE:
            break
        keep = spread(rz / previous if step else np.float32(0))
        for c in range(0, width, LANES):
            store(p, c, fma(keep, load(p, c), times(load(r, c), load(inverse, c))))
    # The residual bounds the error, but cannot see the rounding in b itself.
    return loss, gain, math.sqrt((rz + _ROUNDING * _ROUNDING * first_rz) / (size + _NEGLIGIBLE))


@kernel
def solve_rows(
    indptr: NDArray[np.int64],
    entries: Entries,
    penalties: Floats,
    fixed: Floats,
    spectrum: Floats,
    solved: Floats,
    errors: Floats,
    steps: int,
    precision: float,
    stride: float,
) -> float:
    """Improve each row of `solved` in place, and return the sum of xᵀAx - 2bᵀx over the results.

    `fixed` comes from `aligned_zeros` and `spectrum` from `spectrum_of`. A row stops after `steps`, or once its
    relative error is under `precision`, and leaves an estimate of that error in `errors`. It then moves
    `stride` times the way that it found; any stride under 2 lowers the loss.
    """
    width, span = fixed.shape[1], len(spectrum)
    # The last vector of a row of `fixed` runs into the next row. Zeros in x, p and `inverse` mask those lanes.
    scratch = np.zeros((7, span), np.float32)
    x, p, diagonal, inverse, inside = scratch[0], scratch[1], scratch[2], scratch[3], scratch[6]
    for c in range(width):
        inside[c] = 1
    loss = 0.0
    for row in range(len(solved)):
        start, stop = indptr[row], indptr[row + 1]
        first = start
        while first < stop and entries[2][first] == 0:
            first += 1
        if first == stop:  # nothing pulls this row away from zero
            for c in range(width):
                solved[row, c] = 0
            errors[row] = 0
            continue
        for c in range(width, span):
            x[c] = p[c] = 0
        for c in range(width):
            x[c] = p[c] = solved[row, c]
        for c in range(0, span, LANES):
            store(diagonal, c, plus(spread(penalties[row]), load(spectrum, c)))
            store(inverse, c, over(load(inside, c), load(diagonal, c)))
        before, gain, errors[row] = _descend(entries, start, stop, fixed, steps, precision, scratch)
        loss += before - gain * stride * (2 - stride)
        for c in range(width):
            solved[row, c] += np.float32(stride) * (x[c] - solved[row, c])
    return loss
