"""Alternating least squares for implicit feedback (Hu, Koren and Volinsky, 2008).

The loss is Σ cᵤᵢ(pᵤᵢ - xᵤᵀyᵢ)² + Σ λᵤ‖xᵤ‖² + Σ λᵢ‖yᵢ‖² over every cell, with c and λ from `weights`.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from segue.maths.checks import factor_matrix
from segue.maths.sweep import Each, Side, sweep
from segue.maths.threads import kernel_threads, limit
from segue.maths.weights import CONFIDENCES, extra_confidence, penalties

_STEPS = 2  # conjugate-gradient steps for a row in each epoch
_STEPS_FROM_ZERO = 4  # a warm start has good items but no users, so the users catch up first
_START = 30  # YᵀY starts at this many times the penalty, so the first epoch is not spent growing
_STRIDE = 1.35  # overshooting each row's solution anticipates the other side's reply


@dataclass(eq=False)
class ALS:
    """Learns a vector for each user and each item, whose dot product ranks the items for the user.

    Args:
        factors: The length of each vector.
        iterations: The most epochs to run.
        regularization: The ridge penalty on each vector.
        alpha: An entry weighs 1 + alpha·f(|score|), against 1 for an empty cell.
        tolerance: Stop once an epoch lowers the loss by less than this share.
        confidence: f, which is "log" (log1p), "linear" or "constant".
        frequency_scaling: How the penalty grows with a row's entries; see `weights.penalties`.
        threads: None uses every available CPU. The result does not depend on it.
        seed: Seeds the starting point.
    """

    factors: int = 64
    iterations: int = 15
    regularization: float = 30.0
    alpha: float = 4.0
    tolerance: float | None = None
    confidence: str = "log"
    frequency_scaling: float = 0.0
    threads: int | None = None
    seed: int = 0

    user_factors: NDArray[np.float32] = field(init=False, repr=False)
    item_factors: NDArray[np.float32] = field(init=False, repr=False)
    losses: list[float] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        for name, least in [("factors", 1), ("iterations", 1), ("threads", 1), ("seed", 0)]:
            value = getattr(self, name)
            if not (
                (isinstance(value, Integral) and int(value) >= least) or (name, value) == ("threads", None)
            ):
                raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
        for name in ["regularization", "alpha", "frequency_scaling", "tolerance"]:
            value = getattr(self, name)
            if not (
                (isinstance(value, Real) and 0 <= float(value) < math.inf)
                or (name, value) == ("tolerance", None)
            ):
                raise ValueError(f"{name} must be a finite number of at least 0, not {value!r}")
        if self.confidence not in CONFIDENCES:
            raise ValueError(f"confidence must be one of {', '.join(CONFIDENCES)}, not {self.confidence!r}")

    def fit(
        self,
        matrix: Any,
        item_factors: ArrayLike | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> Self:
        """Set `user_factors`, `item_factors` and `losses` (one for each epoch).

        Args:
            matrix: SciPy sparse scores, users by items. A positive score is a liking and a negative one a
                dislike; duplicates are summed, and a zero is an empty cell.
            item_factors: An earlier fit to start from, with a row of zeros for each new item. The new
                factors come out in a basis of their own, so old user vectors do not work with them.
            progress: Called with the epochs done and the most to run. It may raise to abort the fit.
        """
        users, items = self._sides(_canonical(matrix))
        self._start(items, item_factors)
        losses: list[float] = []
        # Each worker makes its own BLAS calls, on chunks that do not depend on the thread count.
        threads = min(self.threads or kernel_threads(), max(len(users.chunks), len(items.chunks), 1))
        with ThreadPoolExecutor(threads) as pool, limit(1):
            each: Each = pool.map if threads > 1 else map
            items.measure(each)
            for epoch in range(1, self.iterations + 1):
                stride = _STRIDE if 1 < epoch < self.iterations else 1.0
                catching_up = epoch == 1 and item_factors is not None
                sweep(users, items, _STEPS_FROM_ZERO if catching_up else _STEPS, stride, each, balance=False)
                losses.append(sweep(items, users, _STEPS, stride, each, balance=True))
                if progress:
                    progress(epoch, self.iterations)
                if self.tolerance and epoch > 1 and losses[-1] >= (1 - self.tolerance) * losses[-2]:
                    break
        self.user_factors, self.item_factors, self.losses = users.factors, items.factors, losses
        return self

    def _sides(self, scores: sparse.csr_array) -> tuple[Side, Side]:
        # One array holds both weights: the size is the extra confidence, and the sign the preference.
        signed = extra_confidence(scores.data, self.alpha, self.confidence)
        np.copysign(signed, scores.data, out=signed)
        by_user = sparse.csr_array((signed, scores.indices, scores.indptr), scores.shape)
        users, items = (
            Side(
                rows,
                self.factors,
                penalties(np.diff(rows.indptr), rows.shape[1], self.regularization, self.frequency_scaling),
            )
            for rows in (by_user, by_user.T.tocsr())
        )
        return users, items

    def _start(self, items: Side, earlier: ArrayLike | None) -> None:
        factors = items.factors
        np.random.default_rng(self.seed).random(dtype=np.float32, out=factors)
        factors -= 0.5  # a variance of 1/12
        factors *= math.sqrt(12 * _START * max(self.regularization, 1) / max(len(factors), 1))
        if earlier is None:
            return
        earlier = factor_matrix(earlier)
        if earlier.shape != factors.shape:
            raise ValueError(f"item_factors must have the shape {factors.shape}, not {earlier.shape}")
        # ALS cannot raise the rank of its start, so some noise stays in: the more, the more items are new.
        new = ~earlier.any(axis=1, keepdims=True)
        factors *= (0.01 + new * (new.sum() / max(len(new), 1)) ** 2).astype(np.float32)
        factors += earlier


def _canonical(matrix: Any) -> sparse.csr_array:
    """Return float32 CSR without duplicates or zeros. It shares the caller's arrays if they will do."""
    if not sparse.issparse(matrix) or matrix.ndim != 2:
        raise ValueError(
            f"matrix must be SciPy sparse, users by items, not {type(matrix).__name__}: "
            "try scipy.sparse.csr_array(matrix)"
        )
    if matrix.dtype.kind not in "biuf" or max(matrix.shape) >= 2**31:
        raise ValueError("matrix must hold real numbers, in fewer than 2^31 rows and columns")
    with np.errstate(over="ignore"):
        # The cast comes first, since duplicates could overflow a small integer type.
        scores = sparse.csr_array(matrix.astype(np.float32, copy=False))
    scores.check_format()
    if not (scores.has_canonical_format and scores.data.all()):
        scores = scores.copy()
        scores.sum_duplicates()
        scores.eliminate_zeros()
    if not np.isfinite(scores.data).all():
        raise ValueError("matrix holds scores that are NaN, infinite or too large for float32")
    return scores
