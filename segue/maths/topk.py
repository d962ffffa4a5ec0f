"""The exact best items for each user vector."""

import numpy as np
from numpy.typing import NDArray


class Index:
    def __init__(self, item_factors: NDArray[np.float32]) -> None:
        self._factors = np.array(item_factors, dtype=np.float32)

    def top(
        self,
        vectors: NDArray,
        k: int,
        excluded: tuple[NDArray, NDArray] | None = None,
        boosts: tuple[NDArray, NDArray, NDArray] | None = None,
        allowed: NDArray | None = None,
    ) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float32]]:
        """Return each user's best k as CSR (indptr, items, scores), best first."""
        indptr = np.zeros(len(vectors) + 1, np.int64)
        items, scores = [np.empty(0, np.int32)], [np.empty(0, np.float32)]
        for user, vector in enumerate(np.asarray(vectors, np.float32)):
            score = self._factors @ vector
            usable = np.ones(len(score), bool) if allowed is None else allowed.copy()
            if boosts is not None:
                row = slice(boosts[0][user], boosts[0][user + 1])
                score[boosts[1][row]] += boosts[2][row]
            if excluded is not None:
                usable[excluded[1][excluded[0][user] : excluded[0][user + 1]]] = False
            candidates = np.flatnonzero(usable)
            best = candidates[np.argsort(-score[candidates], kind="stable")[:k]]
            items.append(best.astype(np.int32))
            scores.append(score[best])
            indptr[user + 1] = indptr[user] + len(best)
        return indptr, np.concatenate(items), np.concatenate(scores)
