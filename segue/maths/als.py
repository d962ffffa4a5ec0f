"""Alternating least squares for implicit feedback."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from segue.maths.foldin import FoldIn
from segue.maths.threads import limit
from segue.maths.weights import extra_confidence, penalties


class ALS:
    def __init__(
        self,
        factors: int = 64,
        iterations: int = 15,
        regularization: float = 30.0,
        alpha: float = 4.0,
        tolerance: float | None = None,
        confidence: str = "log",
        frequency_scaling: float = 0.0,
        threads: int | None = None,
        seed: int = 0,
    ) -> None:
        self.factors, self.iterations, self.tolerance = factors, iterations, tolerance
        self.regularization, self.frequency_scaling = regularization, frequency_scaling
        self.alpha, self.confidence, self.threads, self.seed = alpha, confidence, threads, seed

    def fit(
        self,
        matrix: Any,
        item_factors: NDArray | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> Self:
        """Fit a sparse matrix of signed scores, users by items."""
        if not sparse.issparse(matrix):
            raise ValueError("matrix must be a SciPy sparse matrix")
        by_user = sparse.csr_array(matrix, dtype=np.float32, copy=True)
        by_user.sum_duplicates()
        by_user.eliminate_zeros()
        if not np.isfinite(by_user.data).all():
            raise ValueError("matrix holds NaN or infinite scores")
        by_item = by_user.T.tocsr()
        if item_factors is None:
            item_factors = np.random.default_rng(self.seed).normal(0, 0.1, (matrix.shape[1], self.factors))
        self.item_factors = np.array(item_factors, np.float32)
        self.losses: list[float] = []
        with limit(1):
            for epoch in range(self.iterations):
                self.user_factors, penalty, _ = self._solve(by_user, self.item_factors)
                self.item_factors, _, loss = self._solve(by_item, self.user_factors)
                self.losses.append(loss + float(penalty @ np.square(self.user_factors).sum(axis=1)))
                if progress:
                    progress(epoch + 1, self.iterations)
                if self.tolerance and epoch and self.losses[-1] >= (1 - self.tolerance) * self.losses[-2]:
                    break
        return self

    def _solve(self, rows: Any, fixed: NDArray) -> tuple[NDArray, NDArray, float]:
        extra = extra_confidence(rows.data, self.alpha, self.confidence)
        targets = (1 + extra) * (rows.data > 0)
        penalty = penalties(np.diff(rows.indptr), len(fixed), self.regularization, self.frequency_scaling)
        solved = FoldIn(fixed).solve(rows.indptr, rows.indices, extra, targets, penalty)
        pull = sparse.csr_array((targets, rows.indices, rows.indptr), rows.shape) @ fixed
        return solved, penalty, float(targets.sum() - (pull * solved).sum())
