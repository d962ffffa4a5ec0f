"""The inner loops of explicit factorisation. A row of either side is [vector, bias]."""

import numpy as np

from segue.maths.jit import kernel


@kernel(fastmath=True)
def ridge_rows(
    indptr: np.ndarray,
    others: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    features: np.ndarray,
    penalty: float,
    bias_penalty: float,
    centres: np.ndarray,
    rows: np.ndarray,
    steps: int,
) -> None:
    """Move each row x towards the solution of (Σ wᵢyᵢyᵢᵀ + Λ) x = Σ wᵢtᵢyᵢ + Λ·centre.

    Λ is diag(λ, …, λ, λ_bias), and empty `centres` are all zero. These are conjugate-gradient steps, scaled
    by the system's diagonal. They end early at the solution.
    """
    width = rows.shape[1]
    ridge, diagonal, residual = np.empty(width), np.empty(width), np.empty(width)
    direction, image = np.empty(width), np.empty(width)
    for row in range(len(rows)):
        x, first, last = rows[row], indptr[row], indptr[row + 1]
        for c in range(width):
            ridge[c] = diagonal[c] = penalty if c < width - 1 else bias_penalty
            residual[c], direction[c] = ridge[c] * ((centres[row, c] if len(centres) else 0.0) - x[c]), 0.0
        for entry in range(first, last):
            y, weight = features[others[entry]], weights[entry]
            error = weight * (targets[entry] - _dot(x, y, width))
            for c in range(width):
                residual[c] += error * y[c]
                diagonal[c] += weight * y[c] * y[c]
        previous, enough = np.inf, 0.0
        for step in range(steps):
            size = 0.0
            for c in range(width):
                size += residual[c] * residual[c] / diagonal[c]
            if not size > enough:
                break
            if step == 0:
                enough = 1e-20 * size
            for c in range(width):
                direction[c] = residual[c] / diagonal[c] + size / previous * direction[c]
                image[c] = ridge[c] * direction[c]
            for entry in range(first, last):
                y = features[others[entry]]
                along = weights[entry] * _dot(direction, y, width)
                for c in range(width):
                    image[c] += along * y[c]
            length, previous = size / _dot(direction, image, width), size
            if not 0 < length < np.inf:
                break
            for c in range(width):
                x[c] += length * direction[c]
                residual[c] -= length * image[c]


@kernel(fastmath=True)
def descend(
    entries: tuple[np.ndarray, np.ndarray, np.ndarray],
    order: np.ndarray,
    sides: tuple[np.ndarray, np.ndarray],
    decays: tuple[np.ndarray, np.ndarray],
    rate: float,
) -> None:
    """One pass of stochastic gradient descent.

    A row's `decays` are the shares of its two penalties that one entry bears; an infinite one holds the bias
    at zero. Steps shorten as the vectors grow, and penalties divide, so that no learning rate diverges.
    """
    users, items, targets = entries
    bias = sides[0].shape[1] - 1
    for entry in order:
        p, q = sides[0][users[entry]], sides[1][items[entry]]
        p_decay, q_decay = decays[0][users[entry]], decays[1][items[entry]]
        error = targets[entry] - p[bias] - q[bias] - _dot(p, q, bias)
        step = rate / (1 + rate * (2 + _dot(p, p, bias) + _dot(q, q, bias)))
        move, p_keeps, q_keeps = step * error, 1 / (1 + step * p_decay[0]), 1 / (1 + step * q_decay[0])
        for c in range(bias):
            p[c], q[c] = (p[c] + move * q[c]) * p_keeps, (q[c] + move * p[c]) * q_keeps
        p[bias] = (p[bias] + move) / (1 + step * p_decay[1])
        q[bias] = (q[bias] + move) / (1 + step * q_decay[1])


@kernel(fastmath=True)
def mean_squared_error(
    entries: tuple[np.ndarray, np.ndarray, np.ndarray], sides: tuple[np.ndarray, np.ndarray]
) -> float:
    users, items, targets = entries
    bias, total = sides[0].shape[1] - 1, 0.0
    for entry in range(len(targets)):
        p, q = sides[0][users[entry]], sides[1][items[entry]]
        total += (targets[entry] - p[bias] - q[bias] - _dot(p, q, bias)) ** 2
    return total / max(len(targets), 1)


@kernel(fastmath=True, inner=True)
def _dot(a: np.ndarray, b: np.ndarray, width: int) -> float:
    total = 0.0
    for c in range(width):
        total += a[c] * b[c]
    return total
