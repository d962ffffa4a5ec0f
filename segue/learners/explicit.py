"""Explicit factorisation: predicts the rating, or else the score, of the tracks that users have met."""

import numpy as np
from scipy import sparse

from segue.learners.interface import Fit, Learner, Progress
from segue.maths.explicit import BIAS_PENALTY, fit_explicit, fold_in_explicit
from segue.recipe import Recipe
from segue.scoring import Tastes


class Explicit(Learner):
    blends_neighbours = False  # They would take a score off the scale of the ratings.

    @staticmethod
    def fit(
        tastes: Tastes,
        rows: np.ndarray,
        count: int,
        recipe: Recipe,
        start: np.ndarray | None,
        progress: Progress,
    ) -> Fit:
        factors, losses = fit_explicit(
            sparse.csr_array((_values(tastes, recipe), rows, tastes.indptr), (len(tastes.indptr) - 1, count)),
            factors=recipe.factors,
            iterations=recipe.iterations,
            regularization=recipe.explicit_regularization,
            biases=recipe.biases,
            mean_normalisation=recipe.mean_normalisation,
            solver=recipe.solver,
            learning_rate=recipe.learning_rate,
            progress=progress,
        )
        return Fit(recipe, factors, losses)

    def solve(self, tastes: Tastes, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        recipe = self.recipe
        return fold_in_explicit(
            self.item_factors,
            tastes.indptr,
            rows,
            _values(tastes, recipe),
            weights,
            regularization=recipe.explicit_regularization,
            biases=recipe.biases,
        )

    def shares(self, tastes: Tastes, rows: np.ndarray, weights: np.ndarray, item: np.ndarray) -> np.ndarray:
        """A rating counts by how far it is from its track's offset. The item's own offset is no entry's."""
        met = self.item_factors[rows].astype(np.float64)
        y, surprises = met[:, :-1], _values(tastes, self.recipe) - met[:, -1]
        penalties = np.append(np.full(self.recipe.factors, self.recipe.explicit_regularization), BIAS_PENALTY)
        return weights * surprises * (y @ np.linalg.solve(np.diag(penalties) + y.T * weights @ y, item[:-1]))

    def stand_in(self) -> np.ndarray:
        row = super().stand_in()
        row[-2:] = self.item_factors[:, -2:].mean(axis=0)
        return row


def _values(tastes: Tastes, recipe: Recipe) -> np.ndarray:
    return np.where(
        np.isnan(tastes.ratings), tastes.scores, tastes.ratings - np.float32(recipe.neutral_rating)
    )
