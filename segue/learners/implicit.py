"""Implicit ALS: a liked track is a 1, any other a 0, and the size of a score is the confidence in that."""

import numpy as np
from scipy import sparse

from segue.learners.interface import Fit, Learner, Progress
from segue.maths.als import ALS
from segue.maths.foldin import FoldIn
from segue.maths.weights import extra_confidence, suggested_alpha, suggested_regularization
from segue.recipe import Recipe
from segue.scoring import Tastes


class Implicit(Learner):
    blends_neighbours = True

    def __init__(self, recipe: Recipe, item_factors: np.ndarray) -> None:
        super().__init__(recipe, item_factors)
        self._fold_in = FoldIn(item_factors)
        self.gram = (item_factors.T @ item_factors).astype(np.float64)

    @staticmethod
    def fit(
        tastes: Tastes,
        rows: np.ndarray,
        count: int,
        recipe: Recipe,
        start: np.ndarray | None,
        progress: Progress,
    ) -> Fit:
        users, alpha, penalty = len(tastes.indptr) - 1, recipe.alpha, recipe.regularization
        if alpha is None:
            alpha = suggested_alpha(tastes.scores, recipe.confidence)
        if penalty is None:
            suggested = suggested_regularization(tastes.scores, users, count, alpha, recipe.confidence)
            penalty = recipe.regularization_scale * suggested
        als = ALS(
            factors=recipe.factors,
            iterations=recipe.iterations,
            tolerance=recipe.tolerance or None,
            regularization=penalty,
            alpha=alpha,
            confidence=recipe.confidence,
            frequency_scaling=recipe.frequency_scaling,
        ).fit(sparse.csr_array((tastes.scores, rows, tastes.indptr), (users, count)), start, progress)
        filled = recipe.model_copy(update={"alpha": float(alpha), "regularization": float(penalty)})
        return Fit(filled, als.item_factors, list(map(float, als.losses)))

    def solve(self, tastes: Tastes, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """x solves (YᵀY + λI + Σ (c - 1) y yᵀ) x = Σ w c p y, and is scaled so that ‖Yx‖ = 1.

        The weights w are on the right only: an old listen pulls less, but is no less certain.
        """
        recipe = self.recipe
        extra, targets = self._terms(tastes, weights)
        penalties = np.full(len(tastes.indptr) - 1, recipe.regularization, np.float32)
        vectors = self._fold_in.solve(tastes.indptr, rows, extra, targets, penalties)
        lengths = np.sqrt(np.abs((vectors @ self.gram * vectors).sum(axis=1, keepdims=True)))
        return (vectors / np.maximum(lengths, 1e-30)).astype(np.float32)

    def shares(self, tastes: Tastes, rows: np.ndarray, weights: np.ndarray, item: np.ndarray) -> np.ndarray:
        """With the disliked entries moved to the right, A x = Σ w c p y - Σ (c - 1)(y·x) y.

        Each term on the right then adds its part of itemᵀA⁻¹y.
        """
        (extra, targets), liked = self._terms(tastes, weights), tastes.scores > 0
        y = self.item_factors[rows].astype(np.float64)
        system = self.gram + np.eye(len(item)) * (self.recipe.regularization or 0) + y.T * (extra * liked) @ y
        x = np.linalg.solve(system + y.T * (extra * ~liked) @ y, targets @ y)
        pulls = np.where(liked, targets, -extra * (y @ x))
        return pulls * (y @ np.linalg.solve(system, item)) / max(np.sqrt(abs(x @ self.gram @ x)), 1e-30)

    def _terms(self, tastes: Tastes, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each entry's c - 1 and w c p."""
        extra = extra_confidence(tastes.scores, self.recipe.alpha or 0, self.recipe.confidence)
        return extra, weights * (1 + extra) * (tastes.scores > 0)
