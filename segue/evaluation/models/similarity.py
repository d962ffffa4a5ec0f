"""The most similar rows of a sparse matrix. Only rows that share a column can be neighbours."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from segue.evaluation.metrics import owners_of
from segue.maths.topk import Index

_CELLS_AT_A_TIME = 4_000_000
_SHRINKAGE = 10  # Two rows need about this many entries each before their similarity is half believed.


class Rows:
    """A matrix, with each row's sum and sum of squares."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self.matrix, (self.count, self.width) = matrix, matrix.shape
        owners = owners_of(matrix.indptr)
        self.sums = np.bincount(owners, matrix.data, self.count)
        self.squares = np.bincount(owners, matrix.data.astype(np.float64) ** 2, self.count)
        self.shrinkage = _SHRINKAGE * self.squares.sum() / max(len(owners), 1) + 1e-9


# From the dot products of row i of `a` and row j of `b`, their similarities.
Similarity = Callable[[np.ndarray, Rows, np.ndarray, Rows, np.ndarray], np.ndarray]


def cosine(dots: np.ndarray, a: Rows, i: np.ndarray, b: Rows, j: np.ndarray) -> np.ndarray:
    return dots / (np.sqrt(a.squares)[i] * np.sqrt(b.squares)[j] + b.shrinkage)


def pearson(dots: np.ndarray, a: Rows, i: np.ndarray, b: Rows, j: np.ndarray) -> np.ndarray:
    """The correlation of whole rows, in which an empty cell is a zero."""
    spread_a, spread_b = (np.sqrt(np.maximum(x.squares - x.sums**2 / x.width, 0)) for x in (a, b))
    return (dots - a.sums[i] * b.sums[j] / a.width) / (spread_a[i] * spread_b[j] + b.shrinkage)


def euclidean(dots: np.ndarray, a: Rows, i: np.ndarray, b: Rows, j: np.ndarray) -> np.ndarray:
    """1 / (1 + distance), between rows that agree more than they disagree."""
    return (dots > 0) / (1 + np.sqrt(np.maximum(a.squares[i] + b.squares[j] - 2 * dots, 0)))


SIMILARITIES: dict[str, Similarity] = {"cosine": cosine, "pearson": pearson, "euclidean": euclidean}


def nearest(a: Rows, b: Rows, similarity: Similarity, count: int) -> sparse.csr_array:
    """For each row of `a`, its `count` highest positive similarities to rows of `b` other than itself."""
    columns, chooser, parts = b.matrix.T.tocsr(), Index(np.zeros((b.count, 1))), []
    step = max(1, _CELLS_AT_A_TIME // b.count)
    for first in range(0, a.count, step):
        dots = a.matrix[first : first + step] @ columns
        i, j, rows = first + owners_of(dots.indptr), dots.indices, dots.shape[0]
        values = np.maximum(similarity(dots.data, a, i, b, j), 0)
        if a is b:
            values[i == j] = 0
        indptr, found, values = chooser.top(np.zeros((rows, 1)), count, boosts=(dots.indptr, j, values))
        parts.append(sparse.csr_array((values, found, indptr.astype(np.int32)), (rows, b.count)))
        parts[-1].eliminate_zeros()
    return sparse.vstack(parts, "csr")
