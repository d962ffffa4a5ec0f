"""A user's exact vector from their history, with the item factors held fixed."""

import numpy as np
from numpy.typing import NDArray


class FoldIn:
    def __init__(self, item_factors: NDArray[np.float32]) -> None:
        self._factors = np.array(item_factors, dtype=np.float32)
        wide = self._factors.astype(np.float64)
        self._gram = wide.T @ wide

    def solve(
        self, indptr: NDArray, items: NDArray, extra: NDArray, targets: NDArray, penalties: NDArray
    ) -> NDArray[np.float32]:
        """Solve (YᵀY + penalty·I + Σ extraᵢ yᵢyᵢᵀ) x = Σ targetsᵢ yᵢ for each CSR row."""
        width = len(self._gram)
        vectors = np.zeros((len(indptr) - 1, width), np.float32)
        for user in np.flatnonzero(np.diff(indptr)):
            row = slice(indptr[user], indptr[user + 1])
            y = self._factors[items[row]].astype(np.float64)
            system = self._gram + penalties[user] * np.eye(width) + (y.T * extra[row]) @ y
            vectors[user] = np.linalg.solve(system, targets[row] @ y)
        return vectors
